//! Checks the model's statistics over many packets, with a fixed seed.

use faultline_proto::{Bandwidth, Delay};

use super::*;

const PACKETS: u32 = 200_000;
const MS: u64 = 1_000_000;

/// Offers 1,000-byte frames at 10 MB/s, and returns each one's arrival and departures.
fn run(impairment: Impairment) -> Vec<(Duration, Vec<Departure>)> {
    let mut model = Model::new(Rng::with_seed(7));
    model.configure(&impairment);
    let arrivals = (0..PACKETS).map(|n| Duration::from_micros(100) * n);
    arrivals
        .map(|now| {
            (
                now,
                model
                    .schedule(now, &[0x45; 1000])
                    .into_iter()
                    .flatten()
                    .collect(),
            )
        })
        .collect()
}

fn share(events: impl Iterator<Item = bool>) -> f64 {
    events.map(f64::from).sum::<f64>() / f64::from(PACKETS)
}

fn delays(delay: Delay) -> Vec<Duration> {
    let packets = run(Impairment {
        delay: Some(delay),
        ..Impairment::default()
    });
    packets
        .iter()
        .map(|(now, out)| out[0].at.checked_sub(*now).unwrap())
        .collect()
}

#[test]
fn correlation_makes_bursts_and_keeps_the_rate() {
    for correlation in [0.0, 0.5, 0.9] {
        let packets = run(Impairment {
            loss: Some(Chance {
                probability: 0.2,
                correlation,
            }),
            ..Impairment::default()
        });
        let lost = share(packets.iter().map(|(_, out)| out.is_empty()));
        let lost_again = share(
            packets
                .windows(2)
                .map(|pair| pair.iter().all(|(_, out)| out.is_empty())),
        ) / lost;
        assert!(
            (lost - 0.2).abs() < 0.01,
            "{lost} lost at correlation {correlation}"
        );
        assert!(
            (lost_again - (correlation + (1.0 - correlation) * 0.2)).abs() < 0.01,
            "{lost_again}"
        );
    }
}

#[test]
fn duplicates_and_corrupts_at_the_rates_asked() {
    let chance = |probability| {
        Some(Chance {
            probability,
            correlation: 0.25,
        })
    };
    let packets = run(Impairment {
        duplicate: chance(0.4),
        corrupt: chance(0.1),
        ..Impairment::default()
    });
    assert!((share(packets.iter().map(|(_, out)| out.len() == 2)) - 0.4).abs() < 0.01);
    assert!(
        (share(packets.iter().map(|(_, out)| out[0].flipped_bit.is_some())) - 0.1).abs() < 0.01
    );
    assert!(
        packets
            .iter()
            .filter_map(|(_, out)| out[0].flipped_bit)
            .all(|bit| (34 * 8..8000).contains(&bit))
    );
}

#[test]
fn jitter_is_uniform_around_the_latency_and_never_negative() {
    let mut spread = delays(Delay {
        latency: 100 * MS,
        jitter: 20 * MS,
        jitter_correlation: 0.5,
        ..Delay::default()
    });
    spread.sort();
    for (quarter, expected) in [(0, 80.0), (1, 90.0), (2, 100.0), (3, 110.0), (4, 120.0)] {
        let found = spread[(spread.len() - 1) * quarter / 4].as_secs_f64() * 1e3;
        assert!(
            (found - expected).abs() < 0.5,
            "quartile {quarter} is {found} ms"
        );
    }
    assert!(
        delays(Delay {
            latency: MS,
            jitter: u64::MAX,
            ..Delay::default()
        })
        .contains(&Duration::ZERO)
    );
}

#[test]
fn reorder_lets_every_nth_packet_skip_the_delay() {
    let reorder = Some(Chance {
        probability: 1.0,
        correlation: 0.0,
    });
    let delays = delays(Delay {
        latency: 10 * MS,
        reorder,
        reorder_gap: 3,
        ..Delay::default()
    });
    assert_eq!(
        delays[..6],
        [10, 10, 0, 10, 10, 0].map(Duration::from_millis)
    );
}

#[test]
fn a_bucket_lets_its_burst_through_then_holds_its_rate_and_its_queue() {
    let sustained = Some(TokenBucket {
        bytes_per_second: 1_000_000,
        burst_bytes: 10_000,
    });
    for queue_bytes in [1, 50_000] {
        let bandwidth = Some(Bandwidth {
            sustained,
            peak: None,
            queue_bytes,
        });
        let packets = run(Impairment {
            bandwidth,
            ..Impairment::default()
        });
        assert!(packets[..10].iter().all(|(now, out)| out[0].at == *now));
        assert!((share(packets.iter().map(|(_, out)| !out.is_empty())) - 0.1).abs() < 0.001);
        let longest = Duration::from_micros(queue_bytes.max(1000).into());
        assert!(
            packets
                .iter()
                .all(|(now, out)| out.iter().all(|departure| departure.at <= *now + longest))
        );
    }
}

#[test]
fn a_higher_rate_applies_at_once_however_long_the_queue_was() {
    let mut model = Model::new(Rng::with_seed(7));
    model.configure(&Impairment {
        bytes_per_second: 1000,
        ..Impairment::default()
    });
    (0..100).for_each(|_| _ = model.schedule(Duration::ZERO, &[0x45; 1000]));
    model.configure(&Impairment {
        bytes_per_second: 1_000_000,
        ..Impairment::default()
    });
    assert_eq!(
        model.schedule(Duration::ZERO, &[0x45; 1000])[0].unwrap().at,
        Duration::from_millis(1)
    );
}

#[test]
fn no_frame_is_too_short_to_handle() {
    let mut model = Model::new(Rng::with_seed(7));
    model.configure(&Impairment {
        corrupt: Some(Chance {
            probability: 1.0,
            correlation: 0.0,
        }),
        ..Impairment::default()
    });
    for (length, first) in (0..80).flat_map(|length| [(length, 0x4f), (length, 0x60), (length, 0)])
    {
        let [departure, _] = model.schedule(Duration::ZERO, &vec![first; length]);
        assert!(
            departure
                .unwrap()
                .flipped_bit
                .is_none_or(|bit| bit < length * 8)
        );
    }
}
