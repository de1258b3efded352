//! Measures what tracing costs calls that no rule matches, beside strace. `make bench` runs this.
#![cfg(test)]

#[path = "../tests/conformance/rig/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the conformance tests use the rest"
)]
mod rig;

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use faultline_probe::quantile;
use faultline_probe::subject::Request::{ReadClock, Repeat};
use faultline_proto::io_fault::{Action, Method};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rig::subject::{Container, HOUR, MILLISECOND, eventually};

const ROUNDS: usize = 9;
const REDIS_REQUESTS: u32 = 10_000;

#[derive(Clone, Copy)]
enum Tracer {
    None,
    /// A fault on reads and writes, which stops every call.
    EveryCall,
    Fsync,
    Strace,
}

fn row(measure: &str, found: &str, target: &str) {
    println!("| {measure} | {found} | {target} |");
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Runs `load` while `target` is traced. `load` receives the tracer's process, if there is one.
fn under<T>(tracer: Tracer, container: &Container, target: Pid, load: impl Fn(&[Pid]) -> T) -> T {
    let methods = match tracer {
        Tracer::None => return load(&[]),
        Tracer::EveryCall => &[Method::Read, Method::Write][..],
        Tracer::Fsync => &[Method::Fsync],
        Tracer::Strace => {
            let arguments = ["-f", "-qq", "-o", "/dev/null", "-p", &target.to_string()];
            let mut strace = Command::new("strace").args(arguments).spawn().unwrap();
            let status = || fs::read_to_string(format!("/proc/{target}/status")).unwrap();
            eventually("strace", || !status().contains("TracerPid:\t0\n"));
            let result = load(&[pid(&strace)]);
            kill(pid(&strace), Signal::SIGINT).unwrap();
            strace.wait().unwrap();
            return result;
        }
    };
    container.inject(&[container.io(methods, Action::Delay(MILLISECOND))]);
    let result = load(&container.daemon.workers());
    assert_eq!(container.recover(), [0], "no call may match");
    result
}

/// Returns the median under each tracer. They take turns, since the machine's speed drifts.
fn medians<const N: usize>(
    container: &Container,
    target: Pid,
    load: impl Fn(&[Pid]) -> [f64; N],
) -> [[f64; 4]; N] {
    let tracers = [
        Tracer::None,
        Tracer::EveryCall,
        Tracer::Fsync,
        Tracer::Strace,
    ];
    let rounds =
        [(); ROUNDS].map(|()| tracers.map(|tracer| under(tracer, container, target, &load)));
    std::array::from_fn(|figure| {
        std::array::from_fn(|tracer| {
            quantile(rounds.iter().map(|round| round[tracer][figure]), 0.5)
        })
    })
}

fn compare(measure: &str, [plain, every_call, fsync, strace]: [f64; 4], targets: [&str; 2]) {
    let share = (every_call - plain) / (strace - plain) * 100.0;
    let found = format!(
        "{every_call:.1} µs, beside {plain:.2} with no fault and {strace:.1} under strace: {share:.0}% of its added time"
    );
    row(
        &format!("{measure}, with `read` and `write` named"),
        &found,
        targets[0],
    );
    let found = format!(
        "{fsync:.2} µs, {:.2} times that with no fault",
        fsync / plain
    );
    row(
        &format!("{measure}, with only `fsync` named"),
        &found,
        targets[1],
    );
}

fn cpu_microseconds(processes: &[Pid]) -> f64 {
    let threads = processes
        .iter()
        .flat_map(|process| fs::read_dir(format!("/proc/{process}/task")).unwrap());
    let stats =
        threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
    stats
        .map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e3)
        .sum()
}

fn bare_calls(container: &Container) {
    let subject = &container.subject;
    let file = subject.open(&format!("{}/file", container.outside), 0);
    for (measure, call) in [
        ("A call that is no file operation", call!(SYS_getppid)),
        ("A read of another file", call!(SYS_pread64, file, 0, 0, 0)),
    ] {
        let thousands = Repeat(5000, call.into());
        let [times] = medians(container, pid(&subject.process), |_| {
            [subject.ask(&thousands).milliseconds / 5.0]
        });
        compare(measure, times, ["50%", ""]);
    }
}

fn redis(container: &Container) {
    let line = format!(
        "redis-server --bind 127.0.0.1 --appendonly yes --save '' --dir {}",
        container.outside
    );
    let mut server = container
        .pod
        .command(&line)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    eventually("Redis", || TcpStream::connect("127.0.0.1:6379").is_ok());
    let [times, cpu] = medians(container, pid(&server), |tracers| {
        let processes = [tracers, &[pid(&server)]].concat();
        let before = cpu_microseconds(&processes);
        let output = container.pod.run(&format!(
            "redis-benchmark -t set -c 1 -n {REDIS_REQUESTS} --csv"
        ));
        let per_second: f64 = output
            .lines()
            .last()
            .unwrap()
            .split('"')
            .nth(3)
            .unwrap()
            .parse()
            .unwrap();
        [
            1e6 / per_second,
            (cpu_microseconds(&processes) - before) / f64::from(REDIS_REQUESTS),
        ]
    });
    compare("A Redis `SET`", times, ["50%", ""]);
    compare(
        "Its CPU time, the tracer's included",
        cpu,
        ["", "1.2 times"],
    );
    server.kill().unwrap();
    server.wait().unwrap();
}

fn clock(container: &Container) {
    let nanoseconds = || {
        container
            .subject
            .ask(&Repeat(1_000_000, ReadClock.into()))
            .milliseconds
    };
    let rounds = [(); ROUNDS].map(|()| {
        container.inject(&[container.skew(HOUR, &[0])]);
        let skewed = nanoseconds();
        container.recover();
        [nanoseconds(), skewed]
    });
    let [plain, skewed] =
        [0, 1].map(|index| quantile(rounds.iter().map(|round| round[index]), 0.5));
    let found = format!("{skewed:.0} ns, {:.1} times a plain one", skewed / plain);
    row("A skewed read of the clock", &found, "3 times");
}

fn main() {
    let container = Container::new();
    row("Measure", "Found", "Target");
    println!("|---|---|---|");
    bare_calls(&container);
    redis(&container);
    clock(&container);
}
