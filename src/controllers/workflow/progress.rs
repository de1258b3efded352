//! What the status of a step's object means for the step.

use std::time::Duration;

use faultline_api::check::{CheckSummary, Conclusion};
use faultline_api::graph::{Purpose, Role};
use faultline_api::lapse::{Lapse, LapseReason};
use faultline_api::status::{DELETED, ENDED_IN_PAUSE, Phase, Status};
use faultline_api::status_check::{self, CheckStatus};
use faultline_api::status_parts::{ProbeOutcome, Verdict};
use faultline_api::values::Time;
use faultline_api::{PAUSE, object, schedule};
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::input::ChildState;
use crate::runtime::cache::Cache;
use crate::runtime::ownership;

/// What the Workflow knows of the step that an object belongs to.
#[derive(Clone, Copy)]
pub struct StepContext<'a> {
    pub role: Role,
    /// Whether the step has already seen an injection.
    pub has_injected: bool,
    /// Whether one of the Workflow's own steps deleted the pod with this name.
    pub was_killed_by_workflow: &'a dyn Fn(&str) -> bool,
    pub now: Time,
}

/// A Schedule's run gets this long to succeed in a probe, before that counts against its step.
const FIRST_PROBE_TIME: Duration = Duration::from_secs(2);

/// An object whose status cannot be read does no work, so its step fails.
pub fn of(kind: &str, object: &DynamicObject, cache: &Cache, step: StepContext) -> ChildState {
    let uid = object.uid().unwrap_or_default();
    let state = match kind {
        // A Schedule has no verdict of its own that could show this.
        schedule::KIND if let Some(how) = object::abort_request(object) => Ok(ChildState::Done {
            uid: uid.clone(),
            error: Some(format!("its Schedule was {how}")),
        }),
        status_check::KIND => of_check(uid.clone(), object, step),
        schedule::KIND => of_schedule(uid.clone(), object, cache, step),
        _ => object::status(object).map(|status| of_experiment(uid.clone(), &status, step)),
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

fn of_check(
    uid: String,
    object: &DynamicObject,
    step: StepContext,
) -> serde_json::Result<ChildState> {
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
    let is_continuous = step.role.purpose == Purpose::ContinuousCheck;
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
    step: StepContext,
) -> serde_json::Result<ChildState> {
    let status: schedule::ScheduleStatus = object::status(object)?;
    // Runs with no checks only repeat a fault, and one that finds no pod is no failure. Such a run
    // is aborted only by a user or a shield, and the step has then not done what it says.
    let is_judged = step.role.time_to_settle.is_some();
    let counts = |verdict: Option<Verdict>, cause: &str| {
        (verdict == Some(Verdict::Aborted) || (is_judged && verdict == Some(Verdict::Failed)))
            && ![DELETED, ENDED_IN_PAUSE].contains(&cause)
    };
    let remembered = status
        .recent_runs
        .iter()
        .find(|run| counts(Some(run.verdict), &run.cause));
    let mut failure = remembered.map(|run| run.cause.clone());
    // Runs beyond the history limit have been deleted, so the step's own memory counts too.
    let mut is_injected = step.has_injected;
    let mut doubt = None;
    for (_, run) in ownership::children(object, cache) {
        let is_paused_by_user = object::is_annotated(run, PAUSE, "true");
        let run: Status = object::status(run)?;
        is_injected |= run.injected_at.is_some();
        if counts(run.verdict, &run.cause) {
            failure = Some(run.cause);
        } else if is_paused_by_user && run.verdict != Some(Verdict::Passed) {
            doubt = Some("a run was paused by annotation, and not resumed".into());
        } else if run.verdict.is_none() {
            doubt = doubt.or_else(|| {
                run.checks
                    .iter()
                    .find_map(|check| doubt_about(check, step.now))
            });
        }
    }
    Ok(match failure {
        Some(cause) => ChildState::Done {
            uid,
            error: Some(format!("a run did not pass: {cause}")),
        },
        None => ChildState::Working {
            uid,
            is_injected,
            error_if_stopped: (!is_injected)
                .then(|| "no run of its Schedule injected anything".into())
                .or(doubt),
        },
    })
}

/// Says why a run that the step's end would cut short could not be called healthy so far.
fn doubt_about(check: &CheckSummary, now: Time) -> Option<String> {
    let is_unseen =
        check.probes == check.failures && now.since(check.watched_from?) > FIRST_PROBE_TIME;
    let is_mostly_failing =
        check.consecutive_failures > 0 && check.failures > 1 && check.failures * 2 > check.probes;
    (is_unseen || is_mostly_failing || check.result == Some(Conclusion::Undecided)).then(|| {
        format!(
            "its last run was cut short while the check {} was undecided; lengthen the deadline",
            check.name
        )
    })
}

fn of_experiment(uid: String, status: &Status, step: StepContext) -> ChildState {
    let message = or_not_started(&status.message);
    let records = status.records();
    let all_gone = !records.is_empty() && records.iter().all(|record| record.gone);
    // Another step may kill this step's victims, which is no failure of this step.
    let is_intended = |lapse: &&Lapse| {
        let pod: Vec<&str> = lapse.target.split('/').take(2).collect();
        lapse.reason == LapseReason::PodGone && (step.was_killed_by_workflow)(&pod.join("/"))
    };
    let has_other_cause = status
        .lapses
        .first()
        .is_none_or(|lapse| lapse.to_string() != status.cause);
    let error_if_stopped = match status.injected_at {
        None => Some(format!("nothing was injected: {message}")),
        Some(_) => status
            .lapses
            .iter()
            .find(|lapse| !is_intended(lapse))
            .map(ToString::to_string),
    };
    match status.phase {
        _ if status.cause == ENDED_IN_PAUSE => ChildState::Interrupted { uid },
        _ if status
            .verdict
            .is_some_and(|verdict| verdict != Verdict::Passed)
            && has_other_cause =>
        {
            ChildState::Done {
                uid,
                error: Some(status.cause.clone()),
            }
        }
        Some(Phase::Failed) => ChildState::Done {
            uid,
            error: Some(message.into()),
        },
        Some(Phase::Finished) => ChildState::Done {
            uid,
            error: error_if_stopped,
        },
        _ if all_gone && status.injected_at.is_none() => ChildState::Done {
            uid,
            error: error_if_stopped,
        },
        phase => ChildState::Working {
            uid,
            is_injected: phase == Some(Phase::Running) || all_gone,
            error_if_stopped,
        },
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;
    use serde_json::json;

    use super::*;

    fn step(was_killed_by_workflow: &dyn Fn(&str) -> bool) -> StepContext<'_> {
        StepContext {
            role: Role::default(),
            has_injected: true,
            was_killed_by_workflow,
            now: at(0),
        }
    }

    #[test]
    fn a_lost_victim_fails_the_step_unless_the_workflow_killed_it() {
        let lapse = Lapse {
            target: "shop/db/app".into(),
            reason: LapseReason::PodGone,
            time: at(0),
        };
        let lapsed = Status {
            injected_at: Some(at(0)),
            lapses: vec![lapse.clone()],
            ..Status::default()
        };
        let ended = |cause: &str| Status {
            phase: Some(Phase::Finished),
            verdict: Some(Verdict::Failed),
            cause: cause.into(),
            ..lapsed.clone()
        };
        for (status, killed, expected) in [
            (lapsed.clone(), "shop/db", None),
            (lapsed.clone(), "shop/web", Some(lapse.to_string())),
            (ended(&lapse.to_string()), "shop/db", None),
            (
                ended(&lapse.to_string()),
                "shop/web",
                Some(lapse.to_string()),
            ),
            (ended("undecided"), "shop/db", Some("undecided".into())),
        ] {
            let (ChildState::Done { error, .. }
            | ChildState::Working {
                error_if_stopped: error,
                ..
            }) = of_experiment(String::new(), &status, step(&|pod| pod == killed))
            else {
                panic!("{status:?}");
            };
            assert_eq!(error, expected, "{killed}: {status:?}");
        }
    }

    #[test]
    fn a_schedule_step_with_no_checks_fails_if_a_user_or_a_shield_cut_a_run_short() {
        let ended = |verdict, cause| json!({"verdict": verdict, "cause": cause});
        for (annotations, status, fails) in [
            (json!({}), json!({}), false),
            (json!({}), ended("Failed", "nothing was injected"), false),
            (json!({}), ended("Aborted", DELETED), false),
            (
                json!({}),
                ended("Aborted", "namespace shop is shielded"),
                true,
            ),
            (json!({PAUSE: "true"}), json!({}), true),
            (
                json!({PAUSE: "true"}),
                ended("Aborted", ENDED_IN_PAUSE),
                true,
            ),
        ] {
            let run =
                json!({"metadata": {"uid": "run", "annotations": annotations}, "status": status});
            let mut cache = Cache::default();
            let runs = cache.objects.entry("PodChaos".into()).or_default();
            runs.put(
                "shop",
                "run",
                serde_json::from_value::<DynamicObject>(run.clone())
                    .unwrap()
                    .into(),
            );
            let active = json!([{"kind": "PodChaos", "name": "run", "uid": "run"}]);
            let schedule = json!({"metadata": {"namespace": "shop"}, "status": {"active": active}});
            let schedule = serde_json::from_value(schedule).unwrap();
            let is_well = matches!(
                of("Schedule", &schedule, &cache, step(&|_| false)),
                ChildState::Working {
                    error_if_stopped: None,
                    ..
                }
            );
            assert_eq!(is_well, !fails, "{run}");
        }
    }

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
                step(&|_| false),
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
