//! The result of `faultline run`: a verdict for each object, and the command's exit code.

use faultline_api::status_parts::Verdict;
use faultline_api::workflow::StepStatus;
use serde::Serialize;

use super::run_object::RunObject;
use crate::shared::output::{Table, enum_name};
use crate::shared::verdict::judge;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub passed: bool,
    pub results: Vec<ObjectResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_exit_code: Option<u8>,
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
}

impl Outcome {
    pub fn of(objects: &[RunObject], require_effect: bool, command_exit_code: Option<u8>) -> Self {
        let result_of = |RunObject {
                             object,
                             status,
                             verdict_override,
                             time,
                             ..
                         }: &RunObject| {
            let (verdict, cause) = verdict_override
                .clone()
                .unwrap_or_else(|| judge(object, status, require_effect));
            let name = object.label();
            let namespace = object.namespace().into();
            let steps = status.steps().to_vec();
            ObjectResult {
                name,
                namespace,
                verdict,
                cause,
                seconds: time.as_secs_f64(),
                warnings: status.warnings(),
                steps,
            }
        };
        let results: Vec<ObjectResult> = objects.iter().map(result_of).collect();
        let passed = results
            .iter()
            .all(|result| result.verdict == Verdict::Passed)
            && command_exit_code.unwrap_or(0) == 0;
        Self {
            passed,
            results,
            command_exit_code,
        }
    }

    /// Returns each object's verdict and cause, with the command's exit code taken into account.
    pub fn verdicts(&self) -> impl Iterator<Item = (Verdict, String)> {
        self.results
            .iter()
            .map(|ObjectResult { verdict, cause, .. }| {
                let Some(code) = self.command_exit_code else {
                    return (*verdict, cause.clone());
                };
                let verdict = if code != 0 && *verdict == Verdict::Passed {
                    Verdict::Failed
                } else {
                    *verdict
                };
                (verdict, format!("{cause}; the command exited with {code}"))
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
                .warnings
                .iter()
                .for_each(|warning| table.row(&["Warning", warning]));
        }
        if let Some(code) = self.command_exit_code {
            table.row(&[
                if code == 0 { "Passed" } else { "Failed" },
                &format!("the command exited with {code}"),
            ]);
        }
        table.finish()
    }
}
