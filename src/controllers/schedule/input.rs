//! What the decisions about a Schedule are made from.

use chrono_tz::Tz;
use faultline_api::Invalid;
use faultline_api::schedule::{ScheduleSpec, ScheduleStatus};
use faultline_api::values::Time;

/// A Schedule as it is stored.
#[derive(Clone, Copy)]
pub struct Schedule<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub generation: i64,
    pub created: Time,
    pub paused: bool,
    /// How its annotation aborts it, if it does. Its runs see that annotation themselves.
    pub abort: Option<&'a str>,
    /// Why nothing may start anywhere in the cluster, if that is so.
    pub halt: Option<&'a str>,
    pub spec: Result<&'a ScheduleSpec, &'a Invalid>,
    pub stored: &'a ScheduleStatus,
    pub default_zone: Tz,
}
