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
//! `interfaces`, `peers` and `ruleset` work out the plan, and `fault` makes the kernel match it.

mod backend;
mod cleanup;
mod fault;
pub mod features;
mod interfaces;
mod mark_filter;
mod netem;
mod peers;
mod rejection;
mod relay;
mod ruleset;
mod settings;
mod shaper;
mod stage;

pub use self::cleanup::clean_up;
pub use self::fault::inject;
#[cfg(any(test, fuzzing))]
pub use self::relay::fuzzing as relay_fuzzing;
pub use self::settings::{Options, Settings};
