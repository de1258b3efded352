//! IO faults that stop only the calls that they name.

use std::thread;
use std::time::Duration;

use faultline_probe::subject::Request::{self, InFork, InThread, Repeat};
use faultline_proto::io_fault::Action::{Delay, Errno};
use faultline_proto::io_fault::Method::Fsync;
use nix::libc;

use super::io::{FAILED, HOST_DOWN};
use crate::call;
use crate::rig::subject::{Container, MILLISECOND, eventually};

#[test]
fn a_fault_on_fsync_stops_no_other_call_unless_the_thread_blocks_signals() {
    let container = Container::new();
    let subject = &container.subject;
    let fsync = call!(SYS_fsync, subject.open(&container.path("file"), 0));
    let stops_in_a_thousand_calls = || {
        let switches = || {
            let status = subject.read("status");
            let count = status
                .lines()
                .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            count.unwrap().trim().parse::<u64>().unwrap()
        };
        let before = switches();
        subject.ask(&Repeat(1000, call!(SYS_getppid).into()));
        switches() - before
    };
    let faults = [
        container.io(&[Fsync], Delay(10 * MILLISECOND)),
        container.io(&[Fsync], Errno(HOST_DOWN)),
    ];
    assert_eq!(container.inject(&faults)[0].message, "");
    let assert_is_hit = |request: &Request| {
        let reply = subject.ask(request);
        assert!(
            reply.result == FAILED && reply.milliseconds >= 10.0,
            "{request:?}: {reply:?}"
        );
    };
    assert!(stops_in_a_thousand_calls() < 10);
    [
        fsync.clone(),
        InThread(fsync.clone().into()),
        InFork(fsync.clone().into()),
    ]
    .iter()
    .for_each(assert_is_hit);

    subject.ask(&call!(
        SYS_rt_sigprocmask,
        libc::SIG_BLOCK,
        vec![0xff_u8; 8],
        0,
        8
    ));
    eventually("stops at every call", || {
        stops_in_a_thousand_calls() >= 2000
    });
    assert_is_hit(&fsync);
    subject.ask(&call!(
        SYS_rt_sigprocmask,
        libc::SIG_UNBLOCK,
        vec![0xff_u8; 8],
        0,
        8
    ));
    eventually("no more stops", || stops_in_a_thousand_calls() < 10);
    assert_is_hit(&fsync);
    assert_eq!(container.recover(), [5, 5]);
}

#[test]
fn a_thread_that_blocks_signals_only_around_its_calls_is_soon_hit_every_time() {
    let all = vec![0xff_u8; 8];
    for takes_signals in [false, true] {
        let container = Container::new();
        let subject = &container.subject;
        let fsync = call!(SYS_fsync, subject.open(&container.path("file"), 0));
        let is_hit = || {
            subject.ask(&call!(SYS_rt_sigprocmask, libc::SIG_BLOCK, all, 0, 8));
            let result = subject.result(&fsync);
            let no_wait = vec![0_u8; 16];
            let is_signalled = takes_signals
                && subject.result(&call!(SYS_rt_sigtimedwait, all, 0, no_wait, 8)) > 0;
            subject.ask(&call!(SYS_rt_sigprocmask, libc::SIG_UNBLOCK, all, 0, 8));
            thread::sleep(Duration::from_millis(50));
            result == FAILED && !is_signalled
        };
        let fault = [container.io(&[Fsync], Errno(HOST_DOWN))];
        container.inject(&fault);
        eventually("a hit", is_hit);
        assert!((0..25).all(|_| is_hit()));
        assert!(
            container.inject(&fault)[0]
                .message
                .contains("escaped the fault")
        );
    }
}
