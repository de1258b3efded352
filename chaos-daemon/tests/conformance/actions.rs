//! Each action has the effect asked for.
//!
//! Rates must be within a tenth of 40%. Each sample is large enough for that to be five standard
//! deviations, counting the variance that bursts add.

use std::collections::HashSet;
use std::time::Duration;

use faultline_probe::{Echo, Stream, quantile};
use faultline_proto::{Bandwidth, Delay, Impairment, TokenBucket};

use crate::rig::*;

const RATE: f64 = 0.4;
const SAMPLE: u32 = 3800;

#[track_caller]
fn assert_within_a_tenth(found: f64, wanted: f64, context: impl std::fmt::Debug) {
    assert!(
        (found - wanted).abs() < wanted / 10.0,
        "{context:?}: found {found:.3}, wanted {wanted:.3}"
    );
}

/// Pairs each direction with a different IP family. Tests alternate `first_family`, so that
/// together they cover every combination.
fn cases(first_family: usize) -> impl Iterator<Item = (Direction, &'static str)> {
    DIRECTIONS
        .into_iter()
        .zip(PEER.into_iter().cycle().skip(first_family))
}

fn one_way_ms(direction: Direction, echo: &Echo) -> f64 {
    if direction == Direction::Out {
        echo.out_ms
    } else {
        echo.back_ms
    }
}

#[test]
fn delay_is_exact() {
    let rig = Rig::new();
    for direction in DIRECTIONS {
        rig.inject(on_all(direction, delay(50)));
        for peer in PEER {
            rig.assert_delay(peer, direction, 50);
        }
    }
}

#[test]
fn jitter_has_the_spread_asked() {
    let rig = Rig::new();
    let delay = Some(Delay {
        latency: 150_000_000,
        jitter: 100_000_000,
        ..Delay::default()
    });
    for (direction, peer) in cases(0) {
        rig.inject(on_all(
            direction,
            Impairment {
                delay,
                ..Impairment::default()
            },
        ));
        let echoes = rig.send(peer, Stream::of(1500, 1000));
        let at = |share| {
            quantile(
                echoes
                    .replies
                    .iter()
                    .map(|echo| one_way_ms(direction, echo)),
                share,
            )
        };
        assert_within_a_tenth(at(0.5), 150.0, direction);
        assert_within_a_tenth(at(0.9) - at(0.1), 160.0, direction);
        assert!(at(0.0) >= 50.0 && echoes.loss() == 0.0);
    }
}

#[test]
fn reorder_lets_the_share_asked_overtake() {
    let rig = Rig::new();
    let delay = Some(Delay {
        latency: 200_000_000,
        reorder: Some(chance(RATE, 0.0)),
        reorder_gap: 1,
        ..Delay::default()
    });
    for (direction, peer) in cases(1) {
        rig.inject(on_all(
            direction,
            Impairment {
                delay,
                ..Impairment::default()
            },
        ));
        let echoes = rig.send(peer, burst(SAMPLE));
        let early: f64 = echoes
            .replies
            .iter()
            .map(|echo| f64::from(one_way_ms(direction, echo) < 200.0))
            .sum();
        assert_within_a_tenth(early / f64::from(SAMPLE), RATE, direction);
    }
}

#[test]
fn loss_drops_the_share_asked_with_no_error_to_the_sender() {
    let rig = Rig::new();
    for (direction, peer) in cases(0) {
        rig.inject(on_all(direction, loss(RATE)));
        let echoes = rig.send(peer, burst(SAMPLE));
        assert_within_a_tenth(echoes.loss(), RATE, direction);
        assert_eq!(echoes.send_errors, 0);
    }
}

#[test]
fn correlated_loss_comes_in_bursts_at_the_rate_asked() {
    let rig = Rig::new();
    rig.inject(on_all(
        Direction::Out,
        Impairment {
            loss: Some(chance(RATE, 0.5)),
            ..Impairment::default()
        },
    ));
    let echoes = rig.send(PEER[1], burst(3 * SAMPLE));
    assert_within_a_tenth(echoes.loss(), RATE, "rate");
    let answered: HashSet<u64> = echoes.replies.iter().map(|echo| echo.number).collect();
    let lost = (0..u64::from(echoes.sent) - 1).filter(|number| !answered.contains(number));
    let lost_again: f64 = lost
        .map(|number| f64::from(!answered.contains(&(number + 1))))
        .sum();
    assert_within_a_tenth(
        lost_again / (echoes.loss() * f64::from(echoes.sent)),
        0.5 + 0.5 * RATE,
        "after a loss",
    );
}

#[test]
fn duplicate_repeats_the_share_asked() {
    let rig = Rig::new();
    for (direction, peer) in cases(1) {
        rig.inject(on_all(
            direction,
            Impairment {
                duplicate: Some(chance(RATE, 0.0)),
                ..Impairment::default()
            },
        ));
        let echoes = rig.send(peer, burst(SAMPLE));
        assert_within_a_tenth(echoes.duplication(), RATE, direction);
        assert!(echoes.loss() == 0.0);
    }
}

#[test]
fn corrupt_damages_the_share_asked_and_no_application_sees_it() {
    let rig = Rig::new();
    let corrupt = |rate| Impairment {
        corrupt: Some(chance(rate, 0.0)),
        ..Impairment::default()
    };
    rig.pod.inside(|| faultline_probe::serve().unwrap());
    for (direction, peer) in cases(0) {
        rig.inject(on_all(direction, corrupt(RATE)));
        // The packets are large, since netem may also flip a header bit that nothing checks.
        let echoes = rig.send(
            peer,
            Stream {
                bytes: 1400,
                ..burst(SAMPLE + 400)
            },
        );
        assert_within_a_tenth(echoes.loss(), RATE, direction);
        assert_eq!(echoes.damaged, 0);

        rig.inject(on_all(direction, corrupt(0.01)));
        let is_outgoing = direction == Direction::Out;
        let sender = if is_outgoing { &rig.pod } else { &rig.peer };
        let receiver = if is_outgoing { peer } else { "[fd09::1]:7000" };
        // This sends enough for dozens of damaged segments, however long retransmissions take.
        let mut bytes = 0;
        while bytes < 4 << 20 {
            let transfer = sender.inside(|| {
                faultline_probe::transfer(receiver.parse().unwrap(), Duration::from_millis(500))
                    .unwrap()
            });
            assert!(transfer.intact, "{direction:?}: {transfer:?}");
            bytes += transfer.bytes;
        }
    }
}

#[test]
fn rate_and_bandwidth_hold_the_speed_asked() {
    const BYTES_PER_SECOND: u32 = 500_000;
    let rig = Rig::new();
    let bucket = |bytes_per_second: u32, burst_bytes| {
        Some(TokenBucket {
            bytes_per_second: bytes_per_second.into(),
            burst_bytes,
        })
    };
    let bandwidth = |sustained, peak| Impairment {
        bandwidth: Some(Bandwidth {
            sustained,
            peak,
            queue_bytes: 50_000,
        }),
        ..Impairment::default()
    };
    for impairment in [
        Impairment {
            bytes_per_second: BYTES_PER_SECOND.into(),
            ..Impairment::default()
        },
        bandwidth(bucket(BYTES_PER_SECOND, 10_000), None),
        // The bucket lasts longer than the test, so the peak rate is what shows.
        bandwidth(
            bucket(BYTES_PER_SECOND / 2, 1_000_000),
            bucket(BYTES_PER_SECOND, 10_000),
        ),
    ] {
        for (direction, peer) in cases(1) {
            rig.inject(on_all(direction, impairment));
            let replies = rig
                .send(
                    peer,
                    Stream {
                        bytes: 1200,
                        ..Stream::of(600, 800)
                    },
                )
                .replies;
            let arrival = |echo: &Echo| echo.at_ms + echo.back_ms;
            // The first few packets pass in the bucket's burst, so they are left out.
            let steady = &replies[30..];
            let frame = if peer == PEER[0] { 1242.0 } else { 1262.0 };
            let bytes: f64 = steady[1..].iter().map(|_| frame).sum();
            let seconds = (arrival(steady.last().unwrap()) - arrival(&steady[0])) / 1e3;
            assert_within_a_tenth(
                bytes / seconds,
                BYTES_PER_SECOND.into(),
                (direction, impairment),
            );
            rig.inject_all(&[]);
        }
    }
}

#[test]
fn a_partition_is_silent_even_with_a_cold_neighbour_cache() {
    let rig = Rig::new();
    for direction in [Direction::Out, Direction::In] {
        rig.inject(on_all(direction, loss(1.0)));
        rig.pod.run("ip neighbour flush dev ens5");
        for peer in PEER {
            let echoes = rig.ping(peer);
            assert_eq!(
                (echoes.replies.len(), echoes.send_errors),
                (0, 0),
                "{direction:?} {peer}"
            );
        }
        let neighbours = rig.pod.run("ip neighbour show nud reachable");
        assert!(
            neighbours.contains("10.9.0.2 ") && neighbours.contains("fd09::2 "),
            "{neighbours}"
        );
    }
}

#[test]
fn a_full_relay_drops_and_counts_what_does_not_fit() {
    let rig = Rig::with_flags(&["--network-backend=relay", "--relay-fault-mib=1"]);
    rig.inject(on_all(Direction::Out, delay(2000)));
    let echoes = rig.send(
        PEER[0],
        Stream {
            bytes: 1400,
            patience: Duration::from_millis(2500),
            ..Stream::of(1000, 1000)
        },
    );
    let counts = rig.try_inject(&[])[0].counts.unwrap();
    assert!(
        (600..750).contains(&echoes.replies.len()),
        "{} fitted in 1 MiB",
        echoes.replies.len()
    );
    assert!(
        (1000..1010).contains(&(counts.overflowed_packets + echoes.replies.len() as u64)),
        "{counts:?}"
    );
}
