//! The flags for network faults, and the settings that follow from them and from the kernel.

use super::backend::BackendPreference;
use super::capability::Kernel;
use super::features::{Feature, Features};
use super::relay;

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
    /// Kernel features to do without, as on an older kernel
    #[arg(long, value_enum, value_delimiter = ',')]
    without: Vec<Feature>,
}

#[derive(Clone)]
pub struct Settings {
    pub kernel: Kernel,
    pub relay_budget: relay::Budget,
    pub bytes_per_fault: usize,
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
            bytes_per_fault: bytes(options.relay_fault_mib),
        }
    }
}
