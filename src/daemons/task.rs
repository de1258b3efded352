//! The task that keeps one node's daemon in sync. Each node has its own task, so that a slow node
//! delays no other.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use faultline_proto::{SyncReply, SyncRequest};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::dialer::Connection;
use super::registry::{Node, NodeRegistry, no_daemon_message};
use super::session::{Changed, Now, POLL_INTERVAL, RequestSize};
use crate::runtime::backoff::Backoff;
use crate::runtime::triggers::Change;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The limit on one call, which is long enough to inject a fault into every pod of a full node.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a task with nothing to send waits before it checks whether its node can be removed.
const IDLE_PERIOD: Duration = Duration::from_mins(1);
/// A node's first sync waits at most this long for its turn, and keeps the turn at most this long.
/// So nodes that do not answer hardly hold up the others.
const MAX_TURN_WAIT: Duration = Duration::from_secs(1);
const MAX_TURN: Duration = Duration::from_millis(50);

/// A daemon that runs and has not answered for this long is reported as a problem.
const REPORT_AFTER: Duration = Duration::from_secs(15);
const FIX: &str = "see the daemon's log, its certificate Secret, and that the \
     controller may reach its port 31767";

/// Syncs the node whenever it is woken or a poll is due. Returns once the node has been removed.
pub async fn run(registry: Arc<NodeRegistry>, node: Arc<Node>) {
    let mut task = Task {
        registry: &registry,
        node: &node,
        connection: None,
        idle_permit: None,
        backoff: Backoff::default(),
        failing_since: None,
    };
    let mut large_request = None;
    let mut is_first = true;
    loop {
        let size = if large_request.is_some() {
            RequestSize::Large
        } else {
            RequestSize::Small
        };
        let delay = if !registry.may_sync.load(Ordering::SeqCst) {
            IDLE_PERIOD
        } else if std::mem::take(&mut is_first) {
            in_turn(&registry, task.sync(size)).await
        } else {
            task.sync(size).await
        };
        drop(large_request.take());
        let has_unsent = node.session.lock().has_unsent_definitions();
        tokio::select! {
            biased;
            permit = registry.large_requests.acquire(), if has_unsent => {
                large_request = permit.ok();
            }
            () = node.wake.notified() => {}
            () = sleep(delay) => if registry.remove_if_unused(&node) {
                return;
            },
        }
    }
}

/// A new leader connects to every node. All at once, the connections would set its peak of memory.
async fn in_turn<T>(registry: &NodeRegistry, sync: impl Future<Output = T>) -> T {
    let turn = timeout(MAX_TURN_WAIT, registry.first_syncs.acquire()).await;
    let mut sync = pin!(sync);
    let quick = timeout(MAX_TURN, &mut sync).await;
    drop(turn);
    match quick {
        Ok(result) => result,
        Err(_) => sync.await,
    }
}

struct Task<'a> {
    registry: &'a NodeRegistry,
    node: &'a Node,
    connection: Option<(SocketAddr, Box<dyn Connection>)>,
    /// It allows the connection to stay open while there is nothing to send.
    idle_permit: Option<SemaphorePermit<'a>>,
    backoff: Backoff,
    failing_since: Option<Instant>,
}

impl Task<'_> {
    /// Syncs once, wakes the experiments concerned, and returns when the next request is due.
    async fn sync(&mut self, size: RequestSize) -> Duration {
        let Self { registry, node, .. } = *self;
        let address = registry.address(node);
        let result = match address {
            Some(address) => sync_once(registry, node, address, size, &mut self.connection)
                .await
                .map_err(|error| {
                    tracing::debug!(node = node.name, "{error:#}");
                    format!(
                        "the daemon on node {} does not answer: {}",
                        node.name,
                        error.root_cause()
                    )
                }),
            None => Err(no_daemon_message(&node.name)),
        };
        let mut session = node.session.lock();
        let result = result.and_then(|reply| session.replied(reply, Now::read()));
        self.report(result.as_ref().err().filter(|_| address.is_some()));
        let (changed, delay) = match result {
            Ok(changed) => {
                self.backoff.reset();
                (changed, session.next_request_in())
            }
            Err(error) => {
                self.connection = None;
                let delay = address.map(|_| self.backoff.next().min(POLL_INTERVAL));
                (session.failed(error), delay)
            }
        };
        drop(session);
        match changed {
            Changed::For(experiments) => {
                for uid in &experiments {
                    registry.triggers.wake(uid);
                }
            }
            Changed::ForAll => registry.triggers.announce(Change::Daemons),
        }
        self.idle_permit = None;
        if delay.is_none() && self.connection.is_some() {
            self.idle_permit = registry.idle_connections.try_acquire().ok();
            self.connection.take_if(|_| self.idle_permit.is_none());
        }
        delay.unwrap_or(IDLE_PERIOD)
    }

    fn report(&mut self, error: Option<&String>) {
        let earlier = self.failing_since.take();
        self.failing_since = error.map(|_| earlier.unwrap_or_else(Instant::now));
        if earlier.is_some_and(|since| since.elapsed() >= REPORT_AFTER) {
            let problem = error.map(|error| (error.clone(), FIX));
            self.registry.health.report(&self.node.name, problem);
        }
    }
}

/// Sends one request to the daemon, connecting first if there is no usable connection.
async fn sync_once(
    registry: &NodeRegistry,
    node: &Node,
    address: SocketAddr,
    size: RequestSize,
    connection: &mut Option<(SocketAddr, Box<dyn Connection>)>,
) -> anyhow::Result<SyncReply> {
    connection.take_if(|(connected, connection)| *connected != address || connection.is_outdated());
    let (_, daemon) = if let Some(connection) = connection {
        connection
    } else {
        let dialled = timeout(CONNECT_TIMEOUT, registry.settings.dialer.dial(address)).await;
        node.session.lock().reconnected();
        connection.insert((address, dialled.ok().context("connecting timed out")??))
    };
    // The time is read before the term is checked, so that no lease granted by this controller
    // starts later than the election of its successor.
    let now = Now::read();
    registry.term.check()?;
    let request = SyncRequest {
        node: node.name.clone(),
        ..node.session.lock().request(now, size)
    };
    timeout(CALL_TIMEOUT, daemon.sync(request))
        .await
        .ok()
        .context("the call timed out")?
}
