//! The container's threads, while they are traced.
//!
//! A thread runs unless a freeze, a delay or a hold keeps it stopped. If the tracer dies, the kernel
//! lets every thread go on, so no thread is ever left in a state that it could not go on from.
//!
//! `table` has the state. `membership` adds and removes threads, `stops` answers their events,
//! `steering` stops and resumes them, and `borrowing` makes one run a system call.

mod borrowing;
mod membership;
mod pump;
mod steering;
mod stops;
mod table;
mod watchdog;

pub use self::borrowing::Borrowing;
pub use self::table::{Change, Tracees};
