//! Under gVisor or Kata, a pod's processes and network stack are not the node kernel's, so the
//! daemon cannot reach them. Only the name of the RuntimeClass tells which runtime it is.

use std::collections::BTreeSet;

use faultline_proto::definition::Effect;

use super::fault::{Injection, Plan, Target};
use crate::text::abbreviate;

/// Parts of the names under which the runtimes with a kernel of their own are installed.
const OWN_KERNEL: [&str; 4] = ["gvisor", "runsc", "kata", "firecracker"];
/// How the names of runtimes that use the node's kernel start.
const NODE_KERNEL: [&str; 3] = ["runc", "crun", "nvidia"];

pub fn restrict(plan: &mut Plan, targets: &[Target]) {
    let mut doubtful = BTreeSet::new();
    for (injection, target) in plan.injections.iter_mut().zip(targets) {
        let class = &*target.pod.template.runtime_class;
        let Injection::Node(node) = injection else {
            continue;
        };
        // The pod's packets may still cross the interface at which a network fault acts.
        let is_on_interface = matches!(node.effect.value, Effect::Network(_));
        if OWN_KERNEL.iter().any(|name| class.contains(name)) && !is_on_interface {
            *injection = Injection::Refuse(format!(
                "the RuntimeClass {class} gives the pod a kernel of its own, which this fault \
                 cannot reach"
            ));
        } else if !class.is_empty() && !NODE_KERNEL.iter().any(|name| class.starts_with(name)) {
            doubtful.insert(class);
        }
    }
    if !doubtful.is_empty() {
        plan.warnings.push(format!(
            "chosen pods have the RuntimeClass {}; the fault may miss a pod that has a kernel of \
             its own, as under gVisor or Kata",
            abbreviate(doubtful)
        ));
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::selector::SOURCE;
    use serde_json::json;

    use super::*;
    use crate::cluster::state::ClusterState;
    use crate::faults::{self, FetchedDependencies, PlanInput};
    use crate::testing::{merged, parse_spec, pod};

    #[test]
    fn a_fault_that_cannot_reach_a_pod_refuses_it_and_one_that_may_not_warns() {
        let kill = json!({"action": "container-kill", "containerNames": ["app"]});
        let partition = json!({"action": "partition"});
        for (class, fault, is_refused, is_warned) in [
            ("gvisor", &kill, true, false),
            ("kata-qemu", &kill, true, false),
            ("kata-qemu", &partition, false, true),
            ("gvisor", &json!({"action": "pod-kill"}), false, false),
            ("hardened", &kill, false, true),
            ("nvidia-cdi", &kill, false, false),
            ("", &kill, false, false),
        ] {
            let spec = parse_spec(&merged(&json!({"mode": "all", "selector": {}}), fault)).unwrap();
            let target = Target {
                key: SOURCE,
                pod: &pod("web", &json!({"spec": {"runtimeClassName": class}})),
                container_id: "containerd://first",
            };
            let input = PlanInput {
                namespace: "shop",
                targets: &[target],
                cluster: &ClusterState::default(),
                fetched: &FetchedDependencies::default(),
            };
            let plan = faults::plan(&spec, &input);
            let refuses =
                matches!(&plan.injections[0], Injection::Refuse(why) if why.contains(class));
            let warns = plan.warnings.iter().any(|warning| warning.contains(class));
            assert_eq!((refuses, warns), (is_refused, is_warned), "{class} {fault}");
        }
    }
}
