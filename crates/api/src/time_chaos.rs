//! The spec of a TimeChaos.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Invalid;
use crate::experiment::KindSpec;
use crate::values::GoDuration;

const MONOTONIC_WARNING: &str = "a skew of a monotonic or boot clock can stall the program's \
    timers past the end of the experiment, by as much as timeOffset";

/// Moves the clocks that a container's programs read. The node's clock does not change.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TimeChaos {
    /// How far to move the clocks, such as 2h or -10m.
    pub time_offset: GoDuration,
    /// The clocks to move. The default is CLOCK_REALTIME, which also moves gettimeofday, time and
    /// CLOCK_REALTIME_COARSE.
    #[serde(default)]
    #[schemars(length(max = 16))]
    clock_ids: Vec<Clock>,
    /// The containers to affect in each selected pod. The default is the pod's first container.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 63)))]
    pub container_names: Vec<String>,
}

/// Each value is the clock's number in Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
pub enum Clock {
    #[serde(rename = "CLOCK_REALTIME")]
    Realtime = 0,
    #[serde(rename = "CLOCK_MONOTONIC")]
    Monotonic = 1,
    #[serde(rename = "CLOCK_PROCESS_CPUTIME_ID")]
    ProcessCpuTime = 2,
    #[serde(rename = "CLOCK_THREAD_CPUTIME_ID")]
    ThreadCpuTime = 3,
    #[serde(rename = "CLOCK_MONOTONIC_RAW")]
    MonotonicRaw = 4,
    #[serde(rename = "CLOCK_REALTIME_COARSE")]
    RealtimeCoarse = 5,
    #[serde(rename = "CLOCK_MONOTONIC_COARSE")]
    MonotonicCoarse = 6,
    #[serde(rename = "CLOCK_BOOTTIME")]
    Boottime = 7,
    #[serde(rename = "CLOCK_REALTIME_ALARM")]
    RealtimeAlarm = 8,
    #[serde(rename = "CLOCK_BOOTTIME_ALARM")]
    BoottimeAlarm = 9,
}

impl TimeChaos {
    /// Returns each clock that moves.
    pub fn clocks(&self) -> BTreeSet<Clock> {
        let mut clocks: BTreeSet<Clock> = self.clock_ids.iter().copied().collect();
        if clocks.is_empty() || clocks.contains(&Clock::Realtime) {
            clocks.extend([Clock::Realtime, Clock::RealtimeCoarse]);
        }
        clocks
    }
}

impl KindSpec for TimeChaos {
    const KIND: &str = "TimeChaos";
    const TEMPLATE_FIELD: &str = "timeChaos";
    const PARAMETERS: &[&str] = &["clockIds", "timeOffset"];

    fn warnings(&self) -> Vec<String> {
        use Clock::{Boottime, BoottimeAlarm, Monotonic, MonotonicCoarse, MonotonicRaw};

        let is_monotonic = |clock: &Clock| {
            [
                Monotonic,
                MonotonicRaw,
                MonotonicCoarse,
                Boottime,
                BoottimeAlarm,
            ]
            .contains(clock)
        };
        let warning = if self.time_offset.0.is_zero() {
            Some("spec.timeOffset is 0, so no clock moves")
        } else {
            (self.clock_ids.iter().any(is_monotonic)).then_some(MONOTONIC_WARNING)
        };
        warning.map(String::from).into_iter().collect()
    }

    fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }
}
