//! Gathers the warnings about targets. Each is listed once, and none takes the place of another.

use std::collections::BTreeSet;

use faultline_api::status::{Record, Status};

use crate::controllers::experiment::input::{Experiment, Snapshot};

/// Each target may have a warning of its own.
const MAX_WARNINGS: usize = 48;
/// This leaves room for the other warnings, however many containers are killed.
const MAX_OOM_WARNINGS: usize = 5;
pub const OOM_KILLED: &str =
    "the container ran out of memory under the fault, and was killed (OOMKilled)";
const LEFT_OUT: &str = "more warnings about targets are left out";

pub struct TargetWarnings {
    oom_kills: BTreeSet<String>,
    others: BTreeSet<String>,
    escaping_connections: u64,
}

/// Whether the container that had the fault was killed for lack of memory.
pub fn was_oom_killed(experiment: &Experiment, snapshot: &Snapshot, record: &Record) -> bool {
    let pod = || snapshot.cluster.pod(record.pod(), &record.pod_uid);
    !experiment.is_one_shot()
        && !record.container_id.is_empty()
        && pod().is_some_and(|pod| pod.was_oom_killed(&record.container_id))
}

impl TargetWarnings {
    /// Starts with the stored OOM kills, because the kubelet remembers only a container's last one.
    pub fn new(stored: &Status) -> Self {
        let oom_kills = stored
            .warnings
            .iter()
            .filter(|warning| warning.ends_with(OOM_KILLED));
        Self {
            oom_kills: oom_kills.cloned().collect(),
            others: BTreeSet::new(),
            escaping_connections: 0,
        }
    }

    /// Adds each line as a warning.
    pub fn add(&mut self, lines: &str) {
        self.others.extend(lines.lines().map(str::to_owned));
    }

    pub fn add_oom_kill(&mut self, record: &Record) {
        if self.oom_kills.len() < MAX_OOM_WARNINGS {
            self.oom_kills
                .insert(format!("{}: {OOM_KILLED}", record.id));
        }
    }

    pub fn add_escaping(&mut self, connections: u32) {
        self.escaping_connections += u64::from(connections);
    }

    pub fn append_to(self, warnings: &mut Vec<String>) {
        let escaping = (self.escaping_connections > 0).then(|| {
            format!(
                "connections that were open before the fault escape it: {}; \
                 spec.existingConnections: reset makes their clients reconnect",
                self.escaping_connections
            )
        });
        for warning in self
            .oom_kills
            .into_iter()
            .chain(escaping)
            .chain(self.others)
        {
            let fits = warnings.len() < MAX_WARNINGS || warnings.contains(&warning);
            let warning = if fits { warning } else { LEFT_OUT.into() };
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_one_warning_and_an_oom_kill_is_not_forgotten() {
        let mut status = Status::default();
        let mut first = TargetWarnings::new(&status);
        first.add_oom_kill(&Record {
            id: "shop/db/app".into(),
            ..Record::default()
        });
        first.append_to(&mut status.warnings);

        let mut later = TargetWarnings::new(&status);
        for lines in ["b\na", "a", ""] {
            later.add(lines);
        }
        let mut warnings = vec!["b".to_owned()];
        later.append_to(&mut warnings);
        assert_eq!(warnings, ["b", &format!("shop/db/app: {OOM_KILLED}"), "a"]);
    }
}
