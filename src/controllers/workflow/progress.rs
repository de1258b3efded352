//! What the status of a step's object means for the step.

use serde_json::Value;

use super::input::ChildState;

fn message(status: &Value) -> String {
    status["message"]
        .as_str()
        .unwrap_or("it had not started")
        .into()
}

pub fn of_check(uid: String, spec: &Value, status: &Value) -> ChildState {
    let is_success = |record: &Value| record["outcome"] == "Success";
    // Its records may not go back far enough, but a change of outcome shows in the streak.
    let has_succeeded = status["records"]
        .as_array()
        .into_iter()
        .flatten()
        .any(is_success)
        || status["count"] != status["streak"];
    // A synchronous one passes only by reaching its threshold.
    let holds = has_succeeded && spec["mode"] == "Continuous";
    match status["phase"].as_str() {
        Some("Failed") => ChildState::Done {
            uid,
            error: Some(message(status)),
        },
        Some("Passed") => ChildState::Done { uid, error: None },
        _ => {
            let lacks = (!holds).then(|| format!("it had not passed: {}", message(status)));
            ChildState::Working {
                uid,
                is_injected: holds,
                lacks,
            }
        }
    }
}

/// `runs` are their statuses. Those of earlier runs may have been pruned.
pub fn of_schedule(uid: String, runs: &[&Value], has_injected: bool) -> ChildState {
    if let Some(run) = runs
        .iter()
        .find(|run| run["verdict"] == "Aborted" || run["verdict"] == "Failed")
    {
        let cause = run["cause"].as_str().unwrap_or_default();
        return ChildState::Done {
            uid,
            error: Some(format!("a run did not pass: {cause}")),
        };
    }
    let is_injected = has_injected || runs.iter().any(|run| !run["injectedAt"].is_null());
    ChildState::Working {
        uid,
        is_injected,
        lacks: (!is_injected).then(|| "no run of its Schedule injected anything".into()),
    }
}

pub fn of_experiment(uid: String, status: &Value) -> ChildState {
    let records = status["experiment"]["containerRecords"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let all_gone = !records.is_empty() && records.iter().all(|record| record["gone"] == true);
    let lacks = status["injectedAt"]
        .is_null()
        .then(|| format!("nothing was injected: {}", message(status)));
    match status["phase"].as_str() {
        _ if status["verdict"] == "Aborted" => ChildState::Done {
            uid,
            error: status["cause"].as_str().map(Into::into),
        },
        Some("Failed") => ChildState::Done {
            uid,
            error: Some(message(status)),
        },
        Some("Finished") => ChildState::Done { uid, error: lacks },
        _ if all_gone && lacks.is_some() => ChildState::Done { uid, error: lacks },
        // A dependent may well have killed every victim.
        phase => ChildState::Working {
            uid,
            is_injected: phase == Some("Running") || all_gone,
            lacks,
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_step_that_ends_now_passes_only_if_its_object_has_done_its_work() {
        let passes = |child_states| {
            matches!(
                child_states,
                ChildState::Working { lacks: None, .. } | ChildState::Done { error: None, .. }
            )
        };
        let one_success = json!({"phase": "Running", "records": [{"outcome": "Success"}], "count": 1, "streak": 1});
        for (mode, expected) in [("Continuous", true), ("Synchronous", false)] {
            assert_eq!(
                passes(of_check(
                    String::new(),
                    &json!({"mode": mode}),
                    &one_success
                )),
                expected,
                "{mode}"
            );
        }
        for (run, expected) in [
            (json!({"injectedAt": "now"}), true),
            (json!({}), false),
            (json!({"injectedAt": "now", "verdict": "Aborted"}), false),
        ] {
            assert_eq!(
                passes(of_schedule(String::new(), &[&run], false)),
                expected,
                "{run}"
            );
        }
    }
}
