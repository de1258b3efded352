//! Folds the controllers into one decision, so that a pass writes the status at most once.

use std::collections::{BTreeSet, HashSet};

use faultline_api::status::{Channel, RecordPhase, Status};
use faultline_api::values::Time;
use faultline_plan::faults::Injection;
use faultline_plan::selection::{self, PlannedTarget, Selection, SelectionInput};

use super::actions::Actions;
use super::records::{self, TargetState};
use super::summary::{self, Facts};
use super::{
    Experiment, Snapshot, checks, deletion, desired_phase, duration, events, migration, packets,
    planning,
};
use crate::daemons::{Observation, ObservedState};
use crate::runtime::events::Event;

/// Above this many targets, records keep no history.
const MAX_TARGETS_WITH_HISTORY: usize = 100;

#[derive(Default)]
pub struct Decision {
    pub status: Status,
    pub finalizer: bool,
    /// Safe to carry out at once: they inject only what the stored status already admits to.
    pub orders: Actions,
    /// For when the status has been stored.
    pub events: Vec<Event>,
    pub wake_at: Option<Time>,
}

pub fn decide(experiment: &Experiment, snapshot: &Snapshot) -> Decision {
    let stored = experiment.stored;
    if let Some(adopted) = migration::adopt(experiment, snapshot) {
        // No record of Chaos Mesh's admits to an order of ours, so this pass only stores them.
        return Decision {
            orders: Actions::default(),
            ..decide(
                &Experiment {
                    stored: &adopted,
                    ..*experiment
                },
                snapshot,
            )
        };
    }
    if stored.finished_at.is_some() {
        return Decision {
            status: summary::after_the_end(experiment, snapshot.now),
            ..Decision::default()
        };
    }
    let expiry = duration::decide(experiment, snapshot.now);
    let is_running = desired_phase::decide(experiment, expiry.expired, stored.records()).is_none();
    let mut status = Status {
        expires_at: expiry.at,
        expired: expiry.expired,
        ..stored.clone()
    };

    if is_running {
        checks::judge(experiment, snapshot, &mut status);
    }
    if status.verdict != stored.verdict {
        return decide(
            &Experiment {
                stored: &status,
                ..*experiment
            },
            snapshot,
        );
    }
    let input = &SelectionInput {
        uid: experiment.uid,
        namespace: experiment.namespace,
        spec: experiment.spec.ok(),
        stored,
        cluster: snapshot.cluster,
        safety: snapshot.safety,
        own_namespace: snapshot.namespace,
    };
    let is_gated = checks::hold_back(experiment, snapshot);
    let Selection {
        mut targets,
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
            &Experiment {
                refusal: Some(&refusal),
                ..*experiment
            },
            snapshot,
        );
    }
    if is_running && !is_gated {
        planning::plan(experiment, snapshot, &mut targets, &mut status);
    }
    let (orders, waits_until) = advance(experiment, snapshot, targets, &mut status);

    // Asked again, so that a one-shot finishes in the pass that sees its last strike.
    let stop = desired_phase::decide(experiment, expiry.expired, status.records());
    let (ours, theirs) = desired_phase::words(stop);
    (status.desired_phase, status.experiment.desired_phase) = (Some(ours), Some(theirs));
    summary::write(
        experiment,
        &Facts {
            stop,
            selection: outcome,
            waits_until,
            now: snapshot.now,
        },
        &mut status,
    );
    checks::conclude(experiment, stop, &mut status);
    packets::warn(&mut status);

    let status = packets::throttle(stored, status, snapshot.now);
    let recount = (is_running && status.matched_packets.is_some())
        .then(|| snapshot.now.plus(packets::REFRESH));
    Decision {
        finalizer: deletion::holds_finalizer(experiment, status.records()),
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
    experiment: &Experiment,
    snapshot: &Snapshot,
    targets: Vec<PlannedTarget>,
    status: &mut Status,
) -> (Actions, Option<Time>) {
    let (one_shot, keeps_history) = (
        experiment.is_one_shot(),
        targets.len() <= MAX_TARGETS_WITH_HISTORY,
    );
    let (mut orders, mut waits_until) = (Actions::default(), None);
    let (mut caveats, mut next) = (BTreeSet::new(), Vec::new());
    let mut totals = packets::PacketTotals::of(experiment.stored.records());
    // A pod in both groups has two records and one fault, which stays while either needs it.
    let is_ordered = |target: &&PlannedTarget| {
        target.record.may_be_in_force(one_shot)
            && target
                .injection
                .as_ref()
                .and_then(Injection::channel)
                .is_some()
    };
    let kept: HashSet<String> = targets
        .iter()
        .filter(is_ordered)
        .map(|target| target.record.target())
        .collect();
    for PlannedTarget {
        mut record,
        is_chosen,
        injection,
    } in targets
    {
        let was_admitted =
            record.may_be_in_force(one_shot) && record.phase != RecordPhase::Recovering;
        let is_its_own = record.via.is_some() && (is_chosen || !kept.contains(&record.target()));
        let Observation { state, counts } = match record.via {
            Some(Channel::ChaosMesh) => migration::observe(),
            _ if is_its_own => (snapshot.observe)(&record),
            _ => Observation::default(),
        };
        let pod = snapshot.live_pod(&record);
        let container_id = experiment.container_id(&record, pod).to_owned();
        let has_daemon = pod.is_some_and(|pod| (snapshot.has_daemon)(&pod.node));
        let target = TargetState {
            pod,
            injection: injection.as_ref(),
            container_id: &container_id,
            has_daemon,
            state: &state,
            injection_count: counts.injections,
            one_shot,
            now: snapshot.now,
        };
        let injections = record.injected_count;
        records::advance(&mut record, &target);

        totals.add(status, &mut record, counts);
        if record.via.is_some()
            && (record.injected_count > injections || counts.matched_packets > 0)
        {
            status.injected_at.get_or_insert(snapshot.now);
        }
        // A daemon remembers a strike only while it is asked for, so ask until the outcome is stored.
        let awaits_storage = one_shot && was_admitted && record.via == Some(Channel::Daemon);
        if record.may_be_in_force(one_shot) || awaits_storage {
            match state {
                ObservedState::InForce(caveat) if !caveat.is_empty() => _ = caveats.insert(caveat),
                ObservedState::Unreachable(_, until) => waits_until = waits_until.max(until),
                _ => {}
            }
            orders.add(
                &record,
                injection.filter(|_| was_admitted),
                status.expires_at,
            );
        }
        if !keeps_history {
            record.events.clear();
        }
        if is_chosen || !experiment.follows_pods() || record.may_be_in_force(one_shot) {
            next.push(record);
        }
    }
    caveats.retain(|caveat| !status.warnings.contains(caveat));
    status.warnings.extend(caveats);
    status.experiment.container_records = next;
    (orders, waits_until)
}
