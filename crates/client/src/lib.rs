//! The calls to the API server that the operator and the command line both make.
//! This crate is internal to Faultline: any release may change its items.

#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    reason = "these lints are for the documentation and callers of a published library"
)]

mod decode;
pub mod listing;
pub mod pod_actions;
mod pod_failure;
mod pod_request;
mod request;
mod splitter;
pub mod trim;
mod used_fields;

pub use self::decode::Unreadable;
pub use self::request::{Error, request};
