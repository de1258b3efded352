//! Tells where a fault has matched no packet, by pod and direction. A total would hide a pod or a
//! direction that the cluster's network keeps from the fault.
//!
//! Writes each record's `unmatched`, and the warnings that follow from it.

use std::collections::BTreeSet;

use faultline_api::status::{Record, Status, TrafficDirection};
use faultline_plan::faults::{Injection, MAY_BE_MASQUERADED};
use faultline_plan::text::abbreviate;
use faultline_proto::Counts;

const NO_MATCH: &str = "no packet has matched the fault";
/// How each direction's warning starts.
const WARNINGS: [(TrafficDirection, &str); 3] = [
    (
        TrafficDirection::Outgoing,
        "no outgoing packet has matched the fault in ",
    ),
    (
        TrafficDirection::Incoming,
        "no incoming packet has matched the fault in ",
    ),
    (
        TrafficDirection::Either,
        "no packet has matched the fault in ",
    ),
];

/// Fills the record's list until its first injection, and from then on only shortens it. The
/// record's own count must not include `counts` yet.
pub fn update(record: &mut Record, injection: Option<&Injection>, counts: Counts) {
    if let (0, Some(Injection::Node(effect))) = (record.injected_count, injection) {
        record.unmatched.clone_from(&effect.expected);
    }
    // An older daemon counts new packets, and tells no direction.
    let is_undivided = counts.matched_packets > record.matched_packets
        && !counts.has_matched_outgoing
        && !counts.has_matched_incoming;
    record.unmatched.retain(|direction| match direction {
        TrafficDirection::Outgoing => !counts.has_matched_outgoing && !is_undivided,
        TrafficDirection::Incoming => !counts.has_matched_incoming && !is_undivided,
        TrafficDirection::Either => counts.matched_packets == 0,
    });
}

fn pods(status: &Status, direction: TrafficDirection) -> BTreeSet<&str> {
    let records = status.records().iter();
    records
        .filter(|record| record.injected_count > 0 && record.unmatched.contains(&direction))
        .map(|record| &*record.id)
        .collect()
}

pub fn update_warnings(status: &mut Status) {
    let has_silent_sender = !pods(status, TrafficDirection::Outgoing).is_empty();
    status.warnings.retain(|warning| match &**warning {
        NO_MATCH => false,
        MAY_BE_MASQUERADED => has_silent_sender,
        _ => !WARNINGS.iter().any(|(_, start)| warning.starts_with(start)),
    });
    if status.matched_packets == Some(0) {
        let warning = status.injected_at.map(|_| NO_MATCH.to_owned());
        status.warnings.extend(warning);
        return;
    }
    for (direction, start) in WARNINGS {
        let pods = pods(status, direction);
        let warning = (!pods.is_empty()).then(|| format!("{start}{}", abbreviate(pods)));
        status.warnings.extend(warning);
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::status::TrafficDirection::{Either, Incoming, Outgoing};
    use faultline_api::testing::at;

    use super::*;

    #[test]
    fn each_direction_is_cleared_only_by_its_own_packets() {
        for (matched_packets, has_matched_outgoing, has_matched_incoming, left) in [
            (0, false, false, &[Outgoing, Incoming, Either][..]),
            (1, true, false, &[Incoming]),
            (1, false, true, &[Outgoing]),
            (1, false, false, &[]),
        ] {
            let mut record = Record {
                unmatched: vec![Outgoing, Incoming, Either],
                ..Record::default()
            };
            let counts = Counts {
                matched_packets,
                has_matched_outgoing,
                has_matched_incoming,
                ..Counts::default()
            };
            update(&mut record, None, counts);
            assert_eq!(record.unmatched, left);
        }
    }

    #[test]
    fn traffic_in_one_pod_does_not_clear_the_warning_of_another() {
        let mut status = Status {
            injected_at: Some(at(0)),
            ..Status::default()
        };
        let record = |id: &str, injected_count, unmatched| Record {
            id: id.into(),
            injected_count,
            unmatched,
            ..Record::default()
        };
        status.experiment.container_records = vec![
            record("shop/busy", 1, vec![]),
            record("shop/deaf", 1, vec![Incoming]),
            record("shop/refused", 0, vec![Incoming]),
        ];
        for (total, expected) in [
            (0, NO_MATCH),
            (5, "no incoming packet has matched the fault in shop/deaf"),
            (6, "no incoming packet has matched the fault in shop/deaf"),
        ] {
            status.matched_packets = Some(total);
            status.warnings.push(MAY_BE_MASQUERADED.into());
            update_warnings(&mut status);
            assert_eq!(status.warnings, [expected]);
        }
    }
}
