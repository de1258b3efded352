//! One module per kind of fault, behind the interface that the ledger drives.

mod container_kill;
mod interception;
pub mod network;
mod stress;

use std::{io, sync::OnceLock};

use faultline_ledger::{AddressSets, Error, Holding, Injector, Order, Round};
use faultline_proto::definition::Effect;

use crate::kernel::processes::Processes;

/// Names the step that a system call belonged to.
trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|source| Error::Kernel {
            action,
            source: source.into(),
        })
    }
}

/// The real node.
pub struct Host {
    pub network: network::Settings,
}

impl Host {
    /// Probes the kernel, and sweeps up after an earlier daemon.
    pub fn prepare(options: &network::Options) -> Self {
        network::sweep(&Processes::scan());
        Self {
            network: network::Settings::probe(options),
        }
    }
}

impl Injector for Host {
    // Injection mostly waits on the kernel, so this is well above the number of cores.
    const WORKERS: usize = 32;

    fn round(&self) -> impl Round {
        HostRound {
            host: self,
            processes: OnceLock::new(),
        }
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
            Effect::ContainerKill(kill) => {
                container_kill::strike(processes, order.pod_uid, kill).map(|()| None)
            }
            Effect::Stress(_) => Ok(Some(Box::new(stress::inject(processes, order)?))),
            Effect::Dns(_) | Effect::Http(_) => Ok(Some(Box::new(interception::inject(
                &self.host.network,
                processes,
                order,
            )?))),
            Effect::Network(_) => Ok(Some(Box::new(network::inject(
                &self.host.network,
                processes,
                order,
            )?))),
        }
    }
}
