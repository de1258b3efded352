//! What the DNS and HTTP workers share: listening, redirecting traffic, and shutting down.
//!
//! At a recovery, and at the deadline if the daemon is well, the rules stop matching and open
//! exchanges finish with no fault. At any other end the connections are reset, so that no client
//! waits on a proxy that has gone.

pub mod activity;
mod connection;
mod datagrams;
mod executor;
mod existing;
mod handshake;
pub mod memory;
pub mod pipe;
mod rule;
mod rules;
mod running;
pub mod session;
mod socket_options;
mod state;
mod upstream;

use std::io;
use std::time::{Duration, Instant};

use anyhow::Context;
use faultline_ledger::BootTime;
use nix::sched::{CloneFlags, setns};

pub use self::connection::Server;
pub use self::datagrams::Datagrams;
pub use self::rule::ProxyRule;
use self::running::Proxy;
pub use self::state::{Delay, ProxyContext, ProxyState};
use super::control::{ControlSocket, WorkerReport, WorkerRequest};
use crate::clock;

/// How long a recovery waits for open exchanges. Those that are left then finish in the background.
const RECOVERY_WAIT: Duration = Duration::from_millis(1500);
/// A daemon that has not asked for a drain this long after the deadline counts as hung.
const DAEMON_WAIT: Duration = Duration::from_millis(450);

pub fn run<R: ProxyRule>(
    control: &mut ControlSocket,
    mut request: WorkerRequest,
) -> anyhow::Result<()> {
    setns(io::stdout(), CloneFlags::CLONE_NEWNET).context("cannot enter the pod's network")?;
    let mut proxy = Proxy::<R>::start(&request)?;
    request.definition = None;
    request.capture = None;
    let (last, wait) = loop {
        control.reply(&proxy.apply(&request)?)?;
        let deadline = BootTime(request.until);
        match control.next(None) {
            Some(next) if next.is_last => break (Some(next), deadline.since(clock::now())),
            Some(next) => request = next,
            None => {
                proxy.end_fault();
                control.extend(DAEMON_WAIT)?;
                break (control.next(None), Duration::ZERO);
            }
        }
    };
    if !last.is_some_and(|last| last.is_last) {
        return Ok(());
    }

    proxy.end_fault();
    // Past the deadline, the daemon is waiting for this answer while it holds up other work.
    let reply_at = Instant::now() + wait.min(RECOVERY_WAIT);
    let mut has_replied = false;
    while proxy.state.is_busy() && !control.has_ended(Duration::from_millis(5)) {
        if !has_replied && Instant::now() >= reply_at {
            has_replied = true;
            control.reply(&WorkerReport {
                is_draining: true,
                ..proxy.state.report()
            })?;
        }
    }
    let state = proxy.state.clone();
    drop(proxy);
    Ok(control.reply(&state.report())?)
}
