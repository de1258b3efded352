//! Owns our finalizer. It is held exactly while something may be in force, so an experiment that
//! is finished, or never began, is deleted even with no controller running.

use faultline_api::status::{Channel, Record};

use super::input::Experiment;

pub fn holds_finalizer(experiment: &Experiment, records: &[Record]) -> bool {
    // The API server takes no new finalizer on an object that is being deleted.
    let may_hold = !experiment.deleting || (experiment.has_finalizer && !experiment.forced);
    // Waiting would not end what Chaos Mesh left.
    let mut ours = records
        .iter()
        .filter(|record| record.via != Some(Channel::ChaosMesh));
    may_hold && ours.any(|record| record.may_be_in_force(experiment.is_one_shot()))
}

#[cfg(test)]
mod tests {
    use faultline_api::status::RecordPhase::*;
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::tests::Fixture;

    #[test]
    fn is_held_exactly_while_a_fault_may_be_in_force() {
        let sent = Some(Channel::Daemon);
        for (action, flags, phase, via, expected) in [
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
            let (fixture, has) = (Fixture::new(&json!({"action": action})), |flag| {
                flags.contains(flag)
            });
            let experiment = Experiment {
                deleting: has("deleting"),
                has_finalizer: has("held"),
                forced: has("forced"),
                ..fixture.experiment()
            };
            assert_eq!(
                holds_finalizer(
                    &experiment,
                    &[Record {
                        phase,
                        via,
                        ..Record::default()
                    }]
                ),
                expected,
                "{action} {flags} {phase:?}"
            );
        }
    }
}
