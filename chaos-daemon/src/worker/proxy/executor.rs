//! The one thread that serves a proxy's traffic.

use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(1500);

/// tokio's multi-threaded runtime would start the thread itself, but it costs system calls for each
/// new task even with one worker.
pub struct Executor {
    pub handle: Handle,
    stop: oneshot::Sender<()>,
    stopped: mpsc::Receiver<()>,
}

impl Executor {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, must_stop) = oneshot::channel();
        let (has_stopped, stopped) = mpsc::channel();
        thread::Builder::new().name("proxy".into()).spawn(move || {
            _ = runtime.block_on(must_stop);
            drop(runtime);
            has_stopped.send(())
        })?;
        Ok(Self {
            handle,
            stop,
            stopped,
        })
    }

    /// Drops every task.
    pub fn stop(self) {
        drop(self.stop);
        _ = self.stopped.recv_timeout(SHUTDOWN_TIMEOUT);
    }
}
