//! What `faultline halt` reports about the recovery of each experiment and pod.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::shared::output::Table;

/// The prefix that marks an entry of the report as a pod.
pub const POD_PREFIX: &str = "pod ";

#[derive(Default, Serialize)]
pub struct HaltReport {
    pub halted: bool,
    /// The state of recovery, by the name of the experiment or pod.
    pub recovery: BTreeMap<String, Recovery>,
}

#[derive(Serialize)]
pub struct Recovery {
    pub recovered: bool,
    pub detail: String,
}

impl HaltReport {
    /// Replaces the entries for pods, or all the other entries. An entry that is no longer listed
    /// counts as recovered, because recovery comes before removal.
    pub fn update(&mut self, of_pods: bool, latest: Vec<(String, Recovery)>) {
        for (name, recovery) in &mut self.recovery {
            if name.starts_with(POD_PREFIX) == of_pods && !recovery.recovered {
                *recovery = Recovery {
                    recovered: true,
                    detail: String::new(),
                };
            }
        }
        self.recovery.extend(latest);
    }

    pub fn left(&self) -> usize {
        self.recovery
            .values()
            .filter(|state| !state.recovered)
            .count()
    }

    pub fn is_complete(&self) -> bool {
        self.left() == 0
    }

    pub fn text(&self) -> String {
        let mut table = Table::default();
        for (name, Recovery { recovered, detail }) in &self.recovery {
            table.row(&[
                if *recovered {
                    "Recovered"
                } else {
                    "Recovering"
                },
                name,
                detail,
            ]);
        }
        table.line(match (self.is_complete(), self.halted) {
            (true, true) => "Nothing is in force. faultline halt --lift lifts the stop.",
            (true, false) => {
                "Faultline is not installed. The pods that it left failed are restored."
            }
            (false, _) => "Some faults may still be in force. Run this again to keep waiting.",
        });
        table.finish()
    }
}
