//! Folds the controllers into one decision, so that a pass writes the status at most once.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use faultline_proto::Counts;

use super::{
    Subject, World, deletion, desired_phase, duration, events, packets,
    records::{self, Situation},
    selection::{self, Selection},
    summary::{self, Facts},
};
use crate::{
    api::{
        status::{Channel, Record, RecordPhase, Status},
        values::Time,
    },
    cluster::{events::Event, pod::Pod, pod_actions::PodOrder},
    faults::{Plan, PodAction, Scene, Step, Target},
    nodes::{Delivery, NodeOrder, NodeOrders, Observation},
};

/// Above this many targets, records keep no history.
const MAX_TARGETS_WITH_HISTORY: usize = 100;
const MAX_WARNINGS: usize = 32;

#[derive(Default)]
pub struct Decision {
    pub status: Status,
    pub finalizer: bool,
    /// Safe to carry out at once: they inject only what the stored status already admits to.
    pub orders: Orders,
    /// For when the status has been stored.
    pub events: Vec<Event>,
    pub wake_at: Option<Time>,
}

#[derive(Default)]
pub struct Orders {
    pub nodes: NodeOrders,
    /// By target.
    pub pods: BTreeMap<String, PodOrder>,
}

pub fn decide(subject: &Subject, world: &World) -> Decision {
    let stored = subject.stored;
    if stored.finished_at.is_some() {
        return Decision { status: summary::after_the_end(subject, world.now), ..Decision::default() };
    }
    let expiry = duration::decide(subject, world.now);
    let is_running = desired_phase::decide(subject, expiry.expired, stored.records()).is_none();
    let mut status = Status { expires_at: expiry.at, expired: expiry.expired, ..stored.clone() };

    let Selection { records, outcome } =
        if is_running { selection::choose(subject, world) } else { Selection::unchanged(subject) };
    let steps = if is_running { plan(subject, world, &records, &mut status) } else { vec![None; records.len()] };
    let (orders, waits_until) = advance(subject, world, records.into_iter().zip(steps).collect(), &mut status);

    // Asked again, so that a one-shot finishes in the pass that sees its last strike.
    let stop = desired_phase::decide(subject, expiry.expired, status.records());
    let (ours, theirs) = desired_phase::words(stop);
    (status.desired_phase, status.experiment.desired_phase) = (Some(ours), Some(theirs));
    summary::write(subject, &Facts { stop, selection: outcome, waits_until, now: world.now }, &mut status);
    packets::warn(&mut status);

    let status = packets::sparingly(stored, status, world.now);
    let recount = (is_running && status.matched_packets.is_some()).then(|| world.now.plus(packets::REFRESH));
    Decision {
        finalizer: deletion::holds_finalizer(subject, status.records()),
        events: events::between(stored, &status, stop),
        wake_at: [expiry.at.filter(|_| !expiry.expired), waits_until, recount].into_iter().flatten().min(),
        orders,
        status,
    }
}

fn live_pod<'a>(world: &World<'a>, record: &Record) -> Option<&'a Pod> {
    world.view.pod(record.pod(), &record.pod_uid).filter(|pod| !pod.is_completed())
}

/// Once a kill is on its way it names one container for good, and never its successor.
fn container_id<'a>(subject: &Subject, record: &'a Record, pod: Option<&'a Pod>) -> &'a str {
    if subject.is_one_shot() && !record.container_id.is_empty() {
        return &record.container_id;
    }
    record.container().zip(pod).and_then(|(name, pod)| pod.container_id(name)).unwrap_or_default()
}

/// The step for each record that should be injected. Also sets the warnings.
fn plan(subject: &Subject, world: &World, records: &[(Record, bool)], status: &mut Status) -> Vec<Option<Step>> {
    let Ok(spec) = subject.spec else { return vec![None; records.len()] };
    let pods: Vec<Option<&Pod>> =
        records.iter().map(|(record, wanted)| live_pod(world, record).filter(|_| *wanted && !record.gone)).collect();
    let targets: Vec<Target> = std::iter::zip(records, &pods)
        .filter_map(|((record, _), pod)| {
            Some(Target { key: &record.selector_key, pod: (*pod)?, container_id: container_id(subject, record, *pod) })
        })
        .collect();
    let scene = Scene { namespace: subject.namespace, targets: &targets, view: world.view, hosts: world.hosts };
    let Plan { steps, warnings, counts_packets } = spec.fault.plan(&scene);

    status.warnings = [spec.common.group.warnings("spec"), spec.fault.warnings(), warnings].concat();
    status.warnings.truncate(MAX_WARNINGS);
    status.matched_packets = status.matched_packets.or(counts_packets.then_some(0));
    let resolved = world.hosts.iter().filter_map(|(host, ips)| {
        Some((host.clone(), ips.as_ref().ok()?.iter().take(32).map(ToString::to_string).collect()))
    });
    status.resolved_hosts = resolved.take(64).collect();

    let mut steps = steps.into_iter();
    pods.iter().map(|pod| pod.and_then(|_| steps.next())).collect()
}

/// Moves every record. Returns the orders, and until when recovery waits for silent nodes.
fn advance(
    subject: &Subject,
    world: &World,
    records: Vec<((Record, bool), Option<Step>)>,
    status: &mut Status,
) -> (Orders, Option<Time>) {
    let (one_shot, keeps_history) = (subject.is_one_shot(), records.len() <= MAX_TARGETS_WITH_HISTORY);
    let (mut orders, mut waits_until) = (Orders::default(), None);
    let (mut caveats, mut next) = (BTreeSet::new(), Vec::new());
    // A pod in both groups has two records and one fault, which stays while either needs it.
    let mut tally = packets::Tally::of(subject.stored.records());
    let is_ordered = |record: &Record, step: &Option<Step>| {
        record.may_be_in_force(one_shot) && step.as_ref().and_then(Step::channel).is_some()
    };
    let kept: HashSet<String> = records
        .iter()
        .filter(|((record, _), step)| is_ordered(record, step))
        .map(|((record, _), _)| record.target())
        .collect();
    for ((mut record, is_chosen), step) in records {
        let was_admitted = record.may_be_in_force(one_shot) && record.phase != RecordPhase::Recovering;
        let is_its_own = record.via.is_some() && (is_chosen || !kept.contains(&record.target()));
        let Observation { delivery, counts } =
            if is_its_own { (world.observe)(&record) } else { Observation::default() };
        let pod = live_pod(world, &record);
        let container_id = container_id(subject, &record, pod).to_owned();
        let has_daemon = pod.is_some_and(|pod| (world.has_daemon)(&pod.node));
        let situation = Situation {
            pod,
            step: step.as_ref(),
            container_id: &container_id,
            has_daemon,
            delivery: &delivery,
            one_shot,
            now: world.now,
        };
        let injections = record.injected_count;
        records::advance(&mut record, &situation);

        tally.add(status, &mut record, counts);
        if record.via.is_some() && (record.injected_count > injections || counts.matched_packets > 0) {
            status.injected_at.get_or_insert(world.now);
        }
        if record.may_be_in_force(one_shot) {
            match delivery {
                Delivery::InForce(caveat) if !caveat.is_empty() => _ = caveats.insert(caveat),
                Delivery::Unreachable(_, until) => waits_until = waits_until.max(until),
                _ => {}
            }
            orders.add(&record, step.filter(|_| was_admitted), status.expires_at);
        }
        if !keeps_history {
            record.events.clear();
        }
        if is_chosen || !subject.follows_pods() || record.may_be_in_force(one_shot) {
            next.push(record);
        }
    }
    caveats.retain(|caveat| !status.warnings.contains(caveat));
    status.warnings.extend(caveats);
    status.experiment.container_records = next;
    (orders, waits_until)
}

impl Orders {
    /// For a record that may be in force. A node needs no order to recover.
    fn add(&mut self, record: &Record, step: Option<Step>, expires_at: Option<Time>) {
        let action = match (record.phase, record.via, step) {
            (RecordPhase::Recovering, Some(Channel::ApiServer), _) => PodAction::Restore,
            (_, Some(Channel::ApiServer), Some(Step::Pod(action))) => action,
            (_, Some(Channel::Daemon), Some(Step::Node(effect))) => {
                let counts =
                    Counts { matched_packets: record.matched_packets, overflowed_packets: record.overflowed_packets };
                let order = NodeOrder { effect: *effect, expires_at, counts };
                self.nodes.entry(record.node.clone()).or_default().entry(record.target()).or_insert(order);
                return;
            }
            _ => return,
        };
        self.pods.insert(record.target(), PodOrder::new(record.pod(), &record.pod_uid, action));
    }
}
