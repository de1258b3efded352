//! Freezes, fills, clock skews and IO faults, measured by a program in the container.

mod endings;
mod fill;
mod freeze;
mod io;
mod refusals;
mod soak;
mod time;
