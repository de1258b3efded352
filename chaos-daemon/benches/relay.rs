//! Measures the relay's accuracy and throughput. `make bench` runs this.
#![cfg(test)]

#[path = "../tests/conformance/rig/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the conformance tests use the rest"
)]
mod rig;

use std::time::Duration;

use faultline_probe::{Stream, quantile};
use faultline_proto::Rule;
use faultline_proto::rule::Peer;
use rig::{Direction, PEER, Rig, delay, on, on_all};

fn row(measure: &str, found: &str, target: &str) {
    println!("| {measure} | {found} | {target} |");
}

fn megabits(rig: &Rig, seconds: u64) -> f64 {
    rig.pod.inside(|| {
        faultline_probe::transfer(PEER[0].parse().unwrap(), Duration::from_secs(seconds))
            .unwrap()
            .megabits()
    })
}

fn main() {
    let mut rig = Rig::new();
    row("Measure", "Found", "Target");
    println!("|---|---|---|");

    let one_way = |rig: &Rig, share| {
        quantile(
            rig.send(PEER[0], Stream::of(1000, 500))
                .replies
                .iter()
                .map(|echo| echo.out_ms),
            share,
        )
    };
    let baseline = one_way(&rig, 0.5);
    for asked in [1_u32, 10, 100] {
        rig.inject(on_all(Direction::Out, delay(asked.into())));
        let [median, tail] =
            [0.5, 0.99].map(|share| one_way(&rig, share) - baseline - f64::from(asked));
        row(
            &format!("Error of a {asked} ms delay"),
            &format!("median {median:+.2} ms, p99 {tail:+.2} ms"),
            "median within 0.5 ms",
        );
    }

    rig.inject(on_all(Direction::Out, delay(200)));
    let loss = rig.send(PEER[0], Stream::of(200_000, 20_000)).loss();
    row(
        "Loss under a 200 ms delay at 20,000 packets/s",
        &format!("{:.3}%", loss * 100.0),
        "under 0.1%",
    );

    rig.inject(on_all(Direction::Out, delay(10)));
    let (out, back) = rig.ping(PEER[0]).delays_ms();
    let limits = rig
        .pod
        .inside(|| std::fs::read_to_string("/proc/sys/net/ipv4/tcp_wmem").unwrap());
    let window: f64 = limits.split_whitespace().last().unwrap().parse().unwrap();
    let found = quantile((0..5).map(|_| megabits(&rig, 5)), 0.5);
    let allowed = window * 8.0 / 1e3 / (out + back);
    let share = format!(
        "{found:.0} Mbit/s, {:.0}% of what a {:.0} MiB window allows",
        found / allowed * 100.0,
        window / 1_048_576.0
    );
    row("TCP through a 10 ms delay", &share, "80%");

    let others = rig
        .daemon
        .add_set((0..=255).map(|host| ipnet::IpNet::new([10, 77, host, 1].into(), 32).unwrap()));
    let elsewhere = on(
        Direction::Out,
        vec![Rule {
            peer: Some(Peer::AddressSet(others)),
            ..Rule::default()
        }],
        delay(10),
    );
    // Each run with the fault is paired with one without it, since the machine's speed drifts.
    let ratios = (0..15).map(|_| {
        rig.inject_all(&[]);
        let free = megabits(&rig, 1);
        rig.inject(elsewhere.clone());
        megabits(&rig, 1) / free
    });
    row(
        "TCP that the fault does not match",
        &format!(
            "{:.0}% of its speed with no fault",
            quantile(ratios, 0.5) * 100.0
        ),
        "90%",
    );
}
