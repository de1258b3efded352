//! What an experiment would do if it were created now, by the code that would do it.

use faultline_api::kinds::Spec;
use faultline_api::selector::Mode;
use faultline_api::status::Status;

use crate::cluster::pod::Pod;
use crate::cluster::view::View;
use crate::faults::{self, Fetched, Scene, Step, Target};
use crate::safety::Safety;
use crate::selection::{self, SelectionInput};

pub struct Forecast<'v> {
    pub groups: Vec<Choice<'v>>,
    /// The limit that would fail it.
    pub refusal: Option<String>,
    /// The candidates that it could not inject, and why.
    pub unfit: Vec<(&'v Pod, String)>,
}

pub struct Choice<'v> {
    pub key: &'static str,
    /// Or why there is none.
    pub candidates: Result<Vec<&'v Pod>, String>,
    pub count: usize,
}

/// `own_namespace` is Faultline's. A random percentage counts as its largest.
pub fn forecast<'v>(
    spec: &mut Spec,
    namespace: &str,
    view: &'v View,
    safety: &Safety,
    own_namespace: &str,
) -> Forecast<'v> {
    if spec.common.group.mode == Mode::RandomMaxPercent {
        spec.common.group.mode = Mode::FixedPercent;
    }
    let spec = &*spec;
    let input = &SelectionInput {
        uid: "",
        namespace,
        spec: Some(spec),
        stored: &Status::default(),
        view,
        safety,
        own_namespace,
    };

    let mut groups = Vec::new();
    for (key, group) in spec.groups() {
        let found = selection::find(input, group, faults::of(spec).containers());
        // The input borrows the view only briefly.
        let candidates: Result<Vec<&Pod>, _> = found.map(|pods| {
            pods.iter()
                .filter_map(|pod| view.pod((&pod.namespace, &pod.name), &pod.uid))
                .collect()
        });
        let largest = u64::try_from(group.number().saturating_sub(1)).unwrap_or(0) << 32;
        groups.push(Choice {
            key,
            count: selection::count(group, candidates.as_ref().map_or(0, Vec::len), largest),
            candidates,
        });
    }
    let refusal = safety
        .refusal(spec, namespace)
        .or_else(|| selection::choose(input).refusal);
    let needs = faults::of(spec).needs(namespace, view);
    let unfit = if needs.hosts.is_empty() && needs.secret.is_none() {
        unfit(spec, namespace, view, &groups)
    } else {
        Vec::new()
    };
    Forecast {
        groups,
        refusal,
        unfit,
    }
}

fn unfit<'v>(
    spec: &Spec,
    namespace: &str,
    view: &View,
    groups: &[Choice<'v>],
) -> Vec<(&'v Pod, String)> {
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
    let target = |(key, pod): (&'static str, &'v Pod)| {
        let container = pod
            .containers
            .iter()
            .find(|(name, _)| names.is_empty() || names.iter().any(|wanted| **wanted == **name));
        Target {
            key,
            pod,
            container_id: container.map_or("", |(_, id)| id),
        }
    };
    let plan = faults::of(spec).plan(&Scene {
        namespace,
        targets: &pods().map(target).collect::<Vec<_>>(),
        view,
        fetched: &Fetched::default(),
    });
    pods()
        .zip(plan.steps)
        .filter_map(|((_, pod), step)| {
            if let Step::Refuse(why) = step {
                Some((pod, why))
            } else {
                None
            }
        })
        .collect()
}
