//! Lets a leader that is stopping store its latest probes first. Steady results are stored only
//! now and then, and the next leader would take the time since for a gap.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

/// Probes go on during this wait, so it adds nothing to the gap.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// An object holds one of these while it has probes that may not be stored.
pub type Guard = watch::Receiver<()>;

pub struct Handover {
    all_stored: watch::Sender<()>,
    /// The source of guards. It is `None` once the handover has begun.
    guard: Mutex<Option<Guard>>,
}

impl Default for Handover {
    fn default() -> Self {
        let (all_stored, guard) = watch::channel(());
        Self {
            all_stored,
            guard: Some(guard).into(),
        }
    }
}

impl Handover {
    pub fn guard(&self) -> Option<Guard> {
        self.guard.lock().clone()
    }

    pub fn has_begun(&self) -> bool {
        self.guard.lock().is_none()
    }

    /// Begins the handover, calls `wake_all`, and waits until every guard is dropped.
    pub async fn run(&self, wake_all: impl FnOnce()) {
        self.guard.lock().take();
        if !self.all_stored.is_closed() {
            wake_all();
            _ = timeout(MAX_WAIT, self.all_stored.closed()).await;
        }
    }
}
