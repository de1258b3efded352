//! The wall clock. Decisions never read it: a reconciler reads it once, and gives them the time.

use std::sync::OnceLock;

use faultline_api::values::Time;
use k8s_openapi::jiff::Timestamp;

static SOURCE: OnceLock<fn() -> Timestamp> = OnceLock::new();

/// Replaces the system clock for the rest of the process, so that the simulation can repeat a run.
/// Only the first call has an effect.
pub fn set_source(source: fn() -> Timestamp) {
    SOURCE.get_or_init(|| source);
}

/// The time at the clock's full precision.
pub fn timestamp() -> Timestamp {
    SOURCE.get().map_or_else(Timestamp::now, |source| source())
}

pub fn now() -> Time {
    Time::truncated(timestamp())
}
