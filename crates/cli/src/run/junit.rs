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
    output: Vec<String>,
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
            output: [
                std::slice::from_ref(&result.cause),
                &result.check_lines,
                &result.warnings,
            ]
            .concat(),
        });
        cases.extend(result.steps.iter().skip(1).map(|step| {
            Case {
                class: result.name.clone(),
                name: step.path.clone(),
                // A step with no end was still running when the run gave up.
                seconds: step.start_time.map_or(0.0, |start| {
                    let began = result.steps[0].start_time.unwrap_or(start);
                    let so_far = (result.seconds - start.since(began).as_secs_f64()).max(0.0);
                    step.end_time
                        .map_or(so_far, |end| end.since(start).as_secs_f64())
                }),
                output: Vec::new(),
                failure: step
                    .verdict
                    .filter(|verdict| *verdict != Verdict::Passed)
                    .map(|_| step.message.clone()),
                is_skipped: step.verdict.is_none(),
            }
        }));
    }
    cases.extend(outcome.command.as_ref().map(|command| Case {
        class: "faultline".into(),
        name: "command".into(),
        seconds: command.time.as_secs_f64(),
        failure: (!command.has_passed()).then(|| format!("it {}", command.describe())),
        is_skipped: false,
        output: Vec::new(),
    }));
    let failures = cases.iter().filter(|case| case.failure.is_some()).count();
    let skipped = cases.iter().filter(|case| case.is_skipped).count();
    let seconds = format!("{:.3}", outcome.seconds);
    let document = html! {
        (PreEscaped(r#"<?xml version="1.0" encoding="UTF-8"?>"#))
        testsuites time=(seconds) {
            testsuite name="faultline" tests=(cases.len()) failures=(failures) errors="0"
                skipped=(skipped) time=(seconds) {
                @for case in &cases {
                    testcase classname=(plain(&case.class)) name=(plain(&case.name))
                        time=(format!("{:.3}", case.seconds)) {
                        @if let Some(failure) = &case.failure {
                            failure message=(plain(failure)) {}
                        }
                        @if case.is_skipped { skipped {} }
                        @if !case.output.is_empty() {
                            system-out { @for line in &case.output { (plain(line)) "\n" } }
                        }
                    }
                }
            }
        }
    };
    document.into_string() + "\n"
}
