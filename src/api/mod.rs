//! The custom resources: their schemas, and their specs as parsed values.
//!
//! Most rules are stated twice, on the same type: in CEL, so that `kubectl apply` refuses a bad
//! spec, and in Rust, for what CEL cannot see and for objects stored under other rules.

pub mod catalog;
pub mod check;
pub mod crd;
pub mod dns_chaos;
pub mod experiment;
mod experiment_crd;
pub mod expression;
pub mod graph;
pub mod http_chaos;
pub mod installation;
mod invalid;
pub mod kinds;
mod names;
pub mod network_chaos;
pub mod object;
pub mod pod_chaos;
pub mod schedule;
pub mod schema;
pub mod schema_errors;
pub mod selector;
pub mod status;
pub mod status_check;
pub mod status_parts;
mod step_spec;
pub mod stress_chaos;
pub mod timetable;
pub mod validation;
pub mod values;
pub mod workflow;

pub use self::{
    invalid::{Invalid, ensure, parse},
    names::{
        CLEAN_FINALIZER, FINALIZER, GROUP, HALT, PAUSE, PAUSED_BY_SCHEDULE, VERSION, resource,
        shortened,
    },
};
