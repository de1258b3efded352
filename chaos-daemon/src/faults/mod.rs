//! One module per kind of fault, behind the interface that the ledger drives.

mod cleanup;
mod container;
mod container_kill;
mod data_plane;
mod disk_share;
mod error;
mod fill;
mod interception;
pub mod network;
mod pod_network;
mod proxy_share;
mod stress;
mod traced;
mod usage;

use std::sync::OnceLock;

use faultline_ledger::{ActiveFault, Batch, BootTime, DesiredFault, Error, Injector};
use faultline_proto::definition::Effect;

use self::container::{Container, ContainerShare};
use self::disk_share::DiskShares;
use self::proxy_share::ProxyShares;
use self::traced::Tracers;
use self::usage::Usage;

use crate::clock;
use crate::kernel::processes::Processes;

/// The injector for a real node.
pub struct Host {
    pub network: network::Settings,
    disk: DiskShares,
    proxies: ProxyShares,
    tracers: Tracers,
    /// The faults that trace a container or fill a volume, by tenant.
    container_faults: Usage,
    allows_node_disk_fill: bool,
}

impl Host {
    /// Probes the kernel, and cleans up after an earlier daemon.
    pub fn prepare(options: &network::Options, allows_node_disk_fill: bool) -> Self {
        let tracers = Tracers::default();
        let processes = Processes::scan();
        cleanup::clean_up(&processes);
        cleanup::remove_clock_stubs(processes, tracers.clone());
        Self {
            network: network::Settings::probe(options),
            disk: DiskShares::default(),
            proxies: ProxyShares::default(),
            tracers,
            container_faults: Usage::default(),
            allows_node_disk_fill,
        }
    }
}

impl Injector for Host {
    // Injection mostly waits on the kernel, so this is well above the number of cores.
    const WORKERS: usize = 32;

    fn now(&self) -> Option<BootTime> {
        Some(clock::now())
    }

    fn round(&self) -> impl Batch {
        HostBatch {
            host: self,
            processes: OnceLock::new(),
        }
    }
}

struct HostBatch<'a> {
    host: &'a Host,
    processes: OnceLock<Processes>,
}

impl Batch for HostBatch<'_> {
    fn inject(&self, desired: &DesiredFault) -> Result<Option<Box<dyn ActiveFault>>, Error> {
        self.inject_for("", desired)
    }

    fn inject_for(
        &self,
        tenant: &str,
        desired: &DesiredFault,
    ) -> Result<Option<Box<dyn ActiveFault>>, Error> {
        let processes = self.processes.get_or_init(Processes::scan);
        let container = |id| Container::find(processes, desired.pod_uid, id);
        let share = || ContainerShare::take(&self.host.container_faults, tenant);
        match desired.effect {
            Effect::Freeze(_) | Effect::Time(_) | Effect::Io(_) => {
                Ok(Some(Box::new(traced::inject(
                    &self.host.tracers,
                    &container(traced::container_id(desired.effect)?)?,
                    share()?,
                    desired,
                )?)))
            }
            Effect::Fill(fill) => Ok(Some(Box::new(fill::inject(
                container(&fill.container_id)?,
                share()?,
                self.host.allows_node_disk_fill,
                fill,
                desired,
            )?))),
            Effect::ContainerKill(kill) => {
                container_kill::kill_container(processes, desired.pod_uid, kill).map(|()| None)
            }
            Effect::Stress(_) => Ok(Some(Box::new(stress::inject(
                &self.host.disk,
                tenant,
                processes,
                desired,
            )?))),
            Effect::Dns(_) | Effect::Http(_) => Ok(Some(Box::new(interception::inject(
                self.host.network.kernel,
                self.host.proxies.take(tenant)?,
                processes,
                desired,
            )?))),
            Effect::Network(_) => Ok(Some(Box::new(network::inject(
                &self.host.network,
                tenant,
                processes,
                desired,
            )?))),
        }
    }
}
