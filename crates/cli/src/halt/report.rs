//! What `faultline halt` reports about the recovery of each experiment and pod.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::shared::output::{Table, UNKNOWN};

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
    /// The experiment's status cannot be read, so waiting will not show whether it has recovered.
    #[serde(skip)]
    pub is_unknown: bool,
}

impl Recovery {
    pub fn new(recovered: bool, detail: String) -> Self {
        Self {
            recovered,
            detail,
            is_unknown: false,
        }
    }

    pub fn unknown(detail: String) -> Self {
        Self {
            recovered: false,
            detail,
            is_unknown: true,
        }
    }
}

impl HaltReport {
    /// Replaces the entries for pods, or all the other entries. An entry that is no longer listed
    /// counts as recovered, because recovery comes before removal.
    pub fn update(&mut self, of_pods: bool, latest: Vec<(String, Recovery)>) {
        for (name, recovery) in &mut self.recovery {
            if name.starts_with(POD_PREFIX) == of_pods && !recovery.recovered {
                *recovery = Recovery::new(true, String::new());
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

    /// Whether everything has recovered, apart from the experiments whose status cannot be read.
    pub fn is_settled(&self) -> bool {
        self.recovery
            .values()
            .all(|state| state.recovered || state.is_unknown)
    }

    pub fn is_complete(&self) -> bool {
        self.left() == 0
    }

    pub fn text(&self) -> String {
        let mut table = Table::default();
        for (name, recovery) in &self.recovery {
            let state = if recovery.is_unknown {
                UNKNOWN
            } else if recovery.recovered {
                "Recovered"
            } else {
                "Recovering"
            };
            table.row(&[state, name, &recovery.detail]);
        }
        table.line(match (self.is_complete(), self.halted) {
            (true, true) => "Nothing is in force. faultline halt --lift lifts the stop.",
            (true, false) => {
                "Faultline is not installed. The pods that it left failed are restored."
            }
            (false, _) if self.is_settled() => {
                "The faults of the Unknown experiments may still be in force: look at them with \
                 kubectl."
            }
            (false, _) => "Some faults may still be in force. Run this again to keep waiting.",
        });
        table.finish()
    }
}
