//! The faults that the experiments want on one node, within each namespace's share of that node.

use std::collections::{BTreeMap, BTreeSet};

use super::fault::NodeFault;

const MAX_FAULTS_PER_NAMESPACE: usize = 4096;
const MAX_BYTES_PER_NAMESPACE: usize = 32 << 20;
/// One definition must fit in a request, beside the IDs of all the others.
const MAX_BYTES_PER_FAULT: usize = faultline_proto::MAX_MESSAGE_BYTES / 2;

pub const OVER_SHARE: &str = "it is over its namespace's share of the node, which is \
     4,096 faults and \
    32 MiB of definitions: aim at fewer pods, or shorten the spec";

#[derive(Clone, Copy, Default)]
struct Usage {
    faults: usize,
    bytes: usize,
}

/// What one experiment wants on the node.
#[derive(Default)]
pub struct Wanted {
    pub namespace: String,
    /// The faults and their revisions, by target.
    pub faults: BTreeMap<String, (u64, NodeFault)>,
    /// The targets whose faults did not fit in the namespace's share.
    pub refused: BTreeSet<String>,
    bytes: usize,
}

#[derive(Default)]
pub struct Desired {
    /// What each experiment wants, by its UID.
    pub experiments: BTreeMap<String, Wanted>,
    usage: BTreeMap<String, Usage>,
    /// The experiments that have a refusal to record, or may now have room.
    pub to_wake: BTreeSet<String>,
}

impl Desired {
    /// Replaces an experiment's faults. Returns whether that changed anything.
    pub fn set(
        &mut self,
        experiment: &str,
        namespace: &str,
        faults: BTreeMap<String, NodeFault>,
    ) -> bool {
        let old = self.experiments.remove(experiment).unwrap_or_default();
        let mut usage = self.usage.remove(namespace).unwrap_or_default();
        usage.faults -= old.faults.len();
        usage.bytes -= old.bytes;

        let mut new = Wanted {
            namespace: namespace.into(),
            ..Wanted::default()
        };
        let mut counted_sets = BTreeSet::new();
        for (target, fault) in faults {
            let bytes = fault.bytes(&counted_sets);
            if usage.faults == MAX_FAULTS_PER_NAMESPACE
                || usage.bytes + bytes > MAX_BYTES_PER_NAMESPACE
                || bytes > MAX_BYTES_PER_FAULT
            {
                new.refused.insert(target);
                continue;
            }
            usage.faults += 1;
            usage.bytes += bytes;
            new.bytes += bytes;
            counted_sets.extend(fault.effect.sets.keys());
            new.faults.insert(target, (fault.revision(), fault));
        }
        if usage.faults > 0 {
            self.usage.insert(namespace.into(), usage);
        }

        if new.bytes < old.bytes {
            let waiting = self
                .experiments
                .iter()
                .filter(|(_, other)| other.namespace == namespace && !other.refused.is_empty());
            self.to_wake.extend(waiting.map(|(uid, _)| uid.clone()));
        }
        if new.refused != old.refused {
            self.to_wake.insert(experiment.into());
        }
        let is_changed = new.refused != old.refused || !new.revisions().eq(old.revisions());
        if !new.faults.is_empty() || !new.refused.is_empty() {
            self.experiments.insert(experiment.into(), new);
        }
        is_changed
    }
}

impl Wanted {
    fn revisions(&self) -> impl Iterator<Item = (&String, u64)> {
        self.faults.iter().map(|(target, fault)| (target, fault.0))
    }
}
