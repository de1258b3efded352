//! The state that a proxy's tasks share, and the marked sockets on which they reach real servers.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use super::memory;
use crate::kernel::links::unspecified_address;
use crate::worker::control::WorkerReport;
use crate::worker::redirect::Slot;

/// How many connections and queries are served at once. Any more wait for a permit.
const MAX_IN_FLIGHT: usize = 4096;
/// This is below `MAX_IN_FLIGHT`, so that delayed messages leave permits for unmatched traffic.
static DELAY_PERMITS: Semaphore = Semaphore::const_new(3072);
const TOO_MANY_DELAYED: &str =
    "more than 3,072 messages were being delayed at once, so some were dropped";

pub struct ProxyState {
    mark: u32,
    permits: Arc<Semaphore>,
    matched: AtomicU64,
    caveats: Mutex<BTreeSet<&'static str>>,
}

impl ProxyState {
    pub fn new(slot: Slot) -> Self {
        Self {
            mark: u32::from_ne_bytes(slot.mark()),
            permits: Semaphore::new(MAX_IN_FLIGHT).into(),
            matched: 0.into(),
            caveats: Mutex::default(),
        }
    }

    pub fn report(&self) -> WorkerReport {
        let caveats: Vec<&str> = self
            .caveats
            .lock()
            .iter()
            .copied()
            .chain(memory::caveat())
            .collect();
        WorkerReport {
            matched: self.matched.load(Ordering::Relaxed),
            caveat: caveats.join("\n"),
            memory: Some(memory::used()),
            ..WorkerReport::default()
        }
    }

    pub fn count_match(&self) {
        self.matched.fetch_add(1, Ordering::Relaxed);
    }

    pub fn add_caveat(&self, caveat: &'static str) {
        self.caveats.lock().insert(caveat);
    }

    /// Each connection or query holds a permit. A recovery waits briefly for all to be dropped.
    pub async fn acquire_permit(&self) -> Option<(OwnedSemaphorePermit, memory::Connection)> {
        let permit = self.permits.clone().acquire_owned().await.ok()?;
        Some((permit, memory::Connection::open()))
    }

    pub fn is_busy(&self) -> bool {
        self.permits.available_permits() < MAX_IN_FLIGHT
    }

    pub async fn connect(&self, server: SocketAddr) -> io::Result<TcpStream> {
        let socket = if server.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        setsockopt(&socket, sockopt::Mark, &self.mark)?;
        socket.set_nodelay(true)?;
        socket.connect(server).await
    }

    pub async fn connect_udp(&self, server: SocketAddr) -> io::Result<UdpSocket> {
        let socket = UdpSocket::bind((unspecified_address(server.ip()), 0)).await?;
        setsockopt(&socket, sockopt::Mark, &self.mark)?;
        socket.connect(server).await.map(|()| socket)
    }
}

/// What every task of a proxy needs: the shared state and the current rule.
pub struct ProxyContext<R> {
    pub state: Arc<ProxyState>,
    /// The rule becomes `None` once the fault is being recovered.
    pub rule: watch::Receiver<Option<Arc<R>>>,
}

impl<R> Clone for ProxyContext<R> {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            rule: self.rule.clone(),
        }
    }
}

impl<R> ProxyContext<R> {
    pub fn rule(&self) -> Option<Arc<R>> {
        self.rule.borrow().clone()
    }

    pub async fn recovering(&self) {
        _ = self.rule.clone().wait_for(Option::is_none).await;
    }

    /// Sleeps for `nanos`, or until the fault is recovered. Fails if too many messages are delayed.
    pub async fn delay(&self, nanos: u64) -> anyhow::Result<()> {
        if nanos > 0 {
            let _permit = DELAY_PERMITS
                .try_acquire()
                .inspect_err(|_| self.state.add_caveat(TOO_MANY_DELAYED))?;
            _ = timeout(Duration::from_nanos(nanos), self.recovering()).await;
        }
        Ok(())
    }
}
