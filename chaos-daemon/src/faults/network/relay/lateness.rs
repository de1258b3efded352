//! Judges whether a relay delivers the delay that was asked.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::priority::Level;

/// A packet is on time within this long, or within a tenth of its delay if that is more.
const MIN_TOLERANCE: Duration = Duration::from_millis(1);
/// Packets are judged in windows, so that a long calm does not hide a busy minute.
const WINDOW: Duration = Duration::from_secs(2);
/// A window goes on until it has this many, so that one late packet is never a tenth of them.
const MIN_PACKETS: u64 = 10;
/// The warning gives one of these, and only ever a higher one, so it causes few status writes.
const STEPS_MS: [u32; 8] = [1, 2, 5, 10, 20, 50, 100, 1000];

/// The packets that the node's relays have sent, and those of them that were late.
pub static SENT_PACKETS: AtomicU64 = AtomicU64::new(0);
pub static LATE_PACKETS: AtomicU64 = AtomicU64::new(0);

/// What is known of a packet when it is read. A TAP does not say when a packet reached it, so its
/// wait there is known only within bounds. The unit is the microsecond, to keep the queue small.
#[derive(Clone, Copy)]
pub struct Arrival {
    min_unread: u32,
    max_unread: u32,
    tolerance: u32,
}

impl Arrival {
    pub fn new(delay: Duration, min_unread: Duration, max_unread: Duration) -> Self {
        let microseconds = |time: Duration| time.as_micros().try_into().unwrap_or(u32::MAX);
        Self {
            min_unread: microseconds(min_unread),
            max_unread: microseconds(max_unread),
            tolerance: microseconds(MIN_TOLERANCE.max(delay / 10)),
        }
    }
}

/// More than a tenth of a window's packets were late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finding {
    /// They were certainly this late. It is 0 if they only waited to be read, for an unknown time.
    pub milliseconds: u32,
    level: Level,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let amount = match self.milliseconds {
            0 => String::new(),
            milliseconds => format!(", by {milliseconds} ms or more"),
        };
        let cause = match self.level {
            Level::RealTime => "packets came faster than it could send them, or the node stalled",
            Level::OverBudget => {
                "it had used up its real-time CPU; aim at less traffic, or raise the Helm value \
                 daemon.relayRealTimePercent"
            }
            Level::Off => {
                "its real-time scheduling is turned off; raise the Helm value \
                 daemon.relayRealTimePercent or daemon.resources.requests.cpu"
            }
            Level::Refused => {
                "the node refuses it real-time scheduling; raise the Helm value \
                 daemon.resources.requests.cpu"
            }
        };
        write!(
            formatter,
            "for a time the relay sent over a tenth of the packets late{amount}: {cause}"
        )
    }
}

#[derive(Default)]
struct Window {
    began: Duration,
    packets: u64,
    late: u64,
    /// How many of the late packets reached each of `STEPS_MS`.
    late_by: [u64; STEPS_MS.len()],
    /// The level at which a packet was late, unless that was always real-time.
    lowered: Option<Level>,
}

impl Window {
    fn is_complete(&self, now: Duration) -> bool {
        self.packets >= MIN_PACKETS && now >= self.began + WINDOW
    }

    fn finding(&self) -> Option<Finding> {
        let is_over_a_tenth = |count: u64| count * 10 > self.packets;
        let reached =
            (STEPS_MS.into_iter().zip(self.late_by)).rfind(|(_, count)| is_over_a_tenth(*count));
        is_over_a_tenth(self.late).then(|| Finding {
            milliseconds: reached.map_or(0, |(step, _)| step),
            level: self.lowered.unwrap_or(Level::RealTime),
        })
    }
}

#[derive(Default)]
pub struct Lateness {
    window: Window,
    worst: Option<Finding>,
}

impl Lateness {
    /// Records a packet that is sent `overdue` after its departure time.
    pub fn record(&mut self, now: Duration, arrival: Arrival, overdue: Duration, level: Level) {
        self.worst(now);
        let window = &mut self.window;
        if window.packets == 0 {
            window.began = now;
        }
        window.packets += 1;
        SENT_PACKETS.fetch_add(1, Relaxed);
        let with = |unread: u32| overdue.as_micros() + u128::from(unread);
        if with(arrival.max_unread) <= arrival.tolerance.into() {
            return;
        }
        window.late += 1;
        LATE_PACKETS.fetch_add(1, Relaxed);
        for (step, count) in STEPS_MS.into_iter().zip(&mut window.late_by) {
            *count += u64::from(with(arrival.min_unread) >= u128::from(step) * 1000);
        }
        if level != Level::RealTime {
            window.lowered = Some(level);
        }
    }

    /// Returns the worst finding of any complete window.
    pub fn worst(&mut self, now: Duration) -> Option<Finding> {
        if self.window.is_complete(now) {
            let latest = std::mem::take(&mut self.window).finding();
            let findings = latest.into_iter().chain(self.worst);
            self.worst = findings.max_by_key(|finding| finding.milliseconds);
        }
        self.worst
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    /// Sends a packet every 10 ms, each overdue by its entry in `overdue_ms`.
    fn judge(arrival: Arrival, overdue_ms: &[u64]) -> Option<u32> {
        let mut lateness = Lateness::default();
        for (number, overdue) in (0..).zip(overdue_ms) {
            lateness.record(ms(10 * number), arrival, ms(*overdue), Level::RealTime);
        }
        let worst = lateness.worst(Duration::from_hours(1));
        worst.map(|finding| finding.milliseconds)
    }

    #[test]
    fn warns_when_over_a_tenth_of_a_window_is_beyond_the_tolerance() {
        let some = |late, by, others| [vec![by; late], vec![0; others]].concat();
        for (delay, unread, overdue, expected) in [
            (10, [0, 0], some(100, 1, 0), None),
            (10, [0, 0], some(10, 30, 90), None),
            (10, [0, 0], some(11, 30, 89), Some(20)),
            (10, [0, 0], some(9, 30, 0), None),
            (1000, [0, 0], some(100, 99, 0), None),
            (1000, [0, 0], some(100, 101, 0), Some(100)),
            // A calm that follows does not take the warning back.
            (10, [0, 0], some(50, 3, 10_000), Some(2)),
            (0, [6, 6], some(0, 0, 20), Some(5)),
            (0, [0, 500], some(0, 0, 20), Some(0)),
        ] {
            let arrival = Arrival::new(ms(delay), ms(unread[0]), ms(unread[1]));
            assert_eq!(
                judge(arrival, &overdue),
                expected,
                "{delay} {unread:?} {overdue:?}"
            );
        }
    }
}
