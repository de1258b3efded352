//! What is done to the packets that match.

use faultline_proto::{Bandwidth, Chance, Delay, Impairment, TokenBucket};

use crate::api::{
    network_chaos::{Action, NetworkChaos},
    values::{Correlation, Percent},
};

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

/// The settings that have no effect without another.
pub fn warnings(spec: &NetworkChaos) -> impl Iterator<Item = String> {
    let impairment = of(spec);
    let delay = impairment.delay.unwrap_or_default();
    let bandwidth = spec.bandwidth.as_ref().filter(|_| spec.uses("bandwidth"));
    let half_a_peak = bandwidth.is_some_and(|block| {
        block.peak().is_none() && (block.peakrate.is_some() || block.minburst.is_some())
    });
    let idle_delay = Delay {
        jitter_correlation: delay.jitter_correlation,
        ..Delay::default()
    } == delay;
    [
        (delay.jitter == 0 && delay.jitter_correlation > 0.0, "spec.delay.correlation has no effect without jitter"),
        (delay.latency == 0 && delay.reorder.is_some(), "spec.delay.reorder has no effect without latency"),
        (half_a_peak, "spec.bandwidth.peakrate and minburst have no effect unless both are set, with peakrate (in bits) above rate"),
        (
            idle_delay && Impairment { delay: None, ..impairment } == Impairment::default(),
            "every parameter is zero, so no packet is changed",
        ),
    ]
    .into_iter()
    .filter(|(applies, _)| *applies)
    .map(|(_, warning)| warning.to_owned())
}
