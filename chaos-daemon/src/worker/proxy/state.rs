//! The state that a proxy's tasks share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, timeout_at};

use super::activity::Activity;
use super::memory;
use crate::worker::control::WorkerReport;

const MAX_CONNECTIONS: usize = 4096;
/// A proxy that was full takes connections again once it has room for this many.
const MIN_ROOM: usize = 256;
const TOO_MANY_CONNECTIONS: &str =
    "the proxy had 4,096 connections open, so some new ones went straight to the server";
/// This is below `MAX_CONNECTIONS`, so that delayed messages leave room for unmatched traffic.
const MAX_DELAYED: usize = 3072;
static DELAY_PERMITS: Semaphore = Semaphore::const_new(MAX_DELAYED);
const TOO_MANY_DELAYED: &str =
    "more than 3,072 messages were being delayed at once, so some were dropped";

pub struct ProxyState {
    permits: Arc<Semaphore>,
    matched: AtomicU64,
    caveats: Mutex<BTreeSet<&'static str>>,
}

/// One message that is being held up.
pub struct Delay {
    pub until: Instant,
    _permit: SemaphorePermit<'static>,
}

impl ProxyState {
    pub fn new() -> Self {
        Self {
            permits: Semaphore::new(MAX_CONNECTIONS).into(),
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

    /// Each connection holds a permit.
    pub fn try_acquire_permit(&self) -> Option<(OwnedSemaphorePermit, memory::Connection)> {
        let permit = self.permits.clone().try_acquire_owned();
        let permit = permit.inspect_err(|_| self.add_caveat(TOO_MANY_CONNECTIONS));
        Some((permit.ok()?, memory::Connection::open()))
    }

    pub fn has_room(&self) -> bool {
        self.permits.available_permits() >= MIN_ROOM
    }

    pub fn is_busy(&self) -> bool {
        self.permits.available_permits() < MAX_CONNECTIONS
            || DELAY_PERMITS.available_permits() < MAX_DELAYED
    }

    /// Fails if too many messages are delayed.
    pub fn begin_delay(&self, nanos: u64) -> anyhow::Result<Delay> {
        let permit = DELAY_PERMITS.try_acquire();
        Ok(Delay {
            until: Instant::now() + Duration::from_nanos(nanos),
            _permit: permit.inspect_err(|_| self.add_caveat(TOO_MANY_DELAYED))?,
        })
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

    /// Sleeps until the delay is over, or the fault is recovered.
    pub async fn wait_out(&self, delay: &Delay) {
        _ = timeout_at(delay.until, self.recovering()).await;
    }

    /// Runs `work` until it ends, or until the fault is recovered and the connection is idle.
    pub async fn until_drained(
        &self,
        activity: &Activity,
        work: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let drained = async {
            self.recovering().await;
            activity.idle().await
        };
        tokio::select! {
            biased;
            result = work => result,
            result = drained => result,
        }
    }
}
