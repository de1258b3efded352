//! Freezes, fills, clock skews and IO faults, measured by a program in the container.

// On arm64 every IO fault stops every call.
#[cfg(target_arch = "x86_64")]
mod doorbell;
mod endings;
mod falsifying;
mod fill;
mod freeze;
mod io;
mod refusals;
mod soak;
mod time;
