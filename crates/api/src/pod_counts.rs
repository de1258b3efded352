//! Counts an experiment's pods, as people do.
//!
//! A status has a record for each container and for each selector that chose a pod, so there are
//! often more records than pods.

use std::collections::HashMap;

use crate::selector::SOURCE;
use crate::status::{DesiredPhase, RecordPhase, Status};

/// What the records of one pod say together.
#[derive(Clone, Copy)]
#[allow(
    clippy::struct_excessive_bools,
    reason = "each is an independent fact about the pod"
)]
struct PodState {
    is_source: bool,
    is_fully_injected: bool,
    is_active: bool,
    was_injected: bool,
}

impl PodState {
    fn of(selector_key: &str, phase: RecordPhase, injected_count: u32) -> Self {
        Self {
            is_source: selector_key == SOURCE,
            is_fully_injected: phase == RecordPhase::Injected,
            is_active: phase != RecordPhase::NotInjected,
            was_injected: injected_count > 0 || phase == RecordPhase::Injected,
        }
    }

    fn merge(&mut self, other: Self) {
        self.is_source |= other.is_source;
        self.is_fully_injected &= other.is_fully_injected;
        self.is_active |= other.is_active;
        self.was_injected |= other.was_injected;
    }
}

pub struct PodCounts(Vec<PodState>);

impl PodCounts {
    pub fn of(status: &Status) -> Self {
        let listed = status.records().iter().map(|record| {
            let state = PodState::of(&record.selector_key, record.phase, record.injected_count);
            // Chaos Mesh's records have no UID.
            let (namespace, name) = record.pod();
            let key = Some(&*record.pod_uid).filter(|uid| !uid.is_empty());
            ((namespace, key.unwrap_or(name)), state)
        });
        let packed = status.experiment.record_groups.iter().flat_map(|group| {
            let state = PodState::of(&group.selector_key, group.phase, group.injected_count);
            group
                .pod_uids()
                .map(move |uid| ((&*group.namespace, uid), state))
        });
        let mut pods = HashMap::new();
        for (key, state) in listed.chain(packed) {
            pods.entry(key).or_insert(state).merge(state);
        }
        Self(pods.into_values().collect())
    }

    fn count(&self, test: impl Fn(&PodState) -> bool) -> usize {
        self.0.iter().filter(|pod| test(pod)).count()
    }

    /// Returns a phrase such as "1 of 1 source pod and 2 of 2 target pods". A pod that both
    /// selectors chose is a source.
    pub fn injected(&self) -> String {
        let share = |is_source, noun| {
            let injected = self.count(|pod| pod.is_source == is_source && pod.is_fully_injected);
            let total = self.count(|pod| pod.is_source == is_source);
            format!("{injected} of {}", counted(total, noun))
        };
        if self.0.iter().all(|pod| pod.is_source) {
            share(true, "pod")
        } else {
            format!(
                "{} and {}",
                share(true, "source pod"),
                share(false, "target pod")
            )
        }
    }

    /// Returns a phrase such as "2 of 3 pods", for those that have ever had the fault.
    pub fn ever_injected(&self) -> String {
        let injected = self.count(|pod| pod.was_injected);
        format!("{injected} of {}", counted(self.0.len(), "pod"))
    }

    /// Returns the value of `status.progress`.
    pub fn progress(&self, status: &Status, one_shot: bool) -> String {
        let total = self.0.len();
        let ever = self.count(|pod| pod.was_injected);
        let active = self.count(|pod| pod.is_active);
        let has_stopped = status.desired_phase == Some(DesiredPhase::Finished);
        match status.injected_at {
            _ if total == 0 => String::new(),
            Some(_) if one_shot => format!("{ever}/{total} killed"),
            Some(_) if has_stopped && active == 0 => format!("{ever}/{total} recovered"),
            _ if has_stopped => format!("{active}/{total}"),
            _ => format!("{}/{total}", self.count(|pod| pod.is_fully_injected)),
        }
    }
}

/// Returns a number with its noun, such as "1 pod" or "2 pods".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::at;

    #[test]
    fn a_pod_counts_once_however_many_records_it_has() {
        let record = |uid: &str, key, phase| {
            let id = format!("shop/{uid}");
            json!({"id": id, "podUID": uid, "selectorKey": key, "phase": phase, "injectedCount": 1})
        };
        let isolated = |phase| {
            let group = json!({
                "namespace": "shop",
                "selectorKey": ".Target",
                "phase": phase,
                "injectedCount": 1,
                "members": "leader,7 b c",
            });
            json!({"containerRecords": [record("leader", ".", phase)], "recordGroups": [group]})
        };
        let containers = |second| -> Value {
            json!({"containerRecords": [record("a", ".", "Injected"), record("a", ".", second)]})
        };
        let roles =
            |source, targets| format!("{source} of 1 source pod and {targets} of 2 target pods");
        for (experiment, desired, one_shot, injected, progress) in [
            (isolated("Injected"), "Running", false, roles(1, 2), "3/3"),
            (
                isolated("Injected/Wait"),
                "Finished",
                false,
                roles(0, 0),
                "3/3",
            ),
            (
                isolated("Not Injected"),
                "Finished",
                false,
                roles(0, 0),
                "3/3 recovered",
            ),
            (
                containers("Injected"),
                "Finished",
                true,
                "1 of 1 pod".into(),
                "1/1 killed",
            ),
            (
                containers("Not Injected/Wait"),
                "Running",
                false,
                "0 of 1 pod".into(),
                "0/1",
            ),
            (json!({}), "Running", false, "0 of 0 pods".into(), ""),
        ] {
            let status =
                json!({"desiredPhase": desired, "injectedAt": at(0), "experiment": experiment});
            let status: Status = serde_json::from_value(status).unwrap();
            let counts = PodCounts::of(&status);
            assert_eq!(counts.injected(), injected, "{experiment}");
            assert_eq!(counts.progress(&status, one_shot), progress, "{experiment}");
        }
    }
}
