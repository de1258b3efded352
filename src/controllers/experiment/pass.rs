//! Folds the controllers into one decision, so that a pass writes the status at most once.

use std::collections::{BTreeSet, HashSet};

use faultline_api::status::{Channel, RecordPhase, Status};
use faultline_api::values::Time;
use faultline_plan::faults::Step;
use faultline_plan::selection::{self, Selection, SelectionInput, Slot};

use super::orders::Orders;
use super::records::{self, Situation};
use super::summary::{self, Facts};
use super::{
    Subject, World, checks, deletion, desired_phase, duration, events, inheritance, packets,
    planning,
};
use crate::daemons::{Delivery, Observation};
use crate::runtime::events::Event;

/// Above this many targets, records keep no history.
const MAX_TARGETS_WITH_HISTORY: usize = 100;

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

pub fn decide(subject: &Subject, world: &World) -> Decision {
    let stored = subject.stored;
    if let Some(adopted) = inheritance::adopt(subject, world) {
        // No record of Chaos Mesh's admits to an order of ours, so this pass only stores them.
        return Decision {
            orders: Orders::default(),
            ..decide(
                &Subject {
                    stored: &adopted,
                    ..*subject
                },
                world,
            )
        };
    }
    if stored.finished_at.is_some() {
        return Decision {
            status: summary::after_the_end(subject, world.now),
            ..Decision::default()
        };
    }
    let expiry = duration::decide(subject, world.now);
    let is_running = desired_phase::decide(subject, expiry.expired, stored.records()).is_none();
    let mut status = Status {
        expires_at: expiry.at,
        expired: expiry.expired,
        ..stored.clone()
    };

    if is_running {
        checks::judge(subject, world, &mut status);
    }
    if status.verdict != stored.verdict {
        return decide(
            &Subject {
                stored: &status,
                ..*subject
            },
            world,
        );
    }
    let input = &SelectionInput {
        uid: subject.uid,
        namespace: subject.namespace,
        spec: subject.spec.ok(),
        stored,
        view: world.view,
        safety: world.safety,
        own_namespace: world.namespace,
    };
    let is_gated = checks::hold_back(subject, world);
    let Selection {
        mut slots,
        outcome,
        refusal,
    } = match (is_running, is_gated) {
        (true, false) => selection::choose(input),
        (true, true) => Selection {
            outcome: Err(checks::WAITING.into()),
            ..Selection::unchanged(input)
        },
        (false, _) => Selection::unchanged(input),
    };
    if let Some(refusal) = refusal {
        return decide(
            &Subject {
                refusal: Some(&refusal),
                ..*subject
            },
            world,
        );
    }
    if is_running && !is_gated {
        planning::plan(subject, world, &mut slots, &mut status);
    }
    let (orders, waits_until) = advance(subject, world, slots, &mut status);

    // Asked again, so that a one-shot finishes in the pass that sees its last strike.
    let stop = desired_phase::decide(subject, expiry.expired, status.records());
    let (ours, theirs) = desired_phase::words(stop);
    (status.desired_phase, status.experiment.desired_phase) = (Some(ours), Some(theirs));
    summary::write(
        subject,
        &Facts {
            stop,
            selection: outcome,
            waits_until,
            now: world.now,
        },
        &mut status,
    );
    checks::conclude(subject, stop, &mut status);
    packets::warn(&mut status);

    let status = packets::sparingly(stored, status, world.now);
    let recount =
        (is_running && status.matched_packets.is_some()).then(|| world.now.plus(packets::REFRESH));
    Decision {
        finalizer: deletion::holds_finalizer(subject, status.records()),
        events: events::between(stored, &status, stop),
        wake_at: [expiry.at.filter(|_| !expiry.expired), waits_until, recount]
            .into_iter()
            .flatten()
            .min(),
        orders,
        status,
    }
}

/// Moves every record. Returns the orders, and until when recovery waits for silent nodes.
fn advance(
    subject: &Subject,
    world: &World,
    slots: Vec<Slot>,
    status: &mut Status,
) -> (Orders, Option<Time>) {
    let (one_shot, keeps_history) = (
        subject.is_one_shot(),
        slots.len() <= MAX_TARGETS_WITH_HISTORY,
    );
    let (mut orders, mut waits_until) = (Orders::default(), None);
    let (mut caveats, mut next) = (BTreeSet::new(), Vec::new());
    let mut tally = packets::Tally::of(subject.stored.records());
    // A pod in both groups has two records and one fault, which stays while either needs it.
    let is_ordered = |slot: &&Slot| {
        slot.record.may_be_in_force(one_shot)
            && slot.step.as_ref().and_then(Step::channel).is_some()
    };
    let kept: HashSet<String> = slots
        .iter()
        .filter(is_ordered)
        .map(|slot| slot.record.target())
        .collect();
    for Slot {
        mut record,
        is_chosen,
        step,
    } in slots
    {
        let was_admitted =
            record.may_be_in_force(one_shot) && record.phase != RecordPhase::Recovering;
        let is_its_own = record.via.is_some() && (is_chosen || !kept.contains(&record.target()));
        let Observation { delivery, counts } = match record.via {
            Some(Channel::ChaosMesh) => inheritance::observe(),
            _ if is_its_own => (world.observe)(&record),
            _ => Observation::default(),
        };
        let pod = world.live_pod(&record);
        let container_id = subject.container_id(&record, pod).to_owned();
        let has_daemon = pod.is_some_and(|pod| (world.has_daemon)(&pod.node));
        let situation = Situation {
            pod,
            step: step.as_ref(),
            container_id: &container_id,
            has_daemon,
            delivery: &delivery,
            injections: counts.injections,
            one_shot,
            now: world.now,
        };
        let injections = record.injected_count;
        records::advance(&mut record, &situation);

        tally.add(status, &mut record, counts);
        if record.via.is_some()
            && (record.injected_count > injections || counts.matched_packets > 0)
        {
            status.injected_at.get_or_insert(world.now);
        }
        // A daemon remembers a strike only while it is asked for, so ask until the outcome is stored.
        let awaits_storage = one_shot && was_admitted && record.via == Some(Channel::Daemon);
        if record.may_be_in_force(one_shot) || awaits_storage {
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
