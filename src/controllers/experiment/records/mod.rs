//! The records controller. It chooses the targets, and moves each toward the desired phase on its
//! own, so that one target that fails holds up no other.
//!
//! A target is touched only once its record is stored as `Not Injected/Wait`. So `Not Injected`
//! always means that nothing is in force.
//!
//! Writes the records, `injectedAt`, `resolvedHosts`, `silentNodes` and the counts. `planning` starts
//! `warnings` afresh, and `warnings`, `unmatched`, `packets` and `summary` add to them. `migration`
//! gives the records and `injectedAt` their first values in a status from Chaos Mesh.

mod actions;
pub mod compaction;
pub mod packets;
mod planning;
mod transitions;
mod unmatched;
mod warnings;

use std::collections::{BTreeMap, HashSet};

use faultline_api::status::{Channel, Record, RecordPhase, Status};
use faultline_api::values::Time;
use faultline_plan::faults::Injection;
use faultline_plan::selection::{self, PlannedTarget, Selection, SelectionInput};

pub use self::actions::Actions;
use self::packets::PacketTotals;
use self::transitions::TargetState;
use self::warnings::{OOM_KILLED, TargetWarnings};
use super::input::{Experiment, Snapshot};
use super::{checks, desired_phase, migration};
use crate::daemons::{Observation, ObservedState};

/// Above this many targets, records keep no events, so that the status stays small.
const MAX_TARGETS_WITH_HISTORY: usize = 100;
const MAX_SILENT_NODES: usize = 10;

/// The targets, each with an injection if it should be injected now.
///
/// They stay as they are stored, with no injection, if the experiment has stopped, waits for its
/// checks, or would exceed a safety limit.
pub fn select(experiment: &Experiment, snapshot: &Snapshot, status: &mut Status) -> Selection {
    let input = SelectionInput {
        uid: experiment.uid,
        namespace: experiment.namespace,
        spec: experiment.spec.ok(),
        stored: experiment.stored,
        cluster: snapshot.cluster,
        safety: snapshot.safety,
        own_namespace: snapshot.namespace,
    };
    if !desired_phase::is_running(experiment, status) {
        return Selection::unchanged(&input);
    }
    if checks::block_injection(experiment, snapshot) {
        return Selection {
            outcome: Err(checks::WAITING.into()),
            ..Selection::unchanged(&input)
        };
    }
    let mut selection = selection::choose(&input);
    if selection.refusal.is_some() {
        return Selection {
            refusal: selection.refusal,
            ..Selection::unchanged(&input)
        };
    }
    planning::plan(experiment, snapshot, &mut selection.targets, status);
    selection
}

#[derive(Default)]
pub struct Progress {
    pub actions: Actions,
    /// When the leases of the nodes that do not answer will certainly have run out.
    pub waits_until: Option<Time>,
    /// What holds up the recovery of the first target that has a reason.
    pub recovery_delay: Option<String>,
}

/// Moves every record by one transition, and says what must be done for each.
pub fn reconcile(
    experiment: &Experiment,
    snapshot: &Snapshot,
    targets: Vec<PlannedTarget>,
    status: &mut Status,
) -> Progress {
    let one_shot = experiment.is_one_shot();
    let keeps_history = targets.len() <= MAX_TARGETS_WITH_HISTORY;
    let still_wanted = still_wanted(&targets, one_shot);
    let mut totals = PacketTotals::of(experiment.stored.records());
    let mut progress = Progress::default();
    let mut warnings = TargetWarnings::new(experiment.stored);
    let mut records = Vec::new();
    let mut silent_nodes = BTreeMap::new();

    for PlannedTarget {
        mut record,
        is_chosen,
        mut injection,
    } in targets
    {
        let is_intent_stored =
            record.may_be_in_force(one_shot) && record.phase != RecordPhase::Recovering;
        // A pod in both groups has two records and one fault. If the pod leaves one group, the
        // fault stays for the other, and the record that is leaving has nothing to recover.
        let is_handed_over = !is_chosen && still_wanted.contains(&record.target());
        let Observation { mut state, counts } = observe(snapshot, &record, is_handed_over);
        if warnings::was_oom_killed(experiment, snapshot, &record) {
            warnings.add_oom_kill(&record);
            // The daemon and the plan know only that the container has stopped.
            if let ObservedState::Failed(why) | ObservedState::TargetGone(why) = &mut state {
                *why = OOM_KILLED.into();
            }
            if let Some(Injection::Refuse(why)) = &mut injection {
                *why = OOM_KILLED.into();
            }
        }

        let pod = snapshot.live_pod(&record);
        let container_id = experiment.container_id(&record, pod).to_owned();
        let target = TargetState {
            pod,
            is_gone: pod.is_none() && snapshot.has_all_pods,
            injection: injection.as_ref(),
            container_id: &container_id,
            has_daemon: pod.is_some_and(|pod| (snapshot.has_daemon)(&pod.node)),
            state: &state,
            injection_count: counts.injections,
            one_shot,
            now: snapshot.now,
        };
        let count_before = record.injected_count;
        unmatched::update(&mut record, injection.as_ref(), counts);
        transitions::advance(&mut record, &target);
        totals.add(status, &mut record, counts);
        let has_counted = counts.matched_packets > 0 || counts.hit_operations > 0;
        let took_effect = record.injected_count > count_before || has_counted;
        if record.via.is_some() && took_effect {
            status.injected_at.get_or_insert(snapshot.now);
        }

        match (&state, record.phase) {
            (
                ObservedState::Restarting(why) | ObservedState::Failed(why),
                RecordPhase::Recovering,
            ) => {
                progress
                    .recovery_delay
                    .get_or_insert_with(|| format!("{}: {why}", record.id));
            }
            (ObservedState::NotRestarted(warning), _) => warnings.add(warning),
            _ => {}
        }

        // A daemon remembers a kill only while it is asked for it, so ask until the result is
        // stored.
        let awaits_storage = one_shot && is_intent_stored && record.via == Some(Channel::Daemon);
        if record.may_be_in_force(one_shot) || awaits_storage {
            match state {
                ObservedState::InForce(lines) => {
                    warnings.add(&lines);
                    warnings.add_escaping(counts.escaping_connections);
                }
                ObservedState::Unreachable(_, Some(until)) => {
                    let latest = silent_nodes.entry(record.node.clone()).or_insert(until);
                    *latest = until.max(*latest);
                }
                _ => {}
            }
            let injection = injection.filter(|_| is_intent_stored);
            progress.actions.add(&record, injection, status.expires_at);
        }

        if !keeps_history {
            record.events.clear();
        }
        // With `followPods`, a pod that is no longer chosen leaves the status once it is recovered.
        if is_chosen || !experiment.follows_pods() || record.may_be_in_force(one_shot) {
            records.push(record);
        }
    }

    progress.waits_until = silent_nodes.values().copied().max();
    status.silent_nodes = silent_nodes.into_iter().take(MAX_SILENT_NODES).collect();
    status.experiment.container_records = records;
    warnings.append_to(&mut status.warnings);
    unmatched::update_warnings(status);
    packets::update_warnings(status);
    progress
}

/// The targets whose fault may be in force, and is still to be injected.
fn still_wanted(targets: &[PlannedTarget], one_shot: bool) -> HashSet<String> {
    let is_wanted = |target: &&PlannedTarget| {
        let channel = target.injection.as_ref().and_then(Injection::channel);
        channel.is_some() && target.record.may_be_in_force(one_shot)
    };
    targets
        .iter()
        .filter(is_wanted)
        .map(|target| target.record.target())
        .collect()
}

fn observe(snapshot: &Snapshot, record: &Record, is_handed_over: bool) -> Observation {
    match record.via {
        Some(Channel::ChaosMesh) => migration::observe(),
        Some(_) if !is_handed_over => (snapshot.observe)(record),
        _ => Observation::default(),
    }
}
