//! Predicts what an experiment would do if it were created now, with the code that the operator
//! runs.

use faultline_api::kinds::Spec;
use faultline_api::selector::Mode;
use faultline_api::status::Status;

use crate::cluster::pod::Pod;
use crate::cluster::state::ClusterState;
use crate::faults::{self, FetchedDependencies, Injection, PlanInput, Target};
use crate::safety::Safety;
use crate::selection::{self, SelectionInput};
use crate::shield;

pub struct DryRun<'c> {
    pub groups: Vec<SelectedGroup<'c>>,
    /// The safety limit or the shield that would end the experiment, if there is one.
    pub refusal: Option<String>,
    /// The candidates that could not be injected, each with the reason.
    pub unfit: Vec<(&'c Pod, String)>,
}

pub struct SelectedGroup<'c> {
    pub key: &'static str,
    /// The pods that the selector matches, or why it matches none.
    pub candidates: Result<Vec<&'c Pod>, String>,
    pub count: usize,
}

/// Selects and plans without changing anything. `own_namespace` is the namespace that Faultline is
/// installed in. Mode `random-max-percent` is taken at its largest percentage.
pub fn dry_run<'c>(
    spec: &mut Spec,
    namespace: &str,
    cluster: &'c ClusterState,
    safety: &Safety,
    own_namespace: &str,
) -> DryRun<'c> {
    if spec.selection.mode == Mode::RandomMaxPercent {
        spec.selection.mode = Mode::FixedPercent;
    }
    let spec = &*spec;
    let input = &SelectionInput {
        uid: "",
        namespace,
        spec: Some(spec),
        stored: &Status::default(),
        cluster,
        safety,
        own_namespace,
    };

    let mut groups = Vec::new();
    for (key, group) in spec.groups() {
        let found = selection::find(input, group, faults::of(spec).containers());
        // The pods are looked up again in `cluster`, because the result must outlive `input`.
        let candidates: Result<Vec<&Pod>, _> = found.map(|pods| {
            pods.iter()
                .filter_map(|pod| cluster.pod((&pod.namespace, &pod.name), &pod.uid))
                .collect()
        });
        let largest = u64::try_from(group.number().saturating_sub(1)).unwrap_or(0) << 32;
        groups.push(SelectedGroup {
            key,
            count: selection::count(group, candidates.as_ref().map_or(0, Vec::len), largest),
            candidates,
        });
    }
    let refusal = safety
        .refusal(spec, namespace)
        .or_else(|| shield::conflict(spec, namespace, &[], cluster))
        .or_else(|| selection::choose(input).refusal);
    let dependencies = faults::of(spec).dependencies(namespace, cluster);
    let unfit = if dependencies.hosts.is_empty() && dependencies.secret.is_none() {
        unfit(spec, namespace, cluster, &groups)
    } else {
        Vec::new()
    };
    DryRun {
        groups,
        refusal,
        unfit,
    }
}

fn unfit<'c>(
    spec: &Spec,
    namespace: &str,
    cluster: &ClusterState,
    groups: &[SelectedGroup<'c>],
) -> Vec<(&'c Pod, String)> {
    let pods = || {
        groups.iter().flat_map(|group| {
            group
                .candidates
                .iter()
                .flatten()
                .map(|pod| (group.key, *pod))
        })
    };
    let names = faults::of(spec).containers().names();
    let target = |(key, pod): (&'static str, &'c Pod)| {
        let container = pod
            .containers()
            .find(|(name, _)| names.is_empty() || names.iter().any(|wanted| **wanted == **name));
        Target {
            key,
            pod,
            container_id: container.map_or("", |(_, id)| id),
        }
    };
    let plan = faults::plan(
        spec,
        &PlanInput {
            namespace,
            targets: &pods().map(target).collect::<Vec<_>>(),
            cluster,
            fetched: &FetchedDependencies::default(),
        },
    );
    pods()
        .zip(plan.injections)
        .filter_map(|((_, pod), injection)| {
            if let Injection::Refuse(why) = injection {
                Some((pod, why))
            } else {
                None
            }
        })
        .collect()
}
