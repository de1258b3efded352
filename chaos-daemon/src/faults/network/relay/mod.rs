//! Shaping without netem: a thread reads frames from a TAP, holds them, and writes them back.
//!
//! A frame read from a TAP is no longer charged to its socket, so TCP keeps its full window.

mod budget;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod model;
mod resender;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use faultline_proto::Impairment;
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::EventFd;
use nix::sys::prctl;
use parking_lot::Mutex;

pub use self::budget::Budget;
use self::model::Model;
pub use self::resender::Resender;
use crate::kernel::netns::Netns;
use crate::kernel::{sys, tap};

const VIRTIO_HEADER_BYTES: usize = 10;
/// The size of the largest GSO packet with all its headers.
const MAX_FRAME_BYTES: usize = (64 << 10) + 128;
/// The memory that a queued frame takes beyond its own bytes.
const FRAME_OVERHEAD_BYTES: usize = 64;
/// How many frames are read before the frames that are due are sent.
const READ_BATCH: usize = 32;

pub struct Relay {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    tap: File,
    /// With this, frames leave through it and are not written back.
    resender: Option<Resender>,
    model: Mutex<Model>,
    stopping: AtomicBool,
    wake: EventFd,
    overflowed: AtomicU64,
}

impl Relay {
    /// Starts a relay that passes frames straight through until it is configured.
    pub fn start(
        netns: &Netns,
        name: &CStr,
        resender: Option<Resender>,
        budget: Budget,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            tap: tap::open(netns, name)?,
            resender,
            model: Mutex::new(Model::new(fastrand::Rng::new())),
            stopping: AtomicBool::new(false),
            wake: EventFd::new()?,
            overflowed: AtomicU64::new(0),
        });
        let mut relay = RelayThread {
            shared: shared.clone(),
            budget,
            epoch: Instant::now(),
            queue: BTreeMap::new(),
            arrivals: 0,
        };
        let thread = thread::Builder::new().name("relay".into()).spawn(move || {
            if let Err(error) = relay.run() {
                tracing::warn!(%error, "a relay stopped");
            }
            relay.send_due(Duration::MAX);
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

struct RelayThread {
    shared: Arc<Shared>,
    budget: Budget,
    epoch: Instant,
    /// The frames, ordered by departure time and then by arrival.
    queue: BTreeMap<(Duration, u64), Box<[u8]>>,
    arrivals: u64,
}

impl RelayThread {
    fn run(&mut self) -> io::Result<()> {
        // The default timer slack lets every wake-up be 50 µs late.
        prctl::set_timerslack(1)?;
        let mut buffer = vec![0; MAX_FRAME_BYTES];
        loop {
            let drained = self.receive(&mut buffer)?;
            self.send_due(self.epoch.elapsed());
            if self.shared.stopping.load(Ordering::Relaxed) {
                return Ok(());
            }
            if drained {
                self.wait()?;
            }
        }
    }

    /// Returns whether the TAP is now empty.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        for _ in 0..READ_BATCH {
            let length = match (&self.shared.tap).read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
                // The kernel dropped one frame that it could not describe in a virtio header.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => continue,
                length => length?.min(buffer.len()),
            };
            let Some(packet) = buffer.get(VIRTIO_HEADER_BYTES..length) else {
                continue;
            };
            let departures = self
                .shared
                .model
                .lock()
                .schedule(self.epoch.elapsed(), packet);
            for departure in departures.into_iter().flatten() {
                // Its receiver would discard it. Sent again, a damaged address could leave the pod.
                if departure.flipped_bit.is_some() && self.shared.resender.is_some() {
                    continue;
                }
                if !self.budget.try_reserve(length + FRAME_OVERHEAD_BYTES) {
                    self.shared.overflowed.fetch_add(1, Ordering::Relaxed);
                    continue;
                }
                let mut frame = Box::<[u8]>::from(&buffer[..length]);
                if let Some(bit) = departure.flipped_bit {
                    frame[VIRTIO_HEADER_BYTES + bit / 8] ^= 1 << (bit % 8);
                }
                self.arrivals += 1;
                self.queue.insert((departure.at, self.arrivals), frame);
            }
        }
        Ok(false)
    }

    fn send_due(&mut self, now: Duration) {
        while let Some(first) = self
            .queue
            .first_entry()
            .filter(|first| first.key().0 <= now)
        {
            let frame = first.remove();
            let sent = match &self.shared.resender {
                Some(resender) => resender.send(&frame[VIRTIO_HEADER_BYTES..]),
                None => (&self.shared.tap).write(&frame),
            };
            if sent.is_err() {
                self.shared.overflowed.fetch_add(1, Ordering::Relaxed);
            }
            self.budget.release(frame.len() + FRAME_OVERHEAD_BYTES);
        }
    }

    fn wait(&self) -> io::Result<()> {
        // The timeout is capped so that any delay fits the system call's signed seconds.
        let timeout = self.queue.first_key_value().map(|((at, _), _)| {
            at.saturating_sub(self.epoch.elapsed())
                .min(Duration::from_hours(1))
        });
        let mut fds = [self.shared.tap.as_fd(), self.shared.wake.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match ppoll(&mut fds, timeout.map(Into::into), None) {
            // The link was deleted. Polling again would report the same error for ever.
            Ok(_)
                if fds[0]
                    .revents()
                    .is_some_and(|events| events.contains(PollFlags::POLLERR)) =>
            {
                Err(io::ErrorKind::NetworkDown.into())
            }
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
