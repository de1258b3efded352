//! Decides which pods an experiment hits, and what its spec means for each of them.
//! This crate is internal to Faultline: any release may change its items.
//!
//! It does no I/O and reads no clock. The operator acts on these decisions, and `faultline preview`
//! shows the same ones.

#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    reason = "these lints are for the documentation and callers of a published library"
)]

pub mod candidates;
pub mod cause;
pub mod cluster;
pub mod description;
pub mod dry_run;
pub mod effect;
pub mod evidence;
pub mod failed_containers;
pub mod faults;
pub mod hash;
pub mod history;
pub mod pod_failure;
pub mod safety;
pub mod selection;
pub mod shield;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
