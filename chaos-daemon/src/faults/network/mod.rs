//! Network faults, inside the pod's own network namespace.
//!
//! nftables picks the packets, for as long as a set element that times out is there. It drops
//! them itself, or sends them through a shaper: a link of ours that gives them back later.
//!
//! ```text
//!   eth0 hook ── stage 1 ── stage 2 ── … ── on its way
//!       ▲           │ matched
//!       └─ shaper ◄─┘          back with the stage's tag, so it resumes at stage 2
//! ```
//!
//! `lanes` and `ruleset` are the plan, as pure functions. This module makes the kernel match it.

mod backend;
mod cleanup;
mod fault;
pub mod features;
mod interfaces;
mod mark_filter;
mod netem;
mod peers;
mod relay;
mod ruleset;
mod settings;
mod shaper;
mod stage;

pub use self::{
    cleanup::clean_up,
    fault::inject,
    settings::{Options, Settings},
};
