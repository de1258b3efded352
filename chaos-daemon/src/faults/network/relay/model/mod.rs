//! Decides what happens to each packet, given only the time and a source of randomness.

use std::time::Duration;

use fastrand::Rng;
use faultline_proto::{Chance, Impairment, TokenBucket};

use crate::faults::network::netem::{ETHERNET_HEADER_BYTES, MAX_LINK_QUEUE_PACKETS};

/// Above this rate, a 64 KiB packet takes about a millisecond, so segmenting it costs more than it
/// gains.
const FAST_LINK_BYTES_PER_SECOND: u64 = 60_000_000;
const FULL_FRAME_BYTES: u64 = 1514;

/// Whether the kernel must segment and checksum packets before the relay reads them. Otherwise one
/// loss or duplicate would hit dozens of segments, and a packet with a flipped bit would get a
/// valid checksum afterwards.
pub fn needs_single_packets(impairment: &Impairment) -> bool {
    let reorder = impairment.delay.and_then(|delay| delay.reorder);
    [
        impairment.loss,
        impairment.duplicate,
        impairment.corrupt,
        reorder,
    ]
    .iter()
    .any(Option::is_some)
        || buckets(impairment).any(|bucket| bucket.bytes_per_second < FAST_LINK_BYTES_PER_SECOND)
}

fn buckets(impairment: &Impairment) -> impl Iterator<Item = TokenBucket> {
    let link = TokenBucket {
        bytes_per_second: impairment.bytes_per_second,
        burst_bytes: 0,
    };
    let bandwidth = impairment.bandwidth.unwrap_or_default();
    [bandwidth.sustained, bandwidth.peak, Some(link)]
        .into_iter()
        .flatten()
        .filter(|bucket| bucket.bytes_per_second > 0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    pub at: Duration,
    pub flipped_bit: Option<usize>,
}

/// A random number that sometimes repeats its previous value. That makes bursts, and leaves the
/// distribution unchanged.
#[derive(Default)]
struct CorrelatedRandom(Option<f64>);

impl CorrelatedRandom {
    /// Draws a number that is uniform from 0 to 1.
    fn draw(&mut self, random: &mut Rng, correlation: f64) -> f64 {
        let repeated = self.0.filter(|_| random.f64() < correlation);
        *self.0.insert(repeated.unwrap_or_else(|| random.f64()))
    }

    fn happens(&mut self, random: &mut Rng, chance: Option<Chance>) -> bool {
        chance.is_some_and(|chance| self.draw(random, chance.correlation) < chance.probability)
    }
}

pub struct Model {
    impairment: Impairment,
    random: Rng,
    loss: CorrelatedRandom,
    duplicate: CorrelatedRandom,
    corrupt: CorrelatedRandom,
    jitter: CorrelatedRandom,
    reorder: CorrelatedRandom,
    delayed_since_reorder: u32,
    /// When each token bucket will be full again.
    full_at: [Duration; 3],
    /// When the link will have sent every packet in its queue.
    idle_at: Duration,
}

impl Model {
    pub fn new(random: Rng) -> Self {
        Self {
            impairment: Impairment::default(),
            random,
            loss: CorrelatedRandom::default(),
            duplicate: CorrelatedRandom::default(),
            corrupt: CorrelatedRandom::default(),
            jitter: CorrelatedRandom::default(),
            reorder: CorrelatedRandom::default(),
            delayed_since_reorder: 0,
            full_at: Default::default(),
            idle_at: Duration::ZERO,
        }
    }

    pub fn configure(&mut self, impairment: &Impairment) {
        // The backlog is kept as a time. After a change to a higher rate, the backlog from the old
        // rate would look like a full queue until that time had passed.
        if !buckets(impairment).eq(buckets(&self.impairment)) {
            self.full_at = [Duration::ZERO; 3];
            self.idle_at = Duration::ZERO;
        }
        self.impairment = *impairment;
    }

    /// Returns the departures of an Ethernet frame and of its duplicate. A lost frame has none.
    pub fn schedule(&mut self, now: Duration, frame: &[u8]) -> [Option<Departure>; 2] {
        if self.loss.happens(&mut self.random, self.impairment.loss) {
            return [None, None];
        }
        let twice = self
            .duplicate
            .happens(&mut self.random, self.impairment.duplicate);
        [true, twice].map(|sent| sent.then(|| self.depart(now, frame)).flatten())
    }

    fn depart(&mut self, now: Duration, frame: &[u8]) -> Option<Departure> {
        let at = self
            .transmit(now, frame.len() as u64)?
            .saturating_add(self.delay());
        let corrupted = self
            .corrupt
            .happens(&mut self.random, self.impairment.corrupt);
        Some(Departure {
            at,
            flipped_bit: corrupted.then(|| self.bit_to_flip(frame)).flatten(),
        })
    }

    /// Returns when the link will have sent the packet, or `None` if the link's queue is full.
    fn transmit(&mut self, now: Duration, bytes: u64) -> Option<Duration> {
        let Some(slowest) = buckets(&self.impairment)
            .map(|bucket| bucket.bytes_per_second)
            .min()
        else {
            return Some(now);
        };
        let limit = self.impairment.bandwidth.map_or(
            u64::from(MAX_LINK_QUEUE_PACKETS) * FULL_FRAME_BYTES,
            |bandwidth| bandwidth.queue_bytes.into(),
        );
        // An empty queue takes any packet, however small the limit.
        let waiting = self.idle_at.saturating_sub(now);
        if !waiting.is_zero() && waiting + time_for(bytes, slowest) > time_for(limit, slowest) {
            return None;
        }

        let start = now.max(self.idle_at);
        self.idle_at = start;
        for (bucket, full_at) in buckets(&self.impairment).zip(&mut self.full_at) {
            *full_at = start.max(*full_at) + time_for(bytes, bucket.bytes_per_second);
            let has_tokens_at = full_at
                .saturating_sub(time_for(bucket.burst_bytes.into(), bucket.bytes_per_second));
            self.idle_at = self.idle_at.max(has_tokens_at);
        }
        Some(self.idle_at)
    }

    fn delay(&mut self) -> Duration {
        let Some(delay) = self.impairment.delay else {
            return Duration::ZERO;
        };
        let may_skip = self.delayed_since_reorder >= delay.reorder_gap.saturating_sub(1);
        if may_skip && self.reorder.happens(&mut self.random, delay.reorder) {
            self.delayed_since_reorder = 0;
            return Duration::ZERO;
        }
        self.delayed_since_reorder = self.delayed_since_reorder.saturating_add(1);
        let jitter = Duration::from_nanos(delay.jitter);
        let spread =
            jitter.mul_f64(2.0 * self.jitter.draw(&mut self.random, delay.jitter_correlation));
        (Duration::from_nanos(delay.latency) + spread).saturating_sub(jitter)
    }

    /// Chooses a bit after the IP header, where a transport checksum covers it on either IP
    /// version.
    fn bit_to_flip(&mut self, frame: &[u8]) -> Option<usize> {
        let ip_start = ETHERNET_HEADER_BYTES as usize;
        let first = *frame.get(ip_start)?;
        let ip_header_bytes = if first >> 4 == 6 {
            40
        } else {
            usize::from(first & 0xf) * 4
        };
        let payload = ip_start + ip_header_bytes;
        (payload < frame.len()).then(|| self.random.usize(payload * 8..frame.len() * 8))
    }
}

fn time_for(bytes: u64, bytes_per_second: u64) -> Duration {
    Duration::from_nanos(bytes.saturating_mul(1_000_000_000) / bytes_per_second)
}

#[cfg(test)]
mod tests;
