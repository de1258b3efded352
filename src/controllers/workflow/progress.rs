//! What the status of a step's object means for the step.

use faultline_api::check::{Check, Mode};
use faultline_api::status::{Phase, Status};
use faultline_api::status_check::{self, CheckStatus};
use faultline_api::status_parts::{ProbeOutcome, Verdict};
use faultline_api::values::Time;
use faultline_api::{object, schedule};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;

use super::input::ChildState;
use crate::runtime::cache::Cache;
use crate::runtime::ownership;

/// The fields that a Schedule's run is judged by, whether it is an experiment or a Workflow.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RunStatus {
    verdict: Option<Verdict>,
    cause: String,
    injected_at: Option<Time>,
}

/// `has_injected` is whether the step has already seen an injection.
///
/// An object whose status cannot be read does no work, so its step fails.
pub fn of(kind: &str, object: &DynamicObject, cache: &Cache, has_injected: bool) -> ChildState {
    let uid = object.uid().unwrap_or_default();
    let state = match kind {
        status_check::KIND => of_check(uid.clone(), object),
        schedule::KIND => of_schedule(uid.clone(), object, cache, has_injected),
        _ => object::status(object).map(|status| of_experiment(uid.clone(), &status)),
    };
    state.unwrap_or_else(|error| ChildState::Done {
        uid,
        error: Some(format!("the status of its object cannot be read: {error}")),
    })
}

fn or_not_started(message: &str) -> &str {
    if message.is_empty() {
        "it had not started"
    } else {
        message
    }
}

fn of_check(uid: String, object: &DynamicObject) -> serde_json::Result<ChildState> {
    let status: CheckStatus = object::status(object)?;
    let message = or_not_started(&status.message);
    // The records may not go back to the last success, but then the streak is shorter than the
    // count.
    let has_succeeded = status.count != status.streak
        || status
            .records
            .iter()
            .any(|record| record.outcome == ProbeOutcome::Success);
    // A synchronous check passes only by reaching its success threshold.
    let is_continuous =
        Check::parse(&object.data["spec"]).is_ok_and(|check| check.mode == Some(Mode::Continuous));
    let holds = has_succeeded && is_continuous;
    Ok(match status.phase.as_str() {
        "Failed" => ChildState::Done {
            uid,
            error: Some(message.into()),
        },
        "Passed" => ChildState::Done { uid, error: None },
        _ => ChildState::Working {
            uid,
            is_injected: holds,
            error_if_stopped: (!holds).then(|| format!("it had not passed: {message}")),
        },
    })
}

fn of_schedule(
    uid: String,
    object: &DynamicObject,
    cache: &Cache,
    has_injected: bool,
) -> serde_json::Result<ChildState> {
    object::status::<schedule::ScheduleStatus>(object)?;
    // Runs beyond the history limit have been deleted, so the step's own memory counts too.
    let mut is_injected = has_injected;
    for (_, run) in ownership::children(object, cache) {
        let run: RunStatus = object::status(run)?;
        if matches!(run.verdict, Some(Verdict::Aborted | Verdict::Failed)) {
            let error = Some(format!("a run did not pass: {}", run.cause));
            return Ok(ChildState::Done { uid, error });
        }
        is_injected |= run.injected_at.is_some();
    }
    Ok(ChildState::Working {
        uid,
        is_injected,
        error_if_stopped: (!is_injected).then(|| "no run of its Schedule injected anything".into()),
    })
}

fn of_experiment(uid: String, status: &Status) -> ChildState {
    let message = or_not_started(&status.message);
    let records = status.records();
    let all_gone = !records.is_empty() && records.iter().all(|record| record.gone);
    let error_if_stopped = status
        .injected_at
        .is_none()
        .then(|| format!("nothing was injected: {message}"));
    match status.phase {
        _ if status.verdict == Some(Verdict::Aborted) => ChildState::Done {
            uid,
            error: Some(status.cause.clone()),
        },
        Some(Phase::Failed) => ChildState::Done {
            uid,
            error: Some(message.into()),
        },
        Some(Phase::Finished) => ChildState::Done {
            uid,
            error: error_if_stopped,
        },
        _ if all_gone && error_if_stopped.is_some() => ChildState::Done {
            uid,
            error: error_if_stopped,
        },
        // A dependent step may have killed every victim, which is no failure of this step.
        phase => ChildState::Working {
            uid,
            is_injected: phase == Some(Phase::Running) || all_gone,
            error_if_stopped,
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_step_whose_object_has_an_unreadable_status_fails() {
        let finished = "2027-01-01T00:00:00Z";
        for (kind, status) in [
            (
                "PodChaos",
                json!({"phase": "Finished", "injectedAt": finished, "conditions": 7}),
            ),
            ("StatusCheck", json!({"phase": "Passed", "records": 7})),
            ("Schedule", json!({"phase": "Hibernating"})),
        ] {
            let object = json!({"metadata": {"uid": "uid"}, "spec": {}, "status": status});
            let state = of(
                kind,
                &serde_json::from_value(object).unwrap(),
                &Cache::default(),
                true,
            );
            let ChildState::Done {
                error: Some(error), ..
            } = state
            else {
                panic!("{kind} gave {state:?}");
            };
            assert!(error.contains("cannot be read"), "{kind}: {error}");
        }
    }
}
