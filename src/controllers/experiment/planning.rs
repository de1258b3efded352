//! Asks the kind what the spec means for each chosen target. Owns the warnings that follow from that.

use faultline_api::status::Status;
use faultline_plan::faults::{self, Plan, Scene, Step, Target};
use faultline_plan::selection::Slot;

use super::{Subject, World};

const MAX_WARNINGS: usize = 32;
const MAX_HOSTS_SHOWN: usize = 64;
const MAX_ADDRESSES_SHOWN: usize = 32;

/// Gives a step to each slot that should be injected.
pub fn plan(subject: &Subject, world: &World, slots: &mut [Slot], status: &mut Status) {
    let Ok(spec) = subject.spec else { return };
    let (mut targets, mut steps) = (Vec::new(), Vec::new());
    for Slot { record, step, .. } in slots
        .iter_mut()
        .filter(|slot| slot.is_chosen && !slot.record.gone)
    {
        let Some(pod) = world.live_pod(record) else {
            continue;
        };
        // It was annotated after it was chosen.
        if pod.is_protected() {
            *step = Some(Step::Refuse(
                "the pod is annotated faultline/protected".into(),
            ));
            continue;
        }
        targets.push(Target {
            key: &record.selector_key,
            pod,
            container_id: subject.container_id(record, Some(pod)),
        });
        steps.push(step);
    }
    let scene = Scene {
        namespace: subject.namespace,
        targets: &targets,
        view: world.view,
        fetched: world.fetched,
    };
    let Plan {
        steps: planned,
        warnings,
        counts_packets,
    } = faults::of(spec).plan(&scene);
    for (step, planned) in std::iter::zip(steps, planned) {
        *step = Some(planned);
    }

    status.warnings = [spec.warnings(), warnings].concat();
    status.warnings.truncate(MAX_WARNINGS);
    status.matched_packets = status.matched_packets.or(counts_packets.then_some(0));
    let resolved = world.fetched.hosts.iter().filter_map(|(host, ips)| {
        Some((
            host.clone(),
            ips.as_ref()
                .ok()?
                .iter()
                .take(MAX_ADDRESSES_SHOWN)
                .map(ToString::to_string)
                .collect(),
        ))
    });
    status.resolved_hosts = resolved.take(MAX_HOSTS_SHOWN).collect();
}
