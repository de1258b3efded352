//! A container in which a fault could not be safe is refused, and is left as it was.

use std::fs::File;
use std::os::unix::fs::FileExt;

use faultline_probe::subject::Request::{Filter, Skew};
use faultline_proto::io_fault::{Action, Method};
use nix::libc::{self, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS};

use crate::call;
use crate::rig::subject::{Container, HOUR, Subject, vdso_addresses};

#[test]
fn a_seccomp_filter_that_would_kill_is_refused_and_one_that_denies_is_not() {
    let container = Container::new();
    let subject = &container.subject;
    let write = call!(SYS_write, subject.open(&container.path("file"), 0), "a", 1);
    let failure = [container.io(&[Method::Write], Action::Errno(5))];
    let filter = |number, action| assert_eq!(subject.result(&Filter { number, action }), 0);
    filter(-1, SECCOMP_RET_ERRNO | 1);
    container.inject(&failure);
    assert_eq!(subject.result(&write), -5);

    filter(-1, SECCOMP_RET_KILL_PROCESS);
    assert_eq!(
        subject.result(&write),
        1,
        "a filter that comes later is noticed too"
    );
    assert!(
        container.inject(&failure)[0]
            .message
            .contains("escapes the fault: the seccomp filter")
    );
    container.recover();
    container.assert_refuses(
        failure[0].clone(),
        "the seccomp filter of probe could kill it",
    );
    container.inject(&[container.io(&[Method::Write], Action::Delay(1))]);
    container.recover();

    filter(libc::SYS_mmap, SECCOMP_RET_KILL_PROCESS);
    container.assert_refuses(container.skew(HOUR, &[0]), "its seccomp filter forbids");
    assert_eq!(subject.minutes(&Skew(0)), 0);
    subject.assert_untouched();
}

#[test]
fn another_tracer_a_changed_vdso_and_a_time_before_zero_are_refused() {
    let container = Container::new();
    container.assert_refuses(container.skew(-900_000 * HOUR, &[1]), "below zero");

    let traced = Subject::start(&container.pod, "");
    // This request makes the test the program's tracer.
    assert_eq!(traced.result(&call!(SYS_ptrace, 0)), 0);
    container.assert_refuses(container.freeze(), "probe is already traced by");
    drop(traced);

    let changed = Subject::start(&container.pod, "");
    let process = changed.process.id().to_string();
    let memory = File::options()
        .write(true)
        .open(format!("/proc/{process}/mem"))
        .unwrap();
    memory
        .write_all_at(b"x", vdso_addresses(&process).start + 15)
        .unwrap();
    container.assert_refuses(container.skew(HOUR, &[0]), "its vDSO is unknown");
    assert_eq!(changed.minutes(&Skew(0)), 0);
    container.subject.assert_untouched();
}
