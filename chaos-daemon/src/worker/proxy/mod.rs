//! What the DNS and HTTP workers share: listening, redirecting traffic, and shutting down.
//!
//! At a normal recovery the rules stop matching, and connections get a moment to finish. At any
//! other end the connections are reset, so that no client waits on a proxy that has gone.

mod destinations;
mod listen;
pub mod memory;
mod rule;
mod state;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use faultline_ledger::BootTime;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::SockProtocol;
use tokio::sync::watch;

pub use self::destinations::Destinations;
use self::listen::listen;
pub use self::rule::ProxyRule;
pub use self::state::{ProxyContext, ProxyState};
use super::control::{ControlSocket, WorkerRequest};
use super::redirect::{Redirect, Slot};
use crate::clock;
use crate::kernel::conntrack;
use crate::kernel::netlink::Socket;
use crate::kernel::nft::{self, Table, Transaction};

const DRAIN_TIMEOUT: Duration = Duration::from_millis(1500);
const REQUIRED_KERNEL_OPTIONS: &str = "CONFIG_NFT_REDIR, CONFIG_NFT_NAT and CONFIG_NF_CT_NETLINK";

pub fn run<R: ProxyRule>(
    control: &mut ControlSocket,
    mut request: WorkerRequest,
) -> anyhow::Result<()> {
    setns(io::stdout(), CloneFlags::CLONE_NEWNET).context("cannot enter the pod's network")?;
    let definition = request
        .definition
        .take()
        .and_then(|definition| definition.effect);
    let rule = R::parse(&definition.context("there is no effect")?)?;
    let slot = Slot(request.slot.try_into()?);
    let port = rule.port();
    let mut netfilter = Socket::open(SockProtocol::NetlinkNetFilter)?;
    let destinations = Arc::new(Destinations::open(port)?);
    let state = Arc::new(ProxyState::new(slot));
    let (rules, latest) = watch::channel(Some(Arc::new(rule)));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let context = ProxyContext {
        state: state.clone(),
        rule: latest,
    };
    let listeners = runtime.block_on(listen(&context, &destinations))?;
    let redirect = Redirect {
        slot,
        port,
        listeners,
        inbound: R::INBOUND,
        owned: request.owns_table,
    };
    let ports: Vec<_> = redirect
        .listeners
        .iter()
        .map(|listener| (listener.protocol, listener.port))
        .collect();
    // Deleting stale flows also proves that the kernel can say where a flow was going.
    let table = conntrack::delete_redirected(&mut netfilter, port, &ports)
        .and_then(|()| {
            create(&mut netfilter, redirect.table(true))
                .or_else(|_| create(&mut netfilter, redirect.table(false)))
        })
        .with_context(|| {
            format!("cannot redirect port {port}, which needs {REQUIRED_KERNEL_OPTIONS}")
        })?;

    memory::set_baseline();
    let mut live_until = 0;
    let mut apply = |request: &WorkerRequest| {
        anyhow::ensure!(
            nft::table_stats(&mut netfilter, &table)?.rules > 0,
            "something in the pod removed the fault's rules"
        );
        if let Some(limits) = request.memory_limits {
            memory::set_limits(limits);
        }
        let until = if request.is_last { 0 } else { request.until };
        if std::mem::replace(&mut live_until, until) != until {
            set_live_timeout(&mut netfilter, &table, until)?;
        }
        if let Some(effect) = request.effect() {
            rules.send_replace(Some(Arc::new(R::parse(effect)?)));
        }
        Ok(())
    };
    let result = loop {
        if let Err(error) = apply(&request) {
            break Err(error);
        }
        // The last request is answered only after the connections have drained.
        if request.is_last {
            break Ok(());
        }
        if let Err(error) = control.reply(&state.report()) {
            break Err(error.into());
        }
        let Some(next) = control.next(None) else {
            break Ok(());
        };
        request = next;
    };

    if request.is_last {
        rules.send_replace(None);
        let start = Instant::now();
        while state.is_busy() && start.elapsed() < DRAIN_TIMEOUT {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    // Dropping the tasks resets their connections. The resets must leave while their flows are
    // still translated, so the table and the flows are deleted afterwards.
    runtime.shutdown_timeout(DRAIN_TIMEOUT);
    _ = set_live_timeout(&mut netfilter, &table, 0);
    _ = conntrack::delete_redirected(&mut netfilter, port, &ports);
    _ = nft::delete(&mut netfilter, table.family, &table.name);
    result?;
    if request.is_last {
        control.reply(&state.report())?;
    }
    Ok(())
}

fn create(netfilter: &mut Socket, table: Table) -> io::Result<Table> {
    nft::create(netfilter, &table).map(|()| table)
}

fn set_live_timeout(netfilter: &mut Socket, table: &Table, until: u64) -> io::Result<()> {
    let mut transaction = Transaction::default();
    transaction.set_live_timeout(table, BootTime(until).since(clock::now()));
    transaction.commit(netfilter)
}
