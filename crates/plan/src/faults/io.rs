//! Plans an IOChaos.

use faultline_api::io_chaos::{self, Action, Filling, IoChaos};
use faultline_api::values::MemorySize;
use faultline_proto::definition::Effect;
use faultline_proto::{DiskFill, FileAttributes, FileTime, IoFault, Mistake, disk_fill, io_fault};

use super::fault::{Containers, Fault, Plan, PlanInput};

impl Fault for IoChaos {
    fn containers(&self) -> Containers<'_> {
        Containers::named_or_first(self.containers())
    }

    fn plan(&self, input: &PlanInput) -> Plan {
        let action = match self.action {
            Action::Fill => return Plan::in_containers(input, |id| fill(self, id)),
            Action::Latency => (self.delay)
                .and_then(|delay| delay.0.as_nanos().try_into().ok())
                .map(io_fault::Action::Delay),
            Action::Fault => Some(io_fault::Action::Errno(self.errno)),
            Action::AttrOverride => self.attr.as_ref().map(attributes),
            Action::Mistake => self.mistake.as_ref().map(mistake),
        };
        let fault = IoFault {
            container_id: String::new(),
            volume_path: self.volume_path.clone(),
            path: self.path.clone(),
            methods: self.methods().into_iter().filter_map(method).collect(),
            probability: f64::from(self.percent.unwrap_or(100)) / 100.0,
            action,
        };
        let effect = |container_id| {
            Effect::Io(IoFault {
                container_id,
                ..fault.clone()
            })
        };
        Plan {
            counts_operations: true,
            ..Plan::in_containers(input, effect)
        }
    }
}

fn method(name: &str) -> Option<i32> {
    io_fault::Method::from_str_name(&format!("METHOD_{}", name.to_ascii_uppercase())).map(i32::from)
}

fn fill(spec: &IoChaos, container_id: String) -> Effect {
    Effect::Fill(DiskFill {
        container_id,
        volume_path: spec.volume_path.clone(),
        size: spec.size.map(|size| match size {
            MemorySize::Bytes(bytes) => disk_fill::Size::Bytes(bytes),
            MemorySize::Percent(percent) => disk_fill::Size::Percent(percent),
        }),
    })
}

fn attributes(attr: &io_chaos::Attributes) -> io_fault::Action {
    let time = |time: io_chaos::Timestamp| FileTime {
        seconds: time.sec,
        nanoseconds: time.nsec,
    };
    io_fault::Action::Attributes(FileAttributes {
        inode: attr.ino,
        size: attr.size,
        blocks: attr.blocks,
        accessed: attr.atime.map(time),
        modified: attr.mtime.map(time),
        changed: attr.ctime.map(time),
        file_type: attr.kind.map(|kind| kind as u32),
        permissions: attr.perm,
        links: attr.nlink,
        user: attr.uid,
        group: attr.gid,
        device: attr.rdev,
    })
}

fn mistake(mistake: &io_chaos::Mistake) -> io_fault::Action {
    io_fault::Action::Mistake(Mistake {
        is_random: mistake.filling == Filling::Random,
        max_runs: mistake.max_occurrences,
        max_run_bytes: mistake.max_length,
    })
}

#[cfg(test)]
mod tests {
    use faultline_api::io_chaos::METHODS;
    use faultline_api::kinds::Kind;
    use faultline_api::selector::SOURCE;
    use faultline_proto::io_fault::Method;
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::state::ClusterState;
    use crate::faults::{self, FetchedDependencies, Injection, Target};
    use crate::testing::{merged, pod};

    fn planned(change: &Value) -> IoFault {
        let base = json!({
            "mode": "all", "selector": {}, "volumePath": "/data", "action": "fault", "errno": 5,
        });
        let spec = (Kind::named("IOChaos").unwrap().parse)(&merged(&base, change)).unwrap();
        let input = PlanInput {
            namespace: "shop",
            targets: &[Target {
                key: SOURCE,
                pod: &pod("db", &json!({})),
                container_id: "containerd://first",
            }],
            cluster: &ClusterState::default(),
            fetched: &FetchedDependencies::default(),
        };
        match &faults::plan(&spec, &input).injections[0] {
            Injection::Node(node) if let Effect::Io(fault) = &node.effect.value => fault.clone(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_daemon_is_told_exactly_the_methods_that_the_action_applies_to() {
        assert_eq!(planned(&json!({})).methods.len(), METHODS.len());
        let mistake = json!({"filling": "zero", "maxOccurrences": 1, "maxLength": 1});
        for (change, expected) in [
            (json!({"methods": ["FSYNC", "fsync"]}), &[Method::Fsync][..]),
            (json!({"methods": ["release"]}), &[]),
            (
                json!({"action": "attrOverride", "attr": {}, "methods": ["read"]}),
                &[Method::Getattr],
            ),
            (
                json!({"action": "mistake", "mistake": mistake}),
                &[Method::Read, Method::Readlink, Method::Write],
            ),
        ] {
            assert_eq!(planned(&change).methods().collect::<Vec<_>>(), expected);
        }
    }
}
