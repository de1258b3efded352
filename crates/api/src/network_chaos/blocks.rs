//! The blocks of parameters that say how a NetworkChaos impairs packets.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::{Correlation, Latency, Percent, Rate};

/// Delays packets.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delay {
    /// The mean delay.
    pub latency: Latency,
    /// How far a packet's delay may differ from the latency. Delays are spread evenly over that
    /// range.
    #[serde(default)]
    pub jitter: Latency,
    /// The percentage of packets that get the same jitter as the previous packet.
    #[serde(default)]
    pub correlation: Correlation,
    pub reorder: Option<Reorder>,
}

impl Delay {
    pub(super) fn reorders(&self) -> bool {
        self.reorder
            .as_ref()
            .is_some_and(|block| block.reorder.fraction > 0.0)
    }

    pub(super) fn is_zero(&self) -> bool {
        self.latency.nanos == 0
            && self.jitter.nanos == 0
            && !self.reorders()
            && self.reorder.as_ref().is_none_or(|block| block.gap == 0)
    }
}

/// Lets some packets skip the delay, and so overtake others.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[allow(clippy::struct_field_names, reason = "the API fixes the names")]
pub struct Reorder {
    /// The percentage of eligible packets that skip the delay.
    pub reorder: Percent,
    /// The percentage of eligible packets that are treated the same as the previous one.
    #[serde(default)]
    pub correlation: Correlation,
    /// A packet is eligible to skip the delay once gap - 1 other packets have been delayed.
    pub gap: u32,
}

macro_rules! chance {
    ($type:ident, $field:ident, $doc:literal) => {
        #[doc = $doc]
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $type {
            /// The percentage of packets to affect.
            pub $field: Percent,
            /// The percentage of packets that are treated the same as the previous packet. A higher
            /// value makes bursts, and does not change the overall rate.
            #[serde(default)]
            pub correlation: Correlation,
        }
    };
}
chance!(Loss, loss, "Drops packets.");
chance!(Duplicate, duplicate, "Sends packets twice.");
chance!(Corrupt, corrupt, "Flips one bit in packets.");

/// Sends packets as a slow link would, with no bursts.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkRate {
    /// The rate limit, such as 10mbit. Units that end in bps mean bytes per second.
    pub rate: Rate,
}

/// Limits throughput with a token bucket. Only action bandwidth uses it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bandwidth {
    /// The rate limit, such as 10mbit. Units that end in bps mean bytes per second.
    pub rate: Rate,
    /// The number of bytes that may wait in the queue. Packets that do not fit are dropped.
    #[schemars(range(min = 1))]
    pub limit: u32,
    /// The number of bytes that may pass in one burst.
    #[schemars(range(min = 1))]
    pub buffer: u32,
    /// The rate limit within a burst, in bits per second. It has an effect only with minburst.
    pub peakrate: Option<u64>,
    /// The number of bytes that may pass at once without being limited by peakrate.
    pub minburst: Option<u32>,
}

impl Bandwidth {
    /// Returns the peak rate in bytes per second and its burst size, if both are given and the peak
    /// is above `rate`.
    pub fn peak(&self) -> Option<(u64, u32)> {
        self.peakrate
            .map(|bits| bits / 8)
            .filter(|peak| *peak > self.rate.bytes_per_second)
            .zip(self.minburst)
    }
}
