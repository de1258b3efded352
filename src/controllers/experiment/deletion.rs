//! The deletion controller. An experiment has our finalizer exactly while a fault may be in force.
//! So one that has finished, or never began, can be deleted even with no controller running.
//!
//! Writes no status field. It decides only the finalizer.

use faultline_api::status::{Channel, Record};

use super::input::Experiment;

pub fn holds_finalizer(experiment: &Experiment, records: &[Record]) -> bool {
    // The API server takes no new finalizer on an object that is being deleted.
    let may_hold = !experiment.deleting || (experiment.has_finalizer && !experiment.forced);
    // A fault that Chaos Mesh left does not hold the finalizer, because waiting would not end it.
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
    use crate::controllers::experiment::testing::Fixture;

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
            let fixture = Fixture::new(&json!({
                "action": action,
            }));
            let has = |flag| flags.contains(flag);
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
