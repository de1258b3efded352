//! The tracer's event loop, one turn at a time. Every wait of the tracer runs it, so that threads
//! are served and deadlines kept meanwhile.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use faultline_ledger::BootTime;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::table::{State, Tracees};
use crate::clock;
use crate::kernel::ptrace::{self, Event};

/// A busy thread stops again within this time. Waking the tracer would take longer than that.
const SPIN: Duration = Duration::from_micros(50);

impl Tracees {
    /// Does what is due. If nothing is, it sleeps until something is, one of `others` is readable or
    /// `wait` has passed. Returns whether one of `others` was found readable.
    pub fn pump(&mut self, wait: Duration, others: &[BorrowedFd]) -> bool {
        let has_served = self.serve_events();
        let now = clock::now();
        if has_served {
            self.last_event = now;
        }
        let has_expired = self.rules.expire(now);
        let deadline = self.rules.next_deadline();
        self.watchdog.renew(now, deadline);
        if has_expired {
            self.follow_rules();
        }
        let has_released = self.end_delays(now);
        let is_spinning = self.stops_at_every_call() && now.since(self.last_event) < SPIN;
        if has_served || has_expired || has_released || is_spinning {
            return false;
        }
        let due = deadline
            .into_iter()
            .chain(self.delays.first().map(|(end, _)| *end));
        self.sleep(
            due.map(|time| time.since(now)).fold(wait, Duration::min),
            others,
        )
    }

    /// Takes every event before it resumes a thread. The kernel always reports the same threads
    /// first, so busy ones would otherwise starve the rest.
    fn serve_events(&mut self) -> bool {
        let mut taken = Vec::new();
        let mut has_served = false;
        for _ in 0..=self.threads.len() {
            match ptrace::peek() {
                None => break,
                // Taking this event would lose the signal if the tracer then died.
                Some((tid, event @ Event::Signal(_))) => self.handle(tid, event),
                Some((tid, _)) => taken.extend(tid.take_event().map(|event| (tid, event))),
            }
            has_served = true;
        }
        for (tid, event) in taken {
            self.handle(tid, event);
        }
        has_served
    }

    fn end_delays(&mut self, now: BootTime) -> bool {
        let mut has_released = false;
        while let Some(&(end, tid)) = self.delays.first().filter(|(end, _)| *end <= now) {
            self.delays.pop_first();
            if self
                .threads
                .get(&tid)
                .is_some_and(|thread| thread.state == State::Delayed(end))
            {
                self.delay_or_proceed(tid);
                has_released = true;
            }
        }
        has_released
    }

    fn sleep(&self, time: Duration, others: &[BorrowedFd]) -> bool {
        let watched = [self.child_signals.as_fd()]
            .into_iter()
            .chain(others.iter().copied());
        let mut watched: Vec<_> = watched
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        _ = ppoll(&mut watched, Some(time.into()), None);
        _ = self.child_signals.read_signal();
        watched[1..].iter().any(|fd| fd.any() == Some(true))
    }
}
