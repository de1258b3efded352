//! The worker that traces one container with ptrace, for every freeze, clock skew and IO fault on it.
//!
//! It is attached only while it has a rule. `tracees` stops and resumes the threads, `operation`
//! alters their file operations, and `time` patches their clocks. `worker` ties those together.

mod arch;
mod doorbell;
mod io;
mod operation;
mod rules;
mod time;
mod tracees;
mod waits;
mod worker;

pub use self::time::has_clock_stub;
pub use self::worker::{LINGER, run};
