//! Each fault ends in the kernel, whatever becomes of the daemon and the worker.

use std::thread;
use std::time::{Duration, Instant};

use faultline_probe::subject::Request::{self, InFork, Skew};
use faultline_proto::definition::Effect;
use faultline_proto::disk_fill::Size;
use faultline_proto::fault_report::State;
use faultline_proto::io_fault::{Action, Method};
use nix::sys::signal::{Signal, kill};

use super::fill::{fill, free_kibibytes};
use crate::call;
use crate::rig::Daemon;
use crate::rig::subject::{Container, HOUR, Subject, eventually};

/// The kernel's timer fires 250 ms after a deadline. The rest is for a busy machine.
const ALLOWANCE: Duration = Duration::from_millis(700);

/// Injects the faults for `lease` seconds, with one call of each of two programs caught in them, and
/// asserts that they are over at the time that `disturb` returns.
fn assert_faults_end(lease: u64, disturb: impl Fn(&mut Container, Instant) -> Instant) {
    for has_freeze in [true, false] {
        let mut container = Container::new();
        let syncer = Subject::start(&container.pod, "");
        let fsync = call!(SYS_fsync, syncer.open(&container.path("file"), 0));
        let read = call!(
            SYS_read,
            container.subject.open(&container.path("file"), 0),
            0,
            0
        );
        let for_ever = Action::Delay(HOUR.cast_unsigned());
        let mut effects: Vec<Effect> = vec![
            fill(&container, &container.volume, Size::Percent(100)),
            container.skew(HOUR, &[0]),
            container.io(&[Method::Fsync], for_ever),
        ];
        effects.push(if has_freeze {
            container.freeze()
        } else {
            container.io(&[Method::Read], for_ever)
        });
        let deadline = Instant::now() + Duration::from_secs(lease);
        let reports = container
            .daemon
            .apply(container.daemon.request(lease, container.faults(&effects)));
        assert!(
            reports.iter().all(|report| report.state() == State::Held),
            "{reports:?}"
        );
        syncer.send(&fsync);
        container.subject.send(&read);
        assert!(
            syncer.is_silent_for(Duration::from_millis(100))
                && container.subject.is_silent_for(Duration::ZERO)
        );

        let end = disturb(&mut container, deadline) + ALLOWANCE;
        assert_eq!(
            (syncer.receive().result, container.subject.receive().result),
            (0, 0)
        );
        eventually("the space", || {
            free_kibibytes(&container.volume) == 16 << 10
        });
        for way in [Skew(0), InFork(Skew(0).into())] {
            assert_eq!(container.subject.minutes(&way), 0);
        }
        assert!(Instant::now() < end, "late by {:?}", end.elapsed());

        container.daemon.end(Signal::SIGKILL);
        eventually("the worker to go", || {
            syncer.read("status").contains("TracerPid:\t0\n")
        });
        container.daemon = Daemon::start(&[]);
        container.subject.assert_untouched();
        syncer.assert_untouched();
    }
}

fn signal_workers(container: &Container, signal: Signal) {
    let workers = container.daemon.workers();
    assert_eq!(workers.len(), 2, "one fills, and one traces");
    for worker in workers {
        kill(worker, signal).unwrap();
    }
}

#[test]
fn at_the_deadline_with_the_daemon_stopped() {
    assert_faults_end(2, |container, deadline| {
        container.daemon.signal(Signal::SIGSTOP);
        let early = deadline
            .saturating_duration_since(Instant::now())
            .saturating_sub(Duration::from_millis(100));
        assert!(
            container.subject.is_silent_for(early),
            "it lasts until then"
        );
        deadline
    });
}

#[test]
fn at_the_deadline_with_the_daemon_and_the_workers_stopped() {
    assert_faults_end(2, |container, deadline| {
        container.daemon.signal(Signal::SIGSTOP);
        // Any sooner, and the tracer would be killed for hanging.
        thread::sleep(
            deadline.saturating_duration_since(Instant::now() + Duration::from_millis(300)),
        );
        signal_workers(container, Signal::SIGSTOP);
        deadline
    });
}

#[test]
fn at_once_when_the_daemon_is_killed() {
    assert_faults_end(300, |container, _| {
        container.daemon.signal(Signal::SIGKILL);
        Instant::now()
    });
}

#[test]
fn at_once_when_the_workers_are_killed() {
    assert_faults_end(300, |container, _| {
        container.daemon.signal(Signal::SIGSTOP);
        signal_workers(container, Signal::SIGKILL);
        Instant::now()
    });
}

#[test]
fn a_tracer_that_hangs_is_killed_and_its_faults_show_the_gap_and_return() {
    let container = Container::new();
    let subject = &container.subject;
    let skew = [container.skew(HOUR, &[0])];
    container.inject(&skew);
    kill(container.daemon.workers()[0], Signal::SIGSTOP).unwrap();
    assert_eq!(subject.minutes(&Request::InExec(Skew(0).into())), 0);
    let report = container.daemon.sync(container.faults(&skew)).remove(0);
    assert_eq!(report.state(), State::Failed, "{report:?}");
    subject.assert_untouched();
    assert_eq!(container.inject(&skew)[0].counts.unwrap().injections, 2);
    assert_eq!(subject.minutes(&Skew(0)), 60);
}

#[test]
fn the_stub_ends_a_skew_by_itself_before_its_stopped_worker_is_killed() {
    let container = Container::new();
    // Its boot clock differs from the node's, on which the deadline is given. A shell from busybox
    // would run its own unshare, which lacks the option.
    let shifted = Subject::start(
        &container.pod,
        "$(which unshare) --time --boottime 86400 --fork",
    );
    let faults = container.faults(&[container.skew(HOUR, &[0])]);
    container.daemon.apply(container.daemon.request(2, faults));
    let deadline = Instant::now() + Duration::from_secs(2);
    let skews = || [&container.subject, &shifted].map(|subject| subject.minutes(&Skew(0)));
    assert_eq!(skews(), [60, 60]);
    thread::sleep(deadline.saturating_duration_since(Instant::now() + Duration::from_millis(400)));
    container.daemon.signal(Signal::SIGSTOP);
    let worker = container.daemon.workers()[0];
    kill(worker, Signal::SIGSTOP).unwrap();
    thread::sleep(deadline.saturating_duration_since(Instant::now()));
    assert_eq!(skews(), [0, 0]);
}
