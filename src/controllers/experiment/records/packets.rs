//! Keeps the counts of packets and file operations, which prove that a fault has had an effect.
//!
//! A change of the counts alone causes a write only when they first leave zero, and then every 30
//! seconds. Every other write includes them, so the last status has the final counts.
//!
//! Writes `matchedPackets`, `overflowedPackets`, `hitOperations`, `countedAt`, and the warnings about
//! overflow and about no operation.

use std::collections::HashMap;
use std::time::Duration;

use faultline_api::status::{DesiredPhase, Record, Status};
use faultline_api::values::Time;
use faultline_proto::Counts;

const WRITE_INTERVAL: Duration = Duration::from_secs(30);

const OVERFLOW: &str = "the relay was full and dropped packets; see status.overflowedPackets";
const NO_HIT: &str = "the fault has hit no file operation: check volumePath, path and methods";

pub fn recorded(record: &Record) -> Counts {
    Counts {
        matched_packets: record.matched_packets,
        overflowed_packets: record.overflowed_packets,
        hit_operations: record.hit_operations,
        injections: record.injected_count,
        ..Counts::default()
    }
}

/// What has been counted so far, by target.
pub struct PacketTotals(HashMap<String, Counts>);

impl PacketTotals {
    pub fn of(stored: &[Record]) -> Self {
        Self(
            stored
                .iter()
                .filter(|record| record.matched_packets > 0 || record.hit_operations > 0)
                .map(|record| (record.target(), recorded(record)))
                .collect(),
        )
    }

    /// Adds a target's latest counts to its record and to the status's totals. The totals keep the
    /// counts of records that are later removed.
    pub fn add(&mut self, status: &mut Status, record: &mut Record, latest: Counts) {
        let known = self.0.entry(record.target()).or_default();
        let matched = latest.matched_packets.saturating_sub(known.matched_packets);
        let overflowed = latest
            .overflowed_packets
            .saturating_sub(known.overflowed_packets);
        let hit = latest.hit_operations.saturating_sub(known.hit_operations);
        known.hit_operations += hit;
        record.hit_operations = known.hit_operations;
        status.hit_operations = status.hit_operations.map(|total| total.saturating_add(hit));
        known.matched_packets += matched;
        known.overflowed_packets += overflowed;
        record.matched_packets = known.matched_packets;
        record.overflowed_packets = known.overflowed_packets;
        status.matched_packets = status
            .matched_packets
            .map(|total| total.saturating_add(matched));
        status.overflowed_packets = status.overflowed_packets.saturating_add(overflowed);
    }
}

pub fn update_warnings(status: &mut Status) {
    status
        .warnings
        .retain(|warning| warning != OVERFLOW && warning != NO_HIT);
    if status.hit_operations == Some(0) && status.injected_at.is_some() {
        status.warnings.push(NO_HIT.into());
    }
    if status.overflowed_packets > 0 {
        status.warnings.push(OVERFLOW.into());
    }
}

/// Returns the status to store. That is `stored` if only the counts have changed and they were
/// written too recently.
pub fn throttle(stored: &Status, mut next: Status, now: Time) -> Status {
    let totals = |status: &Status| {
        (
            status.matched_packets.unwrap_or(0),
            status.overflowed_packets,
            status.hit_operations.unwrap_or(0),
        )
    };
    if totals(stored) == totals(&next) {
        return next;
    }
    if stored
        .counted_at
        .is_some_and(|at| now.since(at) < WRITE_INTERVAL)
        && without_counts(stored) == without_counts(&next)
    {
        return stored.clone();
    }
    next.counted_at = Some(now);
    next
}

/// Returns when to read the counts again, because a count that only grows triggers no reconcile.
pub fn next_count(status: &Status, now: Time) -> Option<Time> {
    let is_running = status.desired_phase == Some(DesiredPhase::Running);
    let has_counts = status.matched_packets.is_some() || status.hit_operations.is_some();
    (is_running && has_counts).then(|| now.plus(WRITE_INTERVAL))
}

fn without_counts(status: &Status) -> Status {
    let mut status = Status {
        matched_packets: None,
        overflowed_packets: 0,
        hit_operations: None,
        ..status.clone()
    };
    for record in &mut status.experiment.container_records {
        record.matched_packets = 0;
        record.overflowed_packets = 0;
        record.hit_operations = 0;
    }
    // The status is packed first, so that a field that would not be stored makes no difference.
    super::compaction::pack(status)
}
