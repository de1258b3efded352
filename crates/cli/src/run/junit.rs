//! Renders a run as JUnit XML, with a case for each object, each Workflow step and the command.

use faultline_api::status_parts::Verdict;
use maud::{PreEscaped, html};

use super::outcome::Outcome;
use crate::shared::output::plain;

struct Case {
    class: String,
    name: String,
    seconds: f64,
    failure: Option<String>,
    is_skipped: bool,
}

pub fn render(outcome: &Outcome) -> String {
    let mut cases = Vec::new();
    for result in &outcome.results {
        let failure = (result.verdict != Verdict::Passed).then(|| result.cause.clone());
        cases.push(Case {
            class: result.namespace.clone(),
            name: result.name.clone(),
            seconds: result.seconds,
            failure,
            is_skipped: false,
        });
        cases.extend(result.steps.iter().skip(1).map(|step| {
            Case {
                class: result.name.clone(),
                name: step.path.clone(),
                seconds: step
                    .end_time
                    .zip(step.start_time)
                    .map_or(0.0, |(end, start)| end.since(start).as_secs_f64()),
                failure: step
                    .verdict
                    .filter(|verdict| *verdict != Verdict::Passed)
                    .map(|_| step.message.clone()),
                is_skipped: step.verdict.is_none(),
            }
        }));
    }
    cases.extend(outcome.command_exit_code.map(|code| Case {
        class: "faultline".into(),
        name: "command".into(),
        seconds: 0.0,
        failure: (code != 0).then(|| format!("it exited with {code}")),
        is_skipped: false,
    }));
    let failures = cases.iter().filter(|case| case.failure.is_some()).count();
    let skipped = cases.iter().filter(|case| case.is_skipped).count();
    let document = html! {
        (PreEscaped(r#"<?xml version="1.0" encoding="UTF-8"?>"#))
        testsuites {
            testsuite name="faultline" tests=(cases.len()) failures=(failures) errors="0"
                skipped=(skipped) {
                @for case in &cases {
                    testcase classname=(plain(&case.class)) name=(plain(&case.name))
                        time=(format!("{:.3}", case.seconds)) {
                        @if let Some(failure) = &case.failure {
                            failure message=(plain(failure)) {}
                        }
                        @if case.is_skipped { skipped {} }
                    }
                }
            }
        }
    };
    document.into_string() + "\n"
}
