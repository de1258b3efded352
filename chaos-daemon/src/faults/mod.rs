//! One module per kind of fault, behind the interface that the ledger drives.

mod container_kill;
pub mod network;

use std::{collections::HashMap, io, sync::OnceLock};

use faultline_proto::{AddressSet, Counts, definition::Effect};

use crate::{clock::BootTime, kernel::processes::Processes};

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
    #[error("the pod's sandbox was replaced or stopped")]
    SandboxGone,
    #[error("the pod shares the node's network, which is never touched")]
    HostNetwork,
    #[error("{0}")]
    Unsupported(String),
    #[error("cannot {action}: {source}")]
    Kernel { action: &'static str, source: io::Error },
}

/// Names the step that a system call belonged to.
trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|source| Error::Kernel { action, source: source.into() })
    }
}

pub struct Order<'a> {
    pub pod_uid: &'a str,
    pub effect: &'a Effect,
    pub sets: &'a AddressSets,
    /// When the kernel must end the fault by itself.
    pub until: BootTime,
}

/// A fault in force. It is a resource of this process: dropping it, or dying, ends the fault.
pub trait Holding: Send {
    /// Checks that the fault still holds, and moves it to `order` without a gap.
    fn converge(&mut self, order: &Order) -> Result<(), Error>;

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
    fn round(&self) -> impl Round;
}

/// The injections of one request, which share one scan of the node's processes.
pub trait Round: Sync {
    /// A one-shot strikes and gives `None`. A failure leaves nothing behind.
    fn inject(&self, order: &Order) -> Result<Option<Box<dyn Holding>>, Error>;
}

pub trait Sum {
    fn plus(self, other: Self) -> Self;
}

impl Sum for Counts {
    fn plus(self, other: Self) -> Self {
        Self {
            matched_packets: self.matched_packets.saturating_add(other.matched_packets),
            overflowed_packets: self.overflowed_packets.saturating_add(other.overflowed_packets),
        }
    }
}

/// The real node.
pub struct Host {
    network: network::Settings,
}

impl Host {
    /// Probes the kernel, and sweeps up after an earlier daemon.
    pub fn prepare(options: &network::Options) -> Self {
        network::sweep(&Processes::scan());
        Self { network: network::Settings::probe(options) }
    }
}

impl Injector for Host {
    fn round(&self) -> impl Round {
        HostRound { host: self, processes: OnceLock::new() }
    }
}

struct HostRound<'a> {
    host: &'a Host,
    processes: OnceLock<Processes>,
}

impl Round for HostRound<'_> {
    fn inject(&self, order: &Order) -> Result<Option<Box<dyn Holding>>, Error> {
        let processes = self.processes.get_or_init(Processes::scan);
        match order.effect {
            Effect::ContainerKill(kill) => container_kill::strike(processes, order.pod_uid, kill).map(|()| None),
            Effect::Network(_) => Ok(Some(Box::new(network::inject(&self.host.network, processes, order)?))),
        }
    }
}
