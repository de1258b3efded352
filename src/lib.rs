//! Faultline's operator.
//! This crate is internal to Faultline: any release may change its items.
//!
//! Each module uses only those below it:
//!
//! - `manager` and `pre_delete` run the process, and `options` has their flags.
//! - `controllers` reconcile experiments, Schedules, Workflows and StatusChecks.
//! - `daemons` talks to the nodes, and `probes` runs checks.
//! - `runtime` has the reconcile loop, the cache and leader election.

#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    reason = "these lints are for the documentation and callers of a published library"
)]

mod controllers;
mod daemons;
mod manager;
mod options;
mod pre_delete;
mod probes;
mod runtime;

/// The parts that `tests/simulation` puts together in place of `manager`.
#[doc(hidden)]
pub mod parts {
    pub use crate::controllers::{Context, Settings, start};
    pub use crate::daemons::Settings as DaemonSettings;
    pub use crate::daemons::dialer::{Connection, Dialer};
    pub use crate::probes::{Network, Stream};
    pub use crate::runtime::health::Health;
    pub use crate::runtime::leader_election::LeaderElection;
    pub use crate::runtime::{clock, spawner};
}

/// The subcommands that the Helm chart runs.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Runs the operator. The chart does this
    #[command(hide = true)]
    Controller(options::Options),
    /// Stops the operator and recovers every fault. `helm uninstall` does this
    #[command(hide = true)]
    PreDelete(pre_delete::PreDeleteOptions),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Controller(options) => manager::run(options),
            Self::PreDelete(options) => pre_delete::run(options),
        }
    }
}
