//! Network faults, inside the pod's own network namespace.
//!
//! nftables selects the packets, for as long as the elements of its live set have not timed out. It
//! drops the packets itself, or sends them through a shaper: a link that the daemon adds, which
//! gives them back later.
//!
//! ```text
//!   eth0 hook ── stage 1 ── stage 2 ── … ── on its way
//!       ▲           │ matched
//!       └─ shaper ◄─┘          back with the stage's tag, so it resumes at stage 2
//! ```
//!
//! `interfaces`, `peers`, `hooks` and `ruleset` work out the plan. `fault` sets up the shapers, and
//! `rules` writes the rules. Where nftables lacks a hook, `programs` runs those rules in eBPF.

mod ambient;
mod backend;
pub mod capability;
mod cleanup;
mod fault;
pub mod features;
mod hooks;
mod interfaces;
mod netem;
mod peers;
mod programs;
mod rejection;
mod relay;
mod rules;
mod ruleset;
mod settings;
mod shaper;
mod stage;

pub use self::cleanup::clean_up;
pub use self::fault::inject;
#[cfg(any(test, fuzzing))]
pub use self::relay::fuzzing as relay_fuzzing;
pub use self::relay::lateness::{LATE_PACKETS, SENT_PACKETS};
pub use self::settings::{Options, Settings};
