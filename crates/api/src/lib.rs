//! The custom resources: their schemas, and their specs as parsed values.
//! This crate is internal to Faultline: any release may change its items.
//!
//! It does no I/O and reads no clock.
//!
//! Most rules are stated twice, on the same type: in CEL, so that `kubectl apply` refuses a bad
//! spec, and in Rust, for what CEL cannot see and for objects stored under other rules.

#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    reason = "these lints are for the documentation and callers of a published library"
)]

#[cfg(test)]
mod agreement;
pub mod catalog;
pub mod check;
pub mod crd;
pub mod cron_schedule;
pub mod dns_chaos;
pub mod experiment;
mod experiment_crd;
pub mod expression;
pub mod graph;
pub mod http_chaos;
mod immutability;
pub mod installation;
mod invalid;
pub mod io_chaos;
pub mod json_scanner;
pub mod kinds;
pub mod lapse;
mod names;
pub mod network_chaos;
pub mod object;
mod pattern;
pub mod pod_chaos;
pub mod pod_counts;
#[cfg(test)]
mod property_testing;
#[cfg(test)]
mod released_objects;
pub mod run_history;
pub mod schedule;
pub mod schema;
pub mod schema_errors;
pub mod selector;
pub mod size;
pub mod status;
pub mod status_check;
pub mod status_parts;
mod step_spec;
pub mod stress_chaos;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod time_chaos;
pub mod validation;
pub mod values;
pub mod victim_notice;
pub mod workflow;

use self::invalid::ensure;
pub use self::invalid::{Invalid, parse};
pub use self::names::{
    ABORT, AUTHOR, CLEAN_FINALIZER, FINALIZER, GROUP, HALT, HALT_IS_ON, PAUSE, PAUSED_BY_SCHEDULE,
    SHIELD, UNTIL, VERSION, is_object_name, resource, truncate_name,
};
