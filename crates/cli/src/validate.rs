//! `faultline validate` checks manifests without a cluster.

use std::process::ExitCode;

use faultline_api::schedule::{self, ScheduleSpec};
use faultline_api::schema_errors;
use faultline_api::values::Time;
use serde::Serialize;

use crate::shared::manifest::{Files, Malformed, Manifest, parse};
use crate::shared::output::{Output, Table};
use crate::shared::problems::{Problem, check};
use crate::shared::{clock, exit_code};

const MAX_NEXT_RUNS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Findings {
    valid: Vec<Valid>,
    problems: Vec<Problem>,
    /// The number of manifests that are not Faultline's.
    skipped: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Valid {
    file: String,
    kind: String,
    name: String,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    next_runs: Vec<Time>,
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let mut findings = Findings::default();
    for file in options.files.read_each()? {
        findings.add_file(file, clock::now());
    }
    let count = findings.valid.len() + findings.problems.len() + findings.skipped;
    anyhow::ensure!(
        count > 0,
        "the input is empty: see that whatever wrote it worked"
    );
    options.output.show(&findings, Findings::text)?;
    Ok(exit_code::from_success(findings.problems.is_empty()))
}

/// Decodes, parses and validates one file's bytes as `faultline validate` does, and returns the
/// problems. It is the entry point for fuzzing, so it does no I/O and does not read the clock.
#[doc(hidden)]
pub fn check_manifest_bytes(bytes: &[u8]) -> Vec<Problem> {
    let mut findings = Findings::default();
    findings.add_file(parse("input", bytes), Time::default());
    findings.problems
}

impl Findings {
    fn add_file(&mut self, parsed: Result<Vec<Manifest>, Malformed>, now: Time) {
        match parsed {
            Ok(manifests) => manifests
                .iter()
                .for_each(|manifest| self.add(manifest, now)),
            Err(Malformed {
                file,
                line,
                message,
            }) => self.problems.push(Problem {
                file,
                line,
                field: String::new(),
                message,
            }),
        }
    }

    fn add(&mut self, manifest: &Manifest, now: Time) {
        match manifest.is_ours().then(|| check(manifest)) {
            None => self.skipped += 1,
            Some(Err(problems)) => self.problems.extend(problems),
            Some(Ok(warnings)) => {
                let file = manifest.file.clone();
                let kind = manifest.kind().into();
                let name = manifest.name().into();
                self.valid.push(Valid {
                    file,
                    kind,
                    name,
                    warnings,
                    next_runs: next_runs(manifest, now),
                });
            }
        }
    }

    fn text(&self) -> String {
        let mut table = Table::default();
        for Valid {
            file,
            kind,
            name,
            warnings,
            next_runs,
        } in &self.valid
        {
            table.row(&["Valid", &format!("{kind} {name}, in {file}")]);
            for warning in warnings {
                table.row(&["Warning", &format!("  {warning}")]);
            }
            if !next_runs.is_empty() {
                table.row(&[
                    "",
                    &format!(
                        "  next runs: {}",
                        next_runs
                            .iter()
                            .map(Time::to_string)
                            .collect::<Vec<_>>()
                            .join(", ")
                    ),
                ]);
            }
        }
        for problem in &self.problems {
            table.line(&problem.to_string());
        }
        table.line(&format!(
            "Valid: {}. Problems: {}. Skipped, as not Faultline's: {}.",
            self.valid.len(),
            self.problems.len(),
            self.skipped
        ));
        table.finish()
    }
}

/// Returns a Schedule's first run times, assuming that it is created now and that the chart's time
/// zone is UTC.
fn next_runs(manifest: &Manifest, now: Time) -> Vec<Time> {
    if manifest.kind() != schedule::KIND {
        return Vec::new();
    }
    let spec = faultline_api::parse::<ScheduleSpec>(&schema_errors::without_nulls(
        &manifest.value["spec"],
    ))
    .ok();
    let is_paused = manifest.value["metadata"]["annotations"][faultline_api::PAUSE] == "true";
    let running = spec.filter(|spec| !spec.suspend && !is_paused);
    let Some(timetable) = running.and_then(|spec| spec.timetable(chrono_tz::UTC).ok()) else {
        return Vec::new();
    };
    std::iter::successors(Some(now), |last| timetable.next_after(*last, now))
        .skip(1)
        .take(MAX_NEXT_RUNS)
        .collect()
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::time;

    use super::*;

    #[test]
    fn each_document_is_valid_or_skipped_or_has_its_problems_located() {
        let text = "\
apiVersion: argoproj.io/v1alpha1
kind: Workflow
---
apiVersion: chaos-mesh.org/v1alpha1
kind: JVMChaos
metadata: {name: io}
spec: {}
---
apiVersion: chaosmesh.org/v1alpha1
kind: PodChaos
metadata:
  name: Kill
  annotations: {experiment.chaos-mesh.org/pause: true}
spec:
  action: pod-kill
  selector: {}
---
apiVersion: chaos-mesh.org/v1alpha1
kind: Schedule
metadata: {name: weekdays}
spec:
  schedule: CRON_TZ=Europe/Paris 0 9 * * 1-5
  type: PodChaos
  podChaos: {action: pod-kill, mode: one, selector: {labelSelectors: {app: null}}}
---
apiVersion: v1alpha1
kind: Workflow
metadata: {name: a, namespace: a.b, labels: {team: two words}}
---
- kind: PodChaos
";
        let mut findings = Findings::default();
        parse("x.yaml", text.as_bytes())
            .unwrap()
            .iter()
            .for_each(|manifest| findings.add(manifest, time("2027-01-01T00:00:00Z")));
        let expected = [
            "Valid    Schedule weekdays, in x.yaml",
            "spec.podChaos.selector.labelSelectors.app has no value and is dropped",
            "next runs: 2027-01-01T08:00:00Z, 2027-01-04T08:00:00Z, 2027-01-05T08:00:00Z",
            "x.yaml:5: kind: Faultline has no JVMChaos; it has PodChaos,",
            "x.yaml:9: apiVersion: must be one of chaos-mesh.org/v1alpha1",
            "x.yaml:12: metadata.name: must be up to 253 lower-case",
            "x.yaml:13: metadata.annotations.experiment.chaos-mesh.org/pause: must be text: put \
             it in quotes",
            "x.yaml:14: spec.mode: is required, and must be one of one, all,",
            "x.yaml:26: apiVersion: must be one of",
            "x.yaml:26: spec: is required",
            "x.yaml:28: metadata.namespace: must be up to 63",
            "x.yaml:28: metadata.labels.team: a label's name and value",
            "x.yaml:30: must be a map",
            "Valid: 1. Problems: 10. Skipped, as not Faultline's: 1.",
        ];
        let text = findings.text();
        assert!(
            text.lines().count() == expected.len()
                && text
                    .lines()
                    .zip(expected)
                    .all(|(line, part)| line.contains(part)),
            "{text}"
        );
    }
}
