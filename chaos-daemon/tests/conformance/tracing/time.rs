//! Clock skews.

use std::thread;
use std::time::Duration;

use faultline_probe::subject::Request::{
    self, GettimeofdaySkew, InExec, InFork, InThread, Skew, TimeSkew,
};
use faultline_probe::subject::SOAK_OFFSET;
use nix::libc::{self, CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_REALTIME_COARSE};
use nix::sys::signal::{Signal, kill};

use crate::rig::Pod;
use crate::rig::subject::{Container, HOUR, Subject, eventually};

const REALTIME: &[i32] = &[CLOCK_REALTIME, CLOCK_REALTIME_COARSE];

#[test]
fn every_way_to_read_the_time_is_skewed_in_threads_forks_and_execs_and_nowhere_else() {
    let container = Container::new();
    let subject = &container.subject;
    let other_pod = Pod::start_here();
    let bystander = Subject::start(&other_pod, "");
    let read = || Box::new(Skew(CLOCK_REALTIME));
    let ways = [
        *read(),
        Skew(CLOCK_REALTIME_COARSE),
        GettimeofdaySkew,
        TimeSkew,
        InThread(read()),
        InFork(read()),
        InExec(read()),
        InExec(InFork(read()).into()),
    ];
    let report = container
        .inject(&[container.skew(-HOUR, REALTIME)])
        .remove(0);
    assert_eq!(report.message, "");
    for way in &ways {
        assert_eq!(subject.minutes(way), -60, "{way:?}");
    }
    assert_eq!(subject.minutes(&Skew(CLOCK_MONOTONIC)), 0);
    assert_eq!(bystander.minutes(&read()), 0);
    let newcomer = Subject::start(&container.pod, "");
    eventually("the newcomer's skew", || newcomer.minutes(&read()) == -60);

    container.recover();
    for way in &ways {
        assert_eq!(subject.minutes(way), 0, "{way:?}");
    }
    subject.assert_untouched();
    newcomer.assert_untouched();
}

#[test]
fn each_clock_moves_by_exactly_the_sum_of_the_offsets_that_name_it() {
    let container = Container::new();
    let subject = &container.subject;
    // The alarm clocks need a hardware clock, which a virtual machine may lack.
    let skews = || {
        (0..8)
            .map(|clock| subject.minutes(&Skew(clock)))
            .collect::<Vec<_>>()
    };
    let all: Vec<_> = (0..10).collect();
    container.inject(&[
        container.skew(HOUR, &all),
        container.skew(HOUR / 2, &[CLOCK_REALTIME, CLOCK_BOOTTIME]),
    ]);
    assert_eq!(skews(), [90, 60, 60, 60, 60, 60, 60, 90]);

    let offset = -HOUR - 123_456_789;
    container.inject(&[container.skew(offset, &[CLOCK_REALTIME, libc::CLOCK_THREAD_CPUTIME_ID])]);
    assert_eq!(
        skews(),
        [-60, 0, 0, 0, 0, 0, 0, 0],
        "a clock stays at zero, and not below"
    );
    for way in [Skew(CLOCK_REALTIME), GettimeofdaySkew] {
        let error = (0..20)
            .map(|_| (subject.result(&way) - offset).abs())
            .min()
            .unwrap();
        assert!(error < 1_000_000, "{way:?} is off by {error} ns");
    }
}

#[test]
fn a_wait_for_a_time_worked_out_under_the_skew_ends_with_it_and_an_earlier_wait_is_unchanged() {
    for on_futex in [true, false] {
        let container = Container::new();
        let earlier = Subject::start(&container.pod, "");
        let wait = |milliseconds| Request::WaitUntil {
            milliseconds,
            on_futex,
        };
        earlier.send(&wait(3_601_000));
        thread::sleep(Duration::from_millis(100));
        container.inject(&[container.skew(HOUR, REALTIME)]);
        container.subject.send(&wait(100));
        assert!(container.subject.is_silent_for(Duration::from_millis(300)));
        container.recover();
        let expected = if on_futex { -libc::ETIMEDOUT } else { 0 };
        assert_eq!(container.subject.receive().result, i64::from(expected));
        assert!(earlier.is_silent_for(Duration::from_secs(1)));
    }
}

#[test]
fn a_first_process_that_crashes_under_a_skew_dies() {
    let container = Container::new();
    let mut init = Subject::start(&container.pod, "unshare -p -f");
    container.inject(&[container.skew(HOUR, REALTIME)]);
    assert_eq!(init.minutes(&Skew(CLOCK_REALTIME)), 60);
    init.send(&Request::Crash);
    eventually("its end", || init.process.try_wait().unwrap().is_some());
}

#[test]
fn a_skew_begins_and_ends_promptly_in_a_program_that_gets_a_signal_every_millisecond() {
    let container = Container::new();
    let subject = &container.subject;
    subject.ask(&Request::Soak(container.volume.clone()));
    let process = subject.pid();
    // It ends with the program.
    thread::spawn(move || {
        while kill(process, Signal::SIGWINCH).is_ok() {
            thread::sleep(Duration::from_millis(1));
        }
    });
    for _ in 0..20 {
        container.inject(&[container.skew(SOAK_OFFSET, &[CLOCK_REALTIME])]);
        assert_eq!(subject.minutes(&Skew(CLOCK_REALTIME)), 60);
        container.recover();
        subject.assert_untouched();
    }
}

/// On arm64 the tracer cannot tell what such a signal has interrupted.
#[cfg(target_arch = "x86_64")]
#[test]
fn an_ignored_signal_does_not_interrupt_a_wait() {
    let container = Container::new();
    let subject = &container.subject;
    let epoll = subject.result(&crate::call!(SYS_epoll_create1, 0));
    container.inject(&[container.skew(HOUR, REALTIME)]);
    subject.send(&crate::call!(SYS_epoll_wait, epoll, vec![0_u8; 16], 1, 300));
    thread::sleep(Duration::from_millis(100));
    kill(subject.pid(), Signal::SIGCHLD).unwrap();
    assert_eq!(subject.receive().result, 0);
}
