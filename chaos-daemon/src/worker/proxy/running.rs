//! A proxy that is serving: its sockets, its tasks and its rules. Dropping it resets its
//! connections, and removes what it added to the pod.

use std::sync::Arc;

use anyhow::Context;
use faultline_ledger::BootTime;
use tokio::sync::watch;

use super::connection::{Network, accept_all};
use super::datagrams::Datagrams;
use super::executor::Executor;
use super::existing::ExistingConnections;
use super::handshake::Handshakes;
use super::memory;
use super::rule::ProxyRule;
use super::rules::Rules;
use super::state::{ProxyContext, ProxyState};
use super::upstream::Dialer;
use crate::kernel::nft::IpFamily;
use crate::kernel::raw::{TCP, UDP};
use crate::worker::Slot;
use crate::worker::control::{WorkerReport, WorkerRequest};
use crate::worker::redirect::{Listener, Redirect};

const CAPTURED: &str = "something in the pod, such as a mesh's DNS capture, gets the queries \
    first; the fault misses the names that it answers itself";
const CANNOT_MIRROR: &str = "the kernel lacks CONFIG_NFT_CT or CONFIG_NF_CONNTRACK_MARK, so a \
    server in the pod sees its own address as the client's";
const CANNOT_COUNT: &str = "connections opened before the fault escape it, and cannot be counted \
    or reset: the kernel lacks CONFIG_INET_TCP_DIAG";
const CANNOT_RESET: &str =
    "existing connections cannot be reset: the kernel lacks CONFIG_INET_DIAG_DESTROY";

pub struct Proxy<R> {
    pub state: Arc<ProxyState>,
    rule: watch::Sender<Option<Arc<R>>>,
    network: Arc<Network>,
    existing: Option<ExistingConnections>,
    executor: Option<Executor>,
}

#[derive(Default)]
struct Sockets {
    listeners: Vec<Listener>,
    tcp: Vec<Arc<Handshakes>>,
    udp: Vec<Datagrams>,
}

fn listen<R: ProxyRule>(slot: Slot, server_port: u16) -> std::io::Result<Sockets> {
    let mut sockets = Sockets::default();
    for family in IpFamily::BOTH {
        let handshakes = match Handshakes::listen(family) {
            // The pod has no IPv6.
            Err(_) if family == IpFamily::V6 => continue,
            result => result?,
        };
        let listener = |protocol, port| Listener {
            family,
            protocol,
            port,
        };
        sockets.listeners.push(listener(TCP, handshakes.port()?));
        sockets.tcp.push(handshakes);
        if R::HAS_UDP {
            let datagrams = Datagrams::listen(family, slot, server_port)?;
            sockets.listeners.push(listener(UDP, datagrams.port()?));
            sockets.udp.push(datagrams);
        }
    }
    Ok(sockets)
}

impl<R: ProxyRule> Proxy<R> {
    pub fn start(request: &WorkerRequest) -> anyhow::Result<Self> {
        let rule = R::parse(request.effect().context("there is no effect")?)?;
        let slot = Slot(request.slot.try_into()?);
        let port = rule.port();
        let executor = Executor::start()?;
        let runtime = &executor.handle;
        let sockets = runtime.block_on(async { listen::<R>(slot, port) });
        let sockets = sockets.context("cannot listen in the pod")?;
        let capture = request.capture.clone().unwrap_or_default();
        let mut rules = Rules::create(Redirect {
            slot,
            port,
            listeners: sockets.listeners,
            inbound: R::INBOUND,
            owned: request.owns_table,
            reads_conntrack: true,
            capture: capture.clone(),
        })?;
        let state = Arc::new(ProxyState::new());
        if R::INBOUND && !rules.can_mirror() {
            state.add_caveat(CANNOT_MIRROR);
        }
        let dialer = Dialer::new(slot, rules.can_mirror())?;
        rules.set_deadline(BootTime(request.until))?;
        let existing = R::COUNTS_EXISTING.then(|| ExistingConnections::find(port, &capture));
        let existing =
            existing.and_then(|found| found.inspect_err(|_| state.add_caveat(CANNOT_COUNT)).ok());

        let (rule, latest) = watch::channel(Some(Arc::new(rule)));
        let context = ProxyContext {
            state: state.clone(),
            rule: latest,
        };
        let network = Arc::new(Network {
            port,
            rules: rules.into(),
            dialer,
        });
        memory::set_baseline();
        for handshakes in sockets.tcp {
            runtime.spawn(accept_all(context.clone(), network.clone(), handshakes));
        }
        for datagrams in sockets.udp {
            runtime.spawn(R::serve_datagrams(context.clone(), datagrams));
        }
        Ok(Self {
            state,
            rule,
            network,
            existing,
            executor: Some(executor),
        })
    }

    pub fn apply(&mut self, request: &WorkerRequest) -> anyhow::Result<WorkerReport> {
        if let Some(limits) = request.memory_limits {
            memory::set_limits(limits);
        }
        if let Some(effect) = request.effect() {
            self.rule.send_replace(Some(Arc::new(R::parse(effect)?)));
        }
        let mut rules = self.network.rules.lock();
        if let Some(capture) = &request.capture {
            rules.set_capture(capture)?;
        }
        if rules.check()? {
            self.state.add_caveat(CAPTURED);
        }
        // A proxy that is full has stopped its rules.
        if rules.is_live() || self.state.has_room() {
            rules.set_deadline(BootTime(request.until))?;
        }
        drop(rules);

        let mut escaping = 0;
        if let Some(existing) = &mut self.existing {
            let resets = self
                .rule
                .borrow()
                .as_deref()
                .is_some_and(R::resets_existing);
            if resets && existing.reset().is_err() {
                self.state.add_caveat(CANNOT_RESET);
            }
            escaping = existing.count()?;
        }
        Ok(WorkerReport {
            escaping_connections: escaping.try_into()?,
            ..self.state.report()
        })
    }

    /// Lets new traffic go direct, ends all delays, and alters nothing more.
    pub fn end_fault(&self) {
        self.network.rules.lock().stop_matching();
        self.rule.send_replace(None);
    }
}

impl<R> Drop for Proxy<R> {
    fn drop(&mut self) {
        self.network.rules.lock().stop_matching();
        // Dropping the tasks resets their connections. The resets must leave while their flows are
        // still translated, so the table and the flows are deleted afterwards.
        if let Some(executor) = self.executor.take() {
            executor.stop();
        }
        self.network.rules.lock().remove();
    }
}
