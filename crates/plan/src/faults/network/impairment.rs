//! Converts a NetworkChaos into the impairment that the daemon applies to matching packets.

use faultline_api::network_chaos::{Action, NetworkChaos};
use faultline_api::values::{Correlation, Percent};
use faultline_proto::{Bandwidth, Chance, Delay, Impairment, TokenBucket};

fn chance(percent: Percent, correlation: Correlation) -> Option<Chance> {
    (percent.fraction > 0.0).then_some(Chance {
        probability: percent.fraction,
        correlation: correlation.fraction(),
    })
}

pub fn of(spec: &NetworkChaos) -> Impairment {
    match spec.action {
        Action::Partition => Impairment {
            loss: Some(Chance {
                probability: 1.0,
                correlation: 0.0,
            }),
            ..Impairment::default()
        },
        Action::Bandwidth => Impairment {
            bandwidth: spec.bandwidth.as_ref().map(|bandwidth| Bandwidth {
                sustained: Some(TokenBucket {
                    bytes_per_second: bandwidth.rate.bytes_per_second,
                    burst_bytes: bandwidth.buffer,
                }),
                peak: bandwidth
                    .peak()
                    .map(|(bytes_per_second, burst_bytes)| TokenBucket {
                        bytes_per_second,
                        burst_bytes,
                    }),
                queue_bytes: bandwidth.limit,
            }),
            ..Impairment::default()
        },
        Action::Netem | Action::Delay | Action::Loss | Action::Duplicate | Action::Corrupt => {
            Impairment {
                loss: spec
                    .loss
                    .as_ref()
                    .and_then(|loss| chance(loss.loss, loss.correlation)),
                duplicate: spec
                    .duplicate
                    .as_ref()
                    .and_then(|duplicate| chance(duplicate.duplicate, duplicate.correlation)),
                corrupt: spec
                    .corrupt
                    .as_ref()
                    .and_then(|corrupt| chance(corrupt.corrupt, corrupt.correlation)),
                delay: spec.delay.as_ref().map(|delay| Delay {
                    latency: delay.latency.nanos,
                    jitter: delay.jitter.nanos,
                    jitter_correlation: delay.correlation.fraction(),
                    reorder: delay
                        .reorder
                        .as_ref()
                        .and_then(|reorder| chance(reorder.reorder, reorder.correlation)),
                    reorder_gap: delay.reorder.as_ref().map_or(0, |reorder| reorder.gap),
                }),
                bytes_per_second: spec
                    .rate
                    .as_ref()
                    .map_or(0, |rate| rate.rate.bytes_per_second),
                bandwidth: None,
            }
        }
    }
}
