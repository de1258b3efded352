//! What a Schedule remembers of its runs, and which finished runs it deletes.
//!
//! A run's entry in `status.active` gets its verdict in the write that adds it to
//! `status.recentRuns`. So each run is recorded once, and before it is deleted.

use faultline_api::run_history::RecentRun;
use faultline_api::schedule::{ScheduleSpec, ScheduleStatus};
use faultline_api::status::DELETED;
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use faultline_plan::text::shorten;

use super::child::{self, Child, State};
use super::input::Schedule;
use crate::runtime::events::Event;
use crate::runtime::partial_status::Ending;

const DEFAULT_HISTORY_LIMIT: u32 = 3;
const MAX_RECENT_RUNS: usize = 100;
const MAX_CAUSE_CHARS: usize = 400;
pub const STALLED: &str = "it was replaced, with targets that it still could not find or inject";

/// Records the runs that have finished or gone since the stored status. Returns an Event for each,
/// and the name of one that `suspendOnFailure` applies to.
pub fn record(
    schedule: &Schedule,
    children: &[&Child],
    status: &mut ScheduleStatus,
    now: Time,
) -> (Vec<Event>, Option<String>) {
    let mut ended = Vec::new();
    let mut failure = None;
    for listed in &mut status.active {
        let stored = schedule
            .stored
            .active
            .iter()
            .find(|old| old.uid == listed.uid);
        listed.verdict = stored.and_then(|old| old.verdict);
        let child = children.iter().find(|child| child.uid == listed.uid);
        let Some((child, ending)) = child.and_then(|child| Some((child, child.ending.as_ref()?)))
        else {
            continue;
        };
        if listed.verdict.replace(ending.verdict).is_some() {
            continue;
        }
        if has_failed(child) {
            failure = Some(child.name.clone());
        }
        ended.push(RecentRun {
            time: child.tick,
            verdict: ending.verdict,
            cause: shorten(&ending.cause, MAX_CAUSE_CHARS),
            kind: child.kind.into(),
            name: child.name.clone(),
            finished_at: ending.time,
        });
    }
    let unrecorded = schedule
        .stored
        .active
        .iter()
        .filter(|old| old.verdict.is_none());
    for gone in unrecorded.filter(|old| status.active.iter().all(|listed| listed.uid != old.uid)) {
        let was_stalled = status.replacing.contains(&gone.name);
        failure = failure.or(was_stalled.then(|| gone.name.clone()));
        ended.push(RecentRun {
            time: child::tick_in(&gone.name).unwrap_or(now),
            verdict: if was_stalled {
                Verdict::Failed
            } else {
                Verdict::Aborted
            },
            cause: if was_stalled { STALLED } else { DELETED }.into(),
            kind: gone.kind.clone(),
            name: gone.name.clone(),
            finished_at: now,
        });
    }
    status.replacing.retain(|name| {
        children
            .iter()
            .any(|child| child.name == *name && child.state == State::Stalled)
    });

    ended.sort_by_key(|run| (run.finished_at, run.time));
    let events = ended.iter().map(event).collect();
    for run in ended {
        status.verdicts.add(run.verdict);
        status.last_verdict = Some(run.verdict);
        status.recent_runs.push(run);
    }
    status
        .recent_runs
        .drain(..status.recent_runs.len().saturating_sub(MAX_RECENT_RUNS));
    (events, failure)
}

/// Whether the run did not pass, for a reason other than its deletion or the Schedule's own pause.
fn has_failed(child: &Child) -> bool {
    let is_failure = |ending: &Ending| ending.verdict != Verdict::Passed && ending.cause != DELETED;
    !child.paused_by_schedule && child.ending.as_ref().is_some_and(is_failure)
}

fn event(run: &RecentRun) -> Event {
    let mut message = format!("{} {}: {:?}", run.kind, run.name, run.verdict);
    if !run.cause.is_empty() {
        message = format!("{message}: {}", run.cause);
    }
    match run.verdict {
        Verdict::Passed => Event::normal("RunPassed", message),
        Verdict::Failed => Event::warning("RunFailed", message),
        Verdict::Aborted => Event::warning("RunAborted", message),
    }
}

/// Returns the oldest finished runs beyond the history limits. Runs that passed never push out
/// those that did not.
pub fn overflow<'a>(spec: &ScheduleSpec, children: &[&'a Child]) -> Vec<&'a Child> {
    let mut finished: Vec<&Child> = children
        .iter()
        .copied()
        .filter(|child| child.is_own && child.state == State::Finished && !child.deleting)
        .collect();
    finished.sort_by_key(|child| (child.tick, &child.name));
    let (failed, passed): (Vec<_>, Vec<_>) =
        finished.into_iter().partition(|child| has_failed(child));
    let limit = spec.history_limit.unwrap_or(DEFAULT_HISTORY_LIMIT);
    let oldest = |(runs, limit): (Vec<&'a Child>, u32)| {
        let excess = runs.len().saturating_sub(limit as usize);
        runs.into_iter().take(excess)
    };
    [
        (passed, limit),
        (failed, spec.failed_history_limit.unwrap_or(limit)),
    ]
    .into_iter()
    .flat_map(oldest)
    .collect()
}

/// Says why the Schedule is suspended, if `suspendOnFailure` did that.
pub fn suspension(status: &ScheduleStatus) -> Option<String> {
    let run = status
        .recent_runs
        .iter()
        .rfind(|run| run.name == status.suspended_by)?;
    Some(format!(
        "suspended because the run {} did not pass: {}; set spec.suspend to false to go on",
        run.name, run.cause
    ))
}

#[cfg(test)]
mod tests {
    use faultline_api::status_parts::Verdict::{Aborted, Failed, Passed};
    use serde_json::json;

    use super::*;
    use crate::controllers::schedule::testing::{Fixture, second};

    #[test]
    fn each_run_is_recorded_once_through_crashes_and_outlives_its_object() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut fixture = Fixture::new(&json!({"historyLimit": 1, "failedHistoryLimit": 2}));
        for run in 1..=130 {
            fixture.reconcile(10 * run);
            fixture.finish(10 * run + 1, if run <= 3 { Aborted } else { Passed }, "why");
            fixture.reconcile_until_crash(10 * run + 1, random.usize(..5));
            fixture.reconcile_at_each([10 * run + 2; 2]);
        }
        let status = &fixture.status;
        let remembered: Vec<i64> = status
            .recent_runs
            .iter()
            .map(|run| second(run.time))
            .collect();
        assert_eq!(remembered, (310..=1300).step_by(10).collect::<Vec<_>>());
        assert_eq!(
            status.verdicts.by_verdict(),
            [(Passed, 127), (Failed, 0), (Aborted, 3)]
        );
        assert_eq!(fixture.ticks(), [20, 30, 1300]);
    }

    #[test]
    fn a_failure_suspends_once_and_a_deletion_does_not() {
        let mut fixture = Fixture::new(&json!({"suspendOnFailure": true}));
        fixture.reconcile(10);
        fixture.children.clear();
        fixture.reconcile(20);
        assert_eq!(fixture.status.recent_runs[0].cause, DELETED);

        fixture.finish(21, Aborted, "the cart was down");
        fixture.reconcile_until_crash(30, 2);
        fixture.reconcile_at_each([30, 40]);
        assert_eq!(fixture.runs, [10, 20]);
        assert!(
            fixture
                .status
                .message
                .contains("did not pass: the cart was down")
        );

        fixture.spec["suspend"] = false.into();
        fixture.reconcile_at_each([41, 42]);
        assert_eq!(
            (&*fixture.runs, &*fixture.status.suspended_by),
            (&[10, 20, 40][..], "")
        );
    }

    #[test]
    fn a_run_that_never_found_a_pod_has_failed() {
        let mut fixture = Fixture::new(&json!({}));
        fixture.reconcile(10);
        fixture.children[0].state = State::Stalled;
        fixture.reconcile_at_each([20, 20]);
        let run = &fixture.status.recent_runs[0];
        assert_eq!(
            (second(run.time), run.verdict, &*run.cause),
            (10, Failed, STALLED)
        );
        assert!(fixture.status.replacing.is_empty());
    }
}
