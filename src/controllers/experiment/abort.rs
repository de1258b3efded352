//! The abort controller. It ends an experiment for good when a user asks for that, or when a
//! namespace that it aims at is shielded.
//!
//! The verdict is stored at once, so taking the request back during the recovery changes nothing.
//!
//! Writes `verdict` and `cause`.

use faultline_api::status::Status;
use faultline_api::status_parts::Verdict;
use faultline_plan::shield;

use super::input::{Experiment, Snapshot};

pub fn reconcile(experiment: &Experiment, snapshot: &Snapshot, status: &mut Status) {
    // An experiment that has run to its end keeps its own verdict, unless that awaits a check.
    let has_run_its_course = experiment.stored.expired && experiment.checks().is_empty();
    if status.verdict.is_some() || has_run_its_course {
        return;
    }
    let shielded = || {
        let spec = experiment
            .spec
            .ok()
            .filter(|_| !experiment.stored.expired)?;
        shield::conflict(
            spec,
            experiment.namespace,
            status.records(),
            snapshot.cluster,
        )
    };
    if let Some(cause) = experiment.abort.map(str::to_owned).or_else(shielded) {
        status.verdict = Some(Verdict::Aborted);
        status.cause = cause;
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::SHIELD;
    use faultline_api::status::Phase;
    use faultline_plan::testing::{add_pod, pod};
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
    fn a_shield_ends_what_has_a_target_there_and_is_left_out_by_what_starts_later() {
        let start = |is_shielded| {
            let selector = json!({"namespaces": ["bank", "shop"]});
            let mut fixture =
                Fixture::new(&json!({"action": "partition", "selector": selector})).with_pods(1);
            let in_bank = json!({"metadata": {"namespace": "bank"}});
            add_pod(&mut fixture.cluster, pod("vault", &in_bank));
            if is_shielded {
                fixture.cluster.shields.put("bank", SHIELD, "bank".into());
            }
            assert_eq!(fixture.settle(), Phase::Running);
            fixture
        };
        let later = start(true);
        assert_eq!(later.in_force, ["uid-p0".to_owned()].into());
        assert!(later.status.warnings[0].starts_with("namespace bank is shielded"));

        let mut earlier = start(false);
        earlier.paused = true;
        earlier.cluster.shields.put("bank", SHIELD, "bank".into());
        earlier.reconcile(true);
        earlier.paused = false;
        earlier.cluster.shields.remove("bank", SHIELD);
        assert_eq!(earlier.settle(), Phase::Finished);
        assert_eq!(earlier.status.verdict, Some(Verdict::Aborted));
        assert!(earlier.in_force.is_empty());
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
