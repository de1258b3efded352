//! The flags for network faults, and the settings that follow from them and from the kernel.

use super::backend::BackendPreference;
use super::capability::Kernel;
use super::features::{Feature, Features};
use super::relay;
use crate::kernel::scheduler::Scheduler;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// What shapes packets: the kernel's netem, or a relay in this process
    #[arg(long, value_enum, default_value = "auto")]
    network_backend: BackendPreference,
    /// The most that the relay holds for one fault on one pod, in MiB
    #[arg(long, default_value_t = 64)]
    relay_fault_mib: u32,
    /// The most that the relay holds in all, in MiB
    #[arg(long, default_value_t = 256)]
    relay_total_mib: u32,
    /// The most of the node's CPU that the relay uses at real-time priority, in percent
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u8).range(..=50))]
    relay_real_time_percent: u8,
    /// Kernel features to do without, as on an older kernel
    #[arg(long, value_enum, value_delimiter = ',')]
    without: Vec<Feature>,
}

#[derive(Clone)]
pub struct Settings {
    pub kernel: Kernel,
    pub relay_budget: relay::Budget,
    pub relay_real_time: relay::RealTimeShare,
    bytes_per_fault: usize,
}

impl Settings {
    pub fn probe(options: &Options) -> Self {
        let features = Features::probe(&options.without);
        tracing::info!(?features, "probed the kernel");
        let bytes = |mib: u32| (mib as usize).saturating_mul(1 << 20);
        Self {
            kernel: Kernel {
                features,
                preference: options.network_backend,
            },
            relay_budget: relay::Budget::new(bytes(options.relay_total_mib)),
            relay_real_time: relay::RealTimeShare::new(
                options.relay_real_time_percent,
                Scheduler::probe(),
            ),
            bytes_per_fault: bytes(options.relay_fault_mib),
        }
    }

    /// Returns the settings with the share of the relay's budgets that one fault gets.
    pub fn for_fault(&self, tenant: &str) -> Self {
        Self {
            relay_budget: self.relay_budget.for_fault(tenant, self.bytes_per_fault),
            relay_real_time: self.relay_real_time.for_fault(tenant),
            ..*self
        }
    }
}
