//! The task that keeps one node's daemon in sync. Each node has its own task, so that a slow node
//! delays no other.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use faultline_proto::{SyncReply, SyncRequest};
use tokio::time::timeout;

use super::dialer::Connection;
use super::registry::{Node, NodeRegistry, no_daemon_message};
use super::session::{Changed, Now, POLL_INTERVAL};
use crate::runtime::backoff::Backoff;
use crate::runtime::triggers::Change;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The limit on one call, which is long enough to inject a fault into every pod of a full node.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a task with nothing to send waits before it checks whether its node can be removed.
const IDLE_PERIOD: Duration = Duration::from_mins(1);

/// Syncs the node whenever it is woken or a poll is due. Returns once the node has been removed.
pub async fn run(registry: Arc<NodeRegistry>, node: Arc<Node>) {
    let mut connection = None;
    let mut backoff = Backoff::default();
    loop {
        let address = registry.address(&node);
        let mut delay = IDLE_PERIOD;
        if registry.may_sync.load(Ordering::SeqCst) {
            let result = match address {
                Some(address) => sync_once(&registry, &node, address, &mut connection)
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
            let changed = match result.and_then(|reply| session.replied(reply, Now::read())) {
                Ok(changed) => {
                    backoff.reset();
                    delay = session.next_request_in().unwrap_or(IDLE_PERIOD);
                    changed
                }
                Err(error) => {
                    connection = None;
                    delay = if address.is_some() {
                        backoff.next().min(POLL_INTERVAL)
                    } else {
                        IDLE_PERIOD
                    };
                    session.failed(error)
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
        }
        if timeout(delay, node.wake.notified()).await.is_err() && registry.remove_if_unused(&node) {
            return;
        }
    }
}

/// Sends one request to the daemon, connecting first if there is no usable connection.
async fn sync_once(
    registry: &NodeRegistry,
    node: &Node,
    address: SocketAddr,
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
        ..node.session.lock().request(now)
    };
    timeout(CALL_TIMEOUT, daemon.sync(request))
        .await
        .ok()
        .context("the call timed out")?
}
