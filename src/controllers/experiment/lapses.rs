//! The lapses controller. It notes each target that did not have a lasting fault for all of the
//! experiment's time, since such a run has tested less than it says.
//!
//! Writes `lapses`.

use std::collections::HashMap;

use faultline_api::lapse::{Lapse, LapseReason};
use faultline_api::status::{Channel, Record, RecordPhase, Status};
use faultline_api::values::Time;
use faultline_plan::cluster::pod::Pod;

use super::checks::window::LATE_EXPIRY;
use super::input::{Experiment, Snapshot};

const MAX_LAPSES: usize = 10;

/// Compares the records in `status` with the stored ones.
pub fn reconcile(experiment: &Experiment, snapshot: &Snapshot, status: &mut Status) {
    let stored = experiment.stored;
    let is_over = stored.expired || status.verdict.is_some() || experiment.deleting;
    if is_over || experiment.is_one_shot() || stored.injected_at.is_none() {
        return;
    }
    let key = |record: &Record| (record.target(), record.selector_key.clone());
    let latest: HashMap<_, _> = status
        .records()
        .iter()
        .map(|record| (key(record), record))
        .collect();
    let of_record = |old: &Record| {
        let reason = if !experiment.follows_pods() && is_lost(old, snapshot) {
            LapseReason::PodGone
        } else if !experiment.follows_pods()
            && snapshot.live_pod(old).is_some_and(Pod::is_protected)
        {
            LapseReason::Protected
        } else if latest
            .get(&key(old))
            .is_some_and(|new| was_interrupted(old, new))
        {
            LapseReason::Interrupted
        } else if status.expired && is_unconfirmed(old, snapshot, status, stored.expires_at) {
            LapseReason::Unconfirmed
        } else {
            return None;
        };
        Some((old.id.clone(), reason))
    };
    let was_injected = |record: &&Record| record.injected_count > 0 && !record.gone;
    let has_no_target = status.expired
        && experiment.follows_pods()
        && !stored
            .records()
            .iter()
            .any(|record| record.may_be_in_force(false));
    let found: Vec<_> = (stored
        .records()
        .iter()
        .filter(was_injected)
        .filter_map(of_record))
    .chain(has_no_target.then(|| (String::new(), LapseReason::NoTarget)))
    .collect();
    for (target, reason) in found {
        if status.lapses.len() < MAX_LAPSES
            && status.lapses.iter().all(|known| known.target != target)
        {
            status.lapses.push(Lapse {
                target,
                reason,
                time: snapshot.now,
            });
        }
    }
}

/// A pod that is terminating already has a replacement. One that has succeeded had the fault for
/// the rest of its life.
fn is_lost(record: &Record, snapshot: &Snapshot) -> bool {
    match snapshot.cluster.pod(record.pod(), &record.pod_uid) {
        Some(pod) => &*pod.phase != "Succeeded" && (pod.terminating || pod.is_completed()),
        None => snapshot.has_all_pods,
    }
}

/// A container that restarts is not counted, because the fault itself may have ended it.
fn was_interrupted(old: &Record, new: &Record) -> bool {
    old.injected_count > old.recovered_count
        && new.injected_count > old.injected_count
        && new.container_id == old.container_id
}

/// Whether a node fault may have ended before the expiry: its daemon last said so or was silent, or
/// no controller was there to renew its lease.
fn is_unconfirmed(
    record: &Record,
    snapshot: &Snapshot,
    status: &Status,
    stored_expiry: Option<Time>,
) -> bool {
    let Some((pod, (start, end))) = snapshot
        .live_pod(record)
        .zip(status.injected_at.zip(status.expires_at))
    else {
        return false;
    };
    let has_restarted = record
        .container()
        .is_some_and(|name| pod.container_id(name) != Some(&record.container_id));
    // A daemon ends the fault a moment before the controller does, which the record may show.
    let last_failure = record.events.last().map(|event| event.timestamp);
    let has_failed = record.phase == RecordPhase::Applying
        && record.injected_count > record.recovered_count
        && last_failure.is_none_or(|time| end.since(time).as_secs() >= 1);
    // A lease is moved each time a quarter of it has passed.
    let was_unattended = stored_expiry
        .is_some_and(|expiry| snapshot.now.since(expiry) > LATE_EXPIRY)
        && end.since(start) > snapshot.lease * 3 / 4;
    record.via == Some(Channel::Daemon) && !has_restarted && (has_failed || was_unattended)
}
