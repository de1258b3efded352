//! The traits through which the ledger injects faults, on a real node or a simulated one.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use faultline_proto::definition::Effect;
use faultline_proto::{AddressSet, Counts};

/// Nanoseconds on the node's boot clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BootTime(pub u64);

impl BootTime {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

pub type AddressSets = HashMap<u64, AddressSet>;

/// Why a fault is not in force. Each message ends up in an experiment's status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this daemon does not know this kind of fault; upgrade it")]
    UnknownEffect,
    #[error("the controller sent an invalid {0}")]
    Malformed(&'static str),
    #[error("{0}")]
    TargetGone(&'static str),
    #[error("the pod has no process on this node")]
    PodNotRunning,
    #[error("the container is not running")]
    ContainerStopped,
    #[error("the pod's sandbox was replaced or stopped")]
    SandboxGone,
    #[error("the pod shares the node's network, which is never touched")]
    HostNetwork,
    #[error("{0}")]
    Unsupported(String),
    #[error("cannot {action}: {source}")]
    Kernel {
        action: &'static str,
        source: io::Error,
    },
}

/// A fault as the controller wants it to be.
pub struct DesiredFault<'a> {
    pub id: &'a str,

    pub pod_uid: &'a str,
    pub effect: &'a Effect,
    pub sets: &'a AddressSets,
    /// When the kernel must end the fault by itself.
    pub until: BootTime,
}

/// A fault in force. It is a resource of this process: the fault ends when the value is dropped or
/// the process dies.
pub trait ActiveFault: Send {
    /// Checks that the fault is still in force, and changes it to `desired` without a gap.
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error>;

    /// Returns the counts as of the last `converge`.
    fn counts(&self) -> Counts;

    /// Says how the fault falls short of what is desired, with a line for each way. It is empty if
    /// there is nothing to say.
    fn caveat(&self) -> String {
        String::new()
    }

    /// Stops the fault from affecting anything new, and waits up to `wait` for what it has in
    /// flight. Returns whether `recover` would now be quick. It may be called again until then.
    fn drain(&mut self, _wait: Duration) -> bool {
        true
    }

    /// Ends the fault gracefully, and returns its final counts.
    fn recover(self: Box<Self>) -> Counts;
}

/// A node on which faults can be injected.
pub trait Injector: Sync {
    /// How many pods are worked on at once.
    const WORKERS: usize = 1;

    /// Reads the node's clock. A node whose work takes no time need not have one.
    fn now(&self) -> Option<BootTime> {
        None
    }

    /// Starts the batch of injections for one request.
    fn round(&self) -> impl Batch;
}

/// The injections of one request, which share one scan of the node's processes.
pub trait Batch: Sync {
    /// Injects the fault. A one-shot fault runs at once and returns `None`. A failed injection
    /// leaves nothing behind.
    fn inject(&self, desired: &DesiredFault) -> Result<Option<Box<dyn ActiveFault>>, Error>;

    /// Injects as `inject` does, within the tenant's share of the node's resources.
    fn inject_for(
        &self,
        _tenant: &str,
        desired: &DesiredFault,
    ) -> Result<Option<Box<dyn ActiveFault>>, Error> {
        self.inject(desired)
    }
}
