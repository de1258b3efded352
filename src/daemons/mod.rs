//! Keeps each node's daemon in sync with the faults that the experiments want on that node.
//!
//! An experiment sets its `DesiredFaults` in the `session` of each node. The node's `task` sends
//! them to the daemon, records the replies, and wakes the experiments whose faults have changed.

pub mod certificates;
mod desired_faults;
pub mod dialer;
mod handle;
mod registry;
mod session;
mod task;

pub use self::desired_faults::{DesiredFaults, NodeFaults};
pub use self::handle::Daemons;
pub use self::registry::{Settings, no_daemon_message};
pub use self::session::{NodeFault, Observation, ObservedState};
