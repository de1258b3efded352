//! Shaping without netem: a thread reads frames from a TAP, holds them, and writes them back.
//!
//! A frame read from a TAP is no longer charged to its socket, so TCP keeps its full window.

mod budget;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod lateness;
mod model;
mod priority;
mod relay_thread;
mod resender;

use std::ffi::CStr;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};

use faultline_proto::Impairment;

pub use self::budget::Budget;
use self::lateness::Finding;
use self::model::Model;
pub use self::priority::RealTimeShare;
use self::relay_thread::{RelayThread, Shared};
pub use self::resender::Resender;
use crate::kernel::netns::Netns;
use crate::kernel::{sys, tap};

pub struct Relay {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    /// Starts a relay that passes frames straight through until it is configured.
    pub fn start(
        netns: &Netns,
        name: &CStr,
        resender: Option<Resender>,
        memory: Budget,
        real_time: RealTimeShare,
    ) -> io::Result<Self> {
        let model = Model::new(fastrand::Rng::new());
        let shared = Arc::new(Shared::new(tap::open(netns, name)?, resender, model)?);
        let mut relay = RelayThread::new(shared.clone(), memory, real_time);
        let thread = thread::Builder::new().name("relay".into()).spawn(move || {
            if let Err(error) = relay.run() {
                tracing::warn!(%error, "a relay stopped");
            }
        })?;
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    pub fn configure(&self, impairment: &Impairment) -> io::Result<()> {
        let needs_single_packets =
            self.shared.resender.is_some() || model::needs_single_packets(impairment);
        sys::set_tap_offloads(&self.shared.tap, !needs_single_packets)?;
        self.shared.model.lock().configure(impairment);
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.thread
            .as_ref()
            .is_some_and(|thread| !thread.is_finished())
    }

    pub fn overflowed(&self) -> u64 {
        self.shared.overflowed.load(Ordering::Relaxed)
    }

    pub fn lateness(&self) -> Option<Finding> {
        self.shared.lateness.lock().worst(self.shared.now())
    }

    /// Stops the thread, and returns once every queued frame has been written back.
    pub fn stop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        if let (Ok(_), Some(thread)) = (self.shared.wake.write(1), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.stop();
    }
}
