//! The loop of one relay: reads frames, queues them, and sends each when it is due.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::EventFd;
use nix::sys::prctl;
use parking_lot::Mutex;

use super::budget::Budget;
use super::lateness::{Arrival, Lateness};
use super::model::Model;
use super::priority::{Priority, RealTimeShare};
use super::resender::Resender;
use crate::kernel::scheduler::RunQueueWait;
use crate::kernel::sys::{self, Scheduling};

pub const VIRTIO_HEADER_BYTES: usize = 10;
/// The size of the largest GSO packet with all its headers.
pub const MAX_FRAME_BYTES: usize = (64 << 10) + 128;
/// The memory that a queued frame takes beyond its own bytes.
const FRAME_OVERHEAD_BYTES: usize = 96;
/// How many frames are read or sent before the priority is checked and other relays get a turn.
const BATCH: usize = 32;

/// What the thread shares with the daemon.
pub struct Shared {
    pub tap: File,
    /// With this, frames leave through it and are not written back.
    pub resender: Option<Resender>,
    pub model: Mutex<Model>,
    pub lateness: Mutex<Lateness>,
    pub stopping: AtomicBool,
    pub wake: EventFd,
    pub overflowed: AtomicU64,
    epoch: Instant,
}

impl Shared {
    pub fn new(tap: File, resender: Option<Resender>, model: Model) -> io::Result<Self> {
        Ok(Self {
            tap,
            resender,
            model: model.into(),
            lateness: Mutex::default(),
            stopping: false.into(),
            wake: EventFd::new()?,
            overflowed: 0.into(),
            epoch: Instant::now(),
        })
    }

    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }
}

struct Queued {
    frame: Box<[u8]>,
    arrival: Arrival,
}

pub struct RelayThread {
    shared: Arc<Shared>,
    memory: Budget,
    priority: Priority,
    /// The frames, ordered by departure time and then by arrival.
    queue: BTreeMap<(Duration, u64), Queued>,
    arrivals: u64,
    /// No frame in the TAP is older than this.
    empty_at: Duration,
    /// When the frame that woke the thread came, until that frame is read.
    woken_at: Option<Duration>,
}

impl RelayThread {
    pub fn new(shared: Arc<Shared>, memory: Budget, real_time: RealTimeShare) -> Self {
        Self {
            empty_at: shared.now(),
            shared,
            memory,
            priority: Priority::new(real_time),
            queue: BTreeMap::new(),
            arrivals: 0,
            woken_at: None,
        }
    }

    /// Relays until it is stopped or fails, and then sends every frame that is left.
    pub fn run(&mut self) -> io::Result<()> {
        let result = self.relay();
        result.and(self.send_due(Duration::MAX))
    }

    fn relay(&mut self) -> io::Result<()> {
        // The default timer slack lets every wake-up be 50 µs late.
        prctl::set_timerslack(1)?;
        // If the kernel refuses, the relay still works, and reports any lateness.
        _ = sys::set_scheduling(Scheduling::Ordinary);
        let mut run_queue = RunQueueWait::open();
        let mut buffer = vec![0; MAX_FRAME_BYTES];
        loop {
            let drained = self.receive(&mut buffer)?;
            self.send_due(self.shared.now())?;
            if self.shared.stopping.load(Ordering::Relaxed) {
                return Ok(());
            }
            self.priority.update(self.shared.now())?;
            if drained {
                self.wait(&mut run_queue)?;
            } else {
                self.priority.take_turns();
            }
        }
    }

    /// Returns whether the TAP is now empty.
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        for _ in 0..BATCH {
            match (&self.shared.tap).read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.empty_at = self.shared.now();
                    self.woken_at = None;
                    return Ok(true);
                }
                // The kernel dropped one frame that it could not describe in a virtio header.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
                length => self.enqueue(&buffer[..length?.min(buffer.len())]),
            }
        }
        Ok(false)
    }

    fn enqueue(&mut self, frame: &[u8]) {
        let Some(packet) = frame.get(VIRTIO_HEADER_BYTES..) else {
            return;
        };
        let now = self.shared.now();
        let min_unread = now.saturating_sub(self.woken_at.take().unwrap_or(now));
        let max_unread = now.saturating_sub(self.empty_at);
        let departures = self.shared.model.lock().schedule(now, packet);
        for departure in departures.into_iter().flatten() {
            // Its receiver would discard it. Sent again, a damaged address could leave the pod.
            if departure.flipped_bit.is_some() && self.shared.resender.is_some() {
                continue;
            }
            if !self.memory.try_reserve(frame.len() + FRAME_OVERHEAD_BYTES) {
                self.shared.overflowed.fetch_add(1, Ordering::Relaxed);
                continue;
            }
            let mut frame = Box::<[u8]>::from(frame);
            if let Some(bit) = departure.flipped_bit {
                frame[VIRTIO_HEADER_BYTES + bit / 8] ^= 1 << (bit % 8);
            }
            let arrival = Arrival::new(departure.at.saturating_sub(now), min_unread, max_unread);
            self.arrivals += 1;
            self.queue
                .insert((departure.at, self.arrivals), Queued { frame, arrival });
        }
    }

    /// Sends the frames that are due by `until`. An error is returned only once all have gone, so
    /// that their memory is released.
    pub fn send_due(&mut self, until: Duration) -> io::Result<()> {
        let mut result = Ok(());
        for count in 1.. {
            let first = self.queue.first_entry();
            let Some(first) = first.filter(|first| first.key().0 <= until) else {
                break;
            };
            let ((due, _), Queued { frame, arrival }) = first.remove_entry();
            let now = self.shared.now();
            self.send(&frame);
            let overdue = now.saturating_sub(due);
            let level = self.priority.level();
            (self.shared.lateness.lock()).record(now, arrival, overdue, level);
            if count % BATCH == 0 {
                result = result.and(self.priority.update(now));
                self.priority.take_turns();
            }
        }
        result
    }

    fn send(&self, frame: &[u8]) {
        let sent = match &self.shared.resender {
            Some(resender) => resender.send(&frame[VIRTIO_HEADER_BYTES..]),
            None => (&self.shared.tap).write(frame),
        };
        if sent.is_err() {
            self.shared.overflowed.fetch_add(1, Ordering::Relaxed);
        }
        self.memory.release(frame.len() + FRAME_OVERHEAD_BYTES);
    }

    fn wait(&mut self, run_queue: &mut RunQueueWait) -> io::Result<()> {
        let began = self.shared.now();
        let departure = self.queue.first_key_value().map(|((at, _), _)| *at);
        let next = departure.into_iter().chain(self.priority.due_at()).min();
        // The timeout is capped so that any delay fits the system call's signed seconds.
        let timeout = next.map(|at| at.saturating_sub(began).min(Duration::from_hours(1)));
        let mut fds = [self.shared.tap.as_fd(), self.shared.wake.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match ppoll(&mut fds, timeout.map(Into::into), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let events = fds[0].revents().unwrap_or(PollFlags::empty());
        // The link was deleted. Polling again would report the same error for ever.
        if events.contains(PollFlags::POLLERR) {
            return Err(io::ErrorKind::NetworkDown.into());
        }
        // The thread was woken before it got a processor, and the TAP was empty until then.
        let woken_at = (self.shared.now()).saturating_sub(run_queue.since_last_call());
        self.empty_at = woken_at.max(began);
        let was_for_frame = next.is_none_or(|at| self.empty_at < at);
        self.woken_at = was_for_frame.then_some(self.empty_at);
        Ok(())
    }
}
