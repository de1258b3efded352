//! Faultline's node agent. It holds the faults that the controller lists, and knows nothing of
//! custom resources.
//!
//! `service` receives the list, the ledger works out the difference, `faults` applies it, and
//! `kernel` speaks to Linux.

mod clock;
mod faults;
mod kernel;
mod service;
mod tls;

use std::{net::TcpListener, path::PathBuf};

use anyhow::Context;
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

#[derive(Parser)]
#[command(version, about)]
struct Options {
    /// The name of this node
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// The port for gRPC
    #[arg(long, default_value_t = 31767)]
    port: u16,
    /// A folder with ca.crt, tls.crt and tls.key
    #[arg(long, default_value = "/etc/faultline/tls")]
    tls_dir: PathBuf,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    log_level: tracing::Level,
    #[command(flatten)]
    network: faults::network::Options,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt().with_max_level(options.log_level).init();

    // A dead daemon holds no faults. One that lost a thread might hold them badly.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::abort();
    }));
    // Every fault holds several descriptors.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    // Before listening, so that a daemon that answers has already swept.
    let host = faults::Host::prepare(&options.network);
    let listener = TcpListener::bind(("::", options.port))
        .or_else(|_| TcpListener::bind(("0.0.0.0", options.port)))
        .with_context(|| format!("cannot listen on port {}", options.port))?;

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(service::serve(
        options.node,
        listener,
        &options.tls_dir,
        faultline_ledger::Ledger::new(host, fastrand::u64(1..)),
    ))
}
