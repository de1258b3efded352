//! Tracks whether a connection is in use, so that a recovery closes it between two exchanges.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A client that was served less long ago may have its next request on the way.
const IDLE_TIME: Duration = Duration::from_millis(200);
/// In an unknown protocol, only a longer silence suggests that the server has finished.
const OPAQUE_IDLE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client = 0,
    Server = 1,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Server];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

pub struct Activity {
    /// The messages and writes that have begun and not ended.
    unfinished: AtomicUsize,
    last_heard: Mutex<(Side, Instant)>,
    is_opaque: AtomicBool,
}

/// Keeps its connection in use until it is dropped.
pub struct Unfinished(Arc<Activity>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.unfinished.fetch_sub(1, Relaxed);
    }
}

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            unfinished: 0.into(),
            last_heard: (Side::Server, Instant::now()).into(),
            is_opaque: false.into(),
        })
    }

    pub fn begin(self: &Arc<Self>) -> Unfinished {
        self.unfinished.fetch_add(1, Relaxed);
        Unfinished(self.clone())
    }

    pub fn heard_from(&self, side: Side) {
        *self.last_heard.lock() = (side, Instant::now());
    }

    /// Records that the proxy no longer knows where messages end.
    pub fn set_opaque(&self) {
        self.is_opaque.store(true, Relaxed);
    }

    fn is_idle(&self) -> bool {
        let (side, at) = *self.last_heard.lock();
        let is_quiet = if self.is_opaque.load(Relaxed) {
            side == Side::Server && at.elapsed() >= OPAQUE_IDLE_TIME
        } else {
            at.elapsed() >= IDLE_TIME
        };
        is_quiet && self.unfinished.load(Relaxed) == 0
    }

    /// Waits until the connection can be closed. It fails, so as to reset the connection, if a
    /// plain close could be taken for the end of a message.
    pub async fn idle(&self) -> anyhow::Result<()> {
        while !self.is_idle() {
            sleep(Duration::from_millis(20)).await;
        }
        anyhow::ensure!(!self.is_opaque.load(Relaxed), "the fault has ended");
        Ok(())
    }
}
