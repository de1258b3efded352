//! Translates an impairment into settings for the kernel's netem and tbf qdiscs.

use std::io;

use faultline_proto::{Chance, Impairment, TokenBucket};

use crate::kernel::netlink::Socket;
use crate::kernel::tc::qdiscs::{self, Bucket, Netem};

/// With netem's default limit of 1,000 packets, a long delay would drop some.
const MAX_DELAYED_PACKETS: u32 = 100_000;
/// How many packets may wait for a slow link, on top of those being delayed.
pub const MAX_LINK_QUEUE_PACKETS: u32 = 1_000;
pub const ETHERNET_HEADER_BYTES: u32 = 14;

/// A probability as a fraction of `u32::MAX`.
#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the cast saturates"
)]
pub fn fraction(probability: f64) -> u32 {
    (probability * f64::from(u32::MAX)) as u32
}

/// Says what netem cannot do of this impairment. netem's own correlation setting is never used,
/// because it would lower the rate that was asked for.
pub fn limitation(impairment: &Impairment) -> Option<&'static str> {
    let delay = impairment.delay.unwrap_or_default();
    let bursty = |chance: Option<Chance>| {
        chance.is_some_and(|chance| chance.probability > 0.0 && chance.correlation > 0.0)
    };
    if impairment.corrupt.is_some() {
        // netem keeps a network card's verdict that the checksum is good, and draws only once for a
        // large send that is segmented later.
        Some(
            "netem corrupts bulk TCP less than asked, and incoming damage may pass its checksum; \
             the relay back end is exact",
        )
    } else if [impairment.duplicate, delay.reorder]
        .into_iter()
        .any(bursty)
        || (delay.jitter > 0 && delay.jitter_correlation > 0.0)
    {
        Some("netem applies correlation only to loss; the relay back end applies it to all")
    } else if i32::try_from(delay.jitter).is_err() {
        Some("netem limits jitter to 2.1 s; the relay back end does not")
    } else {
        None
    }
}

pub fn configure(
    route: &mut Socket,
    link: i32,
    mtu: u32,
    impairment: &Impairment,
) -> io::Result<()> {
    let Some(bandwidth) = impairment.bandwidth else {
        return qdiscs::set_netem(route, link, &netem(mtu, impairment));
    };
    // tbf drops every packet that is larger than its bucket or its queue.
    let frame = mtu + ETHERNET_HEADER_BYTES;
    let bucket = |bucket: TokenBucket| Bucket {
        bytes_per_second: bucket.bytes_per_second,
        // The minimum is two frames, because the kernel converts the size to a time and back, which
        // rounds it.
        burst_bytes: bucket.burst_bytes.max(2 * frame),
    };
    let sustained = bucket(bandwidth.sustained.unwrap_or_default());
    qdiscs::set_tbf(
        route,
        link,
        sustained,
        bandwidth.peak.map(bucket),
        bandwidth.queue_bytes.max(frame),
    )
}

fn netem(mtu: u32, impairment: &Impairment) -> Netem {
    let delay = impairment.delay.unwrap_or_default();
    let loss = impairment.loss.unwrap_or_default();
    let probability = |chance: Option<Chance>| fraction(chance.unwrap_or_default().probability);
    let redraw = 1.0 - loss.correlation;
    let in_flight = u128::from(impairment.bytes_per_second) * u128::from(delay.latency)
        / 1_000_000_000
        / u128::from(mtu.max(1));
    let behind_link = u32::try_from(in_flight)
        .unwrap_or(u32::MAX)
        .saturating_add(MAX_LINK_QUEUE_PACKETS);
    Netem {
        latency: delay.latency.try_into().unwrap_or(i64::MAX),
        jitter: delay.jitter.try_into().unwrap_or(i64::MAX),
        limit_packets: MAX_DELAYED_PACKETS.min(if impairment.bytes_per_second == 0 {
            u32::MAX
        } else {
            behind_link
        }),
        loss: (
            fraction(redraw * loss.probability),
            fraction(redraw * (1.0 - loss.probability)),
        ),
        duplicate: probability(impairment.duplicate),
        corrupt: probability(impairment.corrupt),
        reorder: probability(delay.reorder),
        gap: delay.reorder.map_or(0, |_| delay.reorder_gap.max(1)),
        bytes_per_second: impairment.bytes_per_second,
    }
}
