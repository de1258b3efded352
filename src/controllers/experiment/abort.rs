//! The abort controller. It ends an experiment for good when a user asks for that.
//!
//! The verdict is stored at once, so taking the request back during the recovery changes nothing.
//!
//! Writes `verdict` and `cause`.

use faultline_api::status::Status;
use faultline_api::status_parts::Verdict;

use super::input::Experiment;

pub fn reconcile(experiment: &Experiment, status: &mut Status) {
    // An experiment that has run to its end keeps its own verdict, unless that awaits a check.
    let has_run_its_course = experiment.stored.expired && experiment.checks().is_empty();
    if status.verdict.is_some() || has_run_its_course {
        return;
    }
    if let Some(cause) = experiment.abort {
        status.verdict = Some(Verdict::Aborted);
        status.cause = cause.into();
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::status::Phase;
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::testing::Fixture;

    #[test]
    fn an_abort_recovers_and_cannot_be_taken_back() {
        for is_paused in [false, true] {
            let mut fixture = Fixture::new(&json!({"action": "partition"})).with_pods(2);
            fixture.settle();
            fixture.paused = is_paused;
            fixture.recovers_slowly = true;
            fixture.abort = Some("it was aborted: a drill");
            assert_eq!(fixture.settle(), Phase::Recovering);

            fixture.abort = None;
            fixture.paused = false;
            assert_eq!(fixture.settle(), Phase::Recovering);
            assert!(fixture.requested.is_empty());

            fixture.recovers_slowly = false;
            assert_eq!(fixture.settle(), Phase::Finished);
            assert_eq!(fixture.status.verdict, Some(Verdict::Aborted));
            assert_eq!(fixture.status.cause, "it was aborted: a drill");
        }
    }

    #[test]
    fn a_kill_that_is_aborted_while_it_waits_never_strikes() {
        let mut fixture = Fixture::new(&json!({"action": "pod-kill", "mode": "one"}));
        assert_eq!(fixture.settle(), Phase::Pending);
        fixture.abort = Some("it was aborted by annotation");
        fixture = fixture.with_pods(1);
        assert!(fixture.reconcile(true).pods.is_empty());
        assert_eq!(fixture.settle(), Phase::Failed);
        assert_eq!(fixture.status.verdict, Some(Verdict::Aborted));
    }

    #[test]
    fn an_abort_after_the_expiry_leaves_the_verdict_alone() {
        let mut fixture =
            Fixture::new(&json!({"action": "partition", "duration": "5s"})).with_pods(1);
        fixture.matched = 1;
        fixture.settle();
        fixture.recovers_slowly = true;
        fixture.now = 5;
        assert_eq!(fixture.settle(), Phase::Recovering);
        fixture.abort = Some("it was aborted by annotation");
        fixture.recovers_slowly = false;
        assert_eq!(fixture.settle(), Phase::Finished);
        assert_eq!(fixture.status.verdict, Some(Verdict::Passed));
    }
}
