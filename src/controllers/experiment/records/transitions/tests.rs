use faultline_api::testing::at;
use faultline_plan::faults::PodAction;
use faultline_plan::testing::pod;
use serde_json::json;

use super::RecordPhase::*;
use super::{ObservedState as Observed, *};

/// Returns the phase and the error after one transition. The record counts as requested unless
/// it is `NotInjected`.
fn after(
    one_shot: bool,
    phase: RecordPhase,
    injection: Option<&Injection>,
    pod: Option<&Pod>,
    state: &ObservedState,
) -> (RecordPhase, String) {
    let mut record = Record {
        phase,
        via: (phase != NotInjected).then_some(Channel::ApiServer),
        ..Record::default()
    };
    advance(
        &mut record,
        &TargetState {
            pod,
            is_gone: pod.is_none(),
            injection,
            container_id: "",
            has_daemon: true,
            state,
            injection_count: 0,
            one_shot,
            now: at(0),
        },
    );
    (record.phase, record.last_error)
}

#[test]
fn a_lasting_fault_moves_toward_what_is_wanted() {
    let pod = pod("a", &json!({}));
    let no = || "no".to_owned();
    let inject = Some(&Injection::Pod(PodAction::Fail));
    let refused = Injection::Refuse(no());
    for (phase, injection, state, expected, error) in [
        (NotInjected, inject, Observed::Absent, Applying, ""),
        (
            NotInjected,
            Some(&Injection::Nothing),
            Observed::Absent,
            Injected,
            "",
        ),
        (
            NotInjected,
            Some(&refused),
            Observed::Absent,
            NotInjected,
            "no",
        ),
        (
            NotInjected,
            None,
            Observed::Unreachable(no(), None),
            NotInjected,
            "",
        ),
        (Applying, inject, Observed::Pending, Applying, ""),
        (
            Applying,
            inject,
            Observed::InForce(String::new()),
            Injected,
            "",
        ),
        (Applying, inject, Observed::Failed(no()), Applying, "no"),
        (Applying, None, Observed::Absent, NotInjected, ""),
        (Applying, None, Observed::Pending, Recovering, ""),
        (Injected, inject, Observed::Pending, Injected, ""),
        (
            Injected,
            inject,
            Observed::Unreachable(no(), None),
            Applying,
            "no",
        ),
        (
            Injected,
            Some(&refused),
            Observed::InForce(String::new()),
            Recovering,
            "",
        ),
        (
            Recovering,
            inject,
            Observed::InForce(String::new()),
            Applying,
            "",
        ),
        (
            Recovering,
            None,
            Observed::Unreachable(no(), Some(at(9))),
            Recovering,
            "no",
        ),
        (Recovering, None, Observed::Absent, NotInjected, ""),
    ] {
        assert_eq!(
            after(false, phase, injection, Some(&pod), &state),
            (expected, error.into()),
            "{phase:?} {injection:?} {state:?}"
        );
    }
    assert_eq!(
        after(
            false,
            Injected,
            None,
            None,
            &Observed::Unreachable(no(), None)
        ),
        (NotInjected, "the pod is gone".into())
    );
}

#[test]
fn a_gap_that_no_reconcile_saw_is_still_recorded() {
    let pod = pod("a", &json!({}));
    let injection = Injection::Pod(PodAction::Fail);
    let mut record = Record {
        phase: Injected,
        via: Some(Channel::Daemon),
        injected_count: 1,
        ..Record::default()
    };
    for (injection_count, outcomes) in [(1, &[][..]), (2, &[Outcome::Failed, Outcome::Succeeded])] {
        let pod = Some(&pod);
        let injection = Some(&injection);
        let state = &Observed::InForce(String::new());
        advance(
            &mut record,
            &TargetState {
                pod,
                is_gone: pod.is_none(),
                injection,
                container_id: "",
                has_daemon: true,
                state,
                injection_count,
                one_shot: false,
                now: at(0),
            },
        );
        assert_eq!(
            record
                .events
                .iter()
                .map(|event| event.outcome)
                .collect::<Vec<_>>(),
            outcomes
        );
        assert_eq!(
            (record.phase, record.injected_count),
            (Injected, injection_count)
        );
    }
}

#[test]
fn a_one_shot_is_struck_only_if_it_was() {
    let pod = pod("a", &json!({}));
    let no = || "no".to_owned();
    let inject = Some(&Injection::Pod(PodAction::Delete {
        grace_seconds: 0,
        evict: false,
    }));
    let alive = Some(&pod);
    for (phase, injection, pod, state, expected, error) in [
        (
            NotInjected,
            None,
            None,
            Observed::Absent,
            NotInjected,
            "the pod is gone",
        ),
        (Applying, inject, alive, Observed::Absent, Applying, ""),
        (Applying, None, alive, Observed::Struck, Injected, ""),
        (Applying, None, None, Observed::Absent, Injected, ""),
        (
            Applying,
            None,
            None,
            Observed::TargetGone(no()),
            NotInjected,
            "no",
        ),
        (Applying, None, alive, Observed::Pending, Applying, ""),
        (Applying, None, alive, Observed::Absent, NotInjected, ""),
        (Injected, None, None, Observed::Absent, Injected, ""),
    ] {
        assert_eq!(
            after(true, phase, injection, pod, &state),
            (expected, error.into()),
            "{phase:?} {injection:?} {state:?}"
        );
    }
}

#[test]
fn a_new_leader_does_not_take_a_refused_kill_for_a_strike_when_the_pod_goes() {
    let mut record = Record {
        phase: Applying,
        via: Some(Channel::ApiServer),
        last_error: "two budgets".into(),
        ..Record::default()
    };
    let target = TargetState {
        pod: None,
        is_gone: true,
        injection: None,
        container_id: "",
        has_daemon: true,
        state: &Observed::Absent,
        injection_count: 0,
        one_shot: true,
        now: at(0),
    };
    advance(&mut record, &target);
    assert!(record.gone && !record.has_struck(true), "{record:?}");
}
