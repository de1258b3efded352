//! Faultline's node agent. This library is internal: it exists for the `chaos-daemon` binary and
//! the fuzz targets, and is not a stable interface.
//!
//! The daemon keeps in force the faults that the controller lists, and knows nothing of custom
//! resources. `service` receives the list, the ledger works out what changed, `faults` applies the
//! changes, and `kernel` makes the system calls. Faults that use up resources, parse traffic or
//! trace programs run in a `worker` process.

mod clock;
mod faults;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod kernel;
mod metrics;
mod service;
mod tls;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use faultline_ledger::Ledger;
use faultline_proto::{DAEMON_HTTP_PORT, DAEMON_PORT};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use parking_lot::Mutex;

#[derive(Parser)]
#[command(version, about)]
struct Options {
    /// The name of this node
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// A folder with ca.crt, tls.crt and tls.key
    #[arg(long, default_value = "/etc/faultline/tls")]
    tls_dir: PathBuf,
    /// Let a fill take space on a file system that the node uses
    #[arg(long)]
    allow_node_disk_fill: bool,
    #[command(flatten)]
    logging: faultline_telemetry::Logging,
    #[command(flatten)]
    network: faults::network::Options,
}

/// Runs the daemon, or a worker if the first argument is `worker`. The daemon starts workers by
/// executing its own binary, so this must be all that the binary's `main` does.
///
/// # Errors
/// Fails if the daemon cannot start, or if its server stops.
pub fn run() -> anyhow::Result<()> {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == worker::COMMAND)
    {
        return worker::main();
    }
    let options = Options::parse();
    options.logging.start();

    // Every fault holds several descriptors, so the limit on open files is raised.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    // Before Linux 5.11, eBPF maps count as locked memory. Later kernels do not need this to work.
    _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);

    // This comes before listening, so that a daemon that answers has already cleaned up.
    let host = faults::Host::prepare(&options.network, options.allow_node_disk_fill);
    let kernel = host.network.kernel;
    let ledger = Arc::new(Mutex::new(Ledger::new(host, fastrand::u64(1..))));
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let scraped = ledger.clone();
            faultline_telemetry::serve(DAEMON_HTTP_PORT, move || {
                metrics::registry(&scraped.lock().totals(), kernel)
            })?;
            service::serve(
                options.node,
                faultline_telemetry::listen(DAEMON_PORT)?,
                &options.tls_dir,
                ledger,
            )
            .await
        })
}
