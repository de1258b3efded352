//! The result of `faultline run`: each object's verdict, and the command's result.

use faultline_api::check::CheckSummary;
use faultline_api::status_parts::Verdict;
use faultline_api::workflow::StepStatus;
use serde::Serialize;

use super::command::CommandResult;
use super::lifecycle::Run;
use super::run_object::RunObject;
use crate::shared::output::{Table, enum_name};
use crate::shared::verdict;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub passed: bool,
    pub seconds: f64,
    pub results: Vec<ObjectResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_exit_code: Option<u8>,
    /// Why the command did not pass, whatever its exit code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_problem: Option<String>,
    #[serde(skip)]
    pub command: Option<CommandResult>,
}

#[derive(Serialize)]
pub struct ObjectResult {
    pub name: String,
    pub namespace: String,
    pub verdict: Verdict,
    /// Why the object did not pass, or what it did if it passed.
    pub cause: String,
    pub seconds: f64,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepStatus>,
    /// A Workflow's checks are in its steps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckSummary>,
    #[serde(skip)]
    pub check_lines: Vec<String>,
}

impl ObjectResult {
    fn of(tracked: &RunObject, require_effect: bool) -> Self {
        let RunObject { object, status, .. } = tracked;
        let (verdict, cause) = (tracked.verdict_override.clone())
            .unwrap_or_else(|| verdict::of(object, status, require_effect));
        let own_checks = status
            .checks()
            .into_iter()
            .filter(|(step, _)| step.is_none());
        Self {
            name: object.label(),
            namespace: object.namespace().into(),
            verdict,
            cause,
            seconds: tracked.time.as_secs_f64(),
            warnings: status.warnings(),
            steps: status.steps().to_vec(),
            checks: own_checks.map(|(_, check)| check.clone()).collect(),
            check_lines: status.check_lines(),
        }
    }
}

impl Outcome {
    pub fn of(run: &Run, require_effect: bool, command: Option<CommandResult>) -> Self {
        let results: Vec<_> = run
            .objects
            .iter()
            .map(|tracked| ObjectResult::of(tracked, require_effect))
            .collect();
        Self {
            passed: results
                .iter()
                .all(|result| result.verdict == Verdict::Passed)
                && command.as_ref().is_none_or(CommandResult::has_passed),
            seconds: run.began.elapsed().as_secs_f64(),
            results,
            command_exit_code: command.as_ref().and_then(|command| command.exit_code),
            command_problem: command.as_ref().and_then(|command| command.problem.clone()),
            command,
        }
    }

    /// Returns each object's verdict and cause, with the command's result taken into account.
    pub fn verdicts(&self) -> impl Iterator<Item = (Verdict, String)> {
        self.results
            .iter()
            .map(|ObjectResult { verdict, cause, .. }| {
                let Some(command) = &self.command else {
                    return (*verdict, cause.clone());
                };
                let verdict = if !command.has_passed() && *verdict == Verdict::Passed {
                    Verdict::Failed
                } else {
                    *verdict
                };
                (
                    verdict,
                    format!("{cause}; the command {}", command.describe()),
                )
            })
    }

    pub fn text(&self) -> String {
        let mut table = Table::default();
        for result in &self.results {
            table.row(&[
                &enum_name(result.verdict),
                &format!("{}: {}", result.name, result.cause),
            ]);
            result
                .check_lines
                .iter()
                .for_each(|line| table.row(&["Check", line]));
            result
                .warnings
                .iter()
                .for_each(|warning| table.row(&["Warning", warning]));
        }
        if let Some(command) = &self.command {
            table.row(&[
                if command.has_passed() {
                    "Passed"
                } else {
                    "Failed"
                },
                &format!("the command {}", command.describe()),
            ]);
        }
        table.finish()
    }
}
