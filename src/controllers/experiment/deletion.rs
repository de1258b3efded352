//! Owns our finalizer. It is held exactly while something may be in force, so an experiment that
//! is finished, or never began, is deleted even with no controller running.

use faultline_api::status::{Channel, Record};

use super::Subject;

pub fn holds_finalizer(subject: &Subject, records: &[Record]) -> bool {
    // The API server takes no new finalizer on an object that is being deleted.
    let may_hold = !subject.deleting || (subject.has_finalizer && !subject.forced);
    // Waiting would not end what Chaos Mesh left.
    let mut ours = records
        .iter()
        .filter(|record| record.via != Some(Channel::ChaosMesh));
    may_hold && ours.any(|record| record.may_be_in_force(subject.is_one_shot()))
}

#[cfg(test)]
mod tests {
    use faultline_api::status::RecordPhase::*;
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::tests::Rig;

    #[test]
    fn is_held_exactly_while_a_fault_may_be_in_force() {
        let sent = Some(Channel::Daemon);
        for (action, facts, phase, via, expected) in [
            ("pod-failure", "", NotInjected, sent, false),
            ("pod-failure", "", Applying, sent, true),
            ("pod-failure", "", Injected, None, false),
            ("pod-failure", "forced", Injected, sent, true),
            ("pod-failure", "deleting held", Recovering, sent, true),
            (
                "pod-failure",
                "deleting held forced",
                Recovering,
                sent,
                false,
            ),
            ("pod-failure", "deleting", Recovering, sent, false),
            ("pod-kill", "", Applying, sent, true),
            ("pod-kill", "held", Injected, sent, false),
        ] {
            let (rig, has) = (Rig::new(&json!({"action": action})), |fact| {
                facts.contains(fact)
            });
            let subject = Subject {
                deleting: has("deleting"),
                has_finalizer: has("held"),
                forced: has("forced"),
                ..rig.subject()
            };
            assert_eq!(
                holds_finalizer(
                    &subject,
                    &[Record {
                        phase,
                        via,
                        ..Record::default()
                    }]
                ),
                expected,
                "{action} {facts} {phase:?}"
            );
        }
    }
}
