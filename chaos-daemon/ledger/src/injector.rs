//! What the ledger asks of a node.

use std::{collections::HashMap, io, time::Duration};

use faultline_proto::{AddressSet, Counts, definition::Effect};

/// Nanoseconds on the node's boot clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BootTime(pub u64);

impl BootTime {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

pub type AddressSets = HashMap<u64, AddressSet>;

/// Each message ends up in an experiment's status.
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

pub struct DesiredFault<'a> {
    pub id: &'a str,
    pub pod_uid: &'a str,
    pub effect: &'a Effect,
    pub sets: &'a AddressSets,
    /// When the kernel must end the fault by itself.
    pub until: BootTime,
}

/// A fault in force. It is a resource of this process: dropping it, or dying, ends the fault.
pub trait ActiveFault: Send {
    /// Checks that the fault still holds, and moves it to `order` without a gap.
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error>;

    /// As of the last `converge`.
    fn counts(&self) -> Counts;

    /// How the fault falls short of its order, if it does.
    fn caveat(&self) -> String {
        String::new()
    }

    /// Ends the fault gently, and gives its final counts.
    fn recover(self: Box<Self>) -> Counts;
}

pub trait Injector: Sync {
    /// How many pods are worked on at once.
    const WORKERS: usize = 1;

    fn round(&self) -> impl Batch;
}

/// The injections of one request, which share one scan of the node's processes.
pub trait Batch: Sync {
    /// A one-shot strikes and gives `None`. A failure leaves nothing behind.
    fn inject(&self, desired: &DesiredFault) -> Result<Option<Box<dyn ActiveFault>>, Error>;
}
