//! IO faults that delay or fail calls.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use faultline_probe::subject::Request::{self, InExec, InFork, InThread, Repeat};
use faultline_proto::IoFault;
use faultline_proto::definition::Effect;
use faultline_proto::io_fault::Action::{Delay, Errno};
use faultline_proto::io_fault::Method::{self, *};
use nix::libc::{self, AT_FDCWD as CWD};

use crate::call;
use crate::rig::subject::{Container, MILLISECOND, Subject, eventually};

/// No call gives this error by itself.
pub const HOST_DOWN: u32 = libc::EHOSTDOWN as u32;
pub const FAILED: i64 = -(libc::EHOSTDOWN as i64);

/// Returns calls of each method on files in `folder`. Their true results do not matter.
fn calls(subject: &Subject, folder: &str) -> Vec<(Method, Request)> {
    let path = |name| format!("{folder}/{name}");
    let name = path("file");
    let absent = path("absent");
    let file = subject.open(&name, 0);
    let closed = subject.open(&name, 0);
    let directory = subject.result(&call!(SYS_openat, CWD, folder, libc::O_DIRECTORY));
    let buffer = vec![0_u8; 512];
    vec![
        (Access, call!(SYS_faccessat, CWD, name, 0)),
        (
            Create,
            call!(SYS_openat, directory, "file", libc::O_CREAT | libc::O_EXCL),
        ),
        (Flush, call!(SYS_close, closed)),
        (Fsync, call!(SYS_fsync, file)),
        (Fsync, call!(SYS_fdatasync, file)),
        (Getattr, call!(SYS_fstat, file, buffer)),
        (
            Getattr,
            call!(SYS_statx, file, "", libc::AT_EMPTY_PATH, 0, buffer),
        ),
        (
            Getattr,
            call!(SYS_newfstatat, directory, "./file", buffer, 0),
        ),
        (Getxattr, call!(SYS_getxattr, name, "user.a", buffer, 1)),
        (Link, call!(SYS_linkat, CWD, absent, CWD, "/absent", 0)),
        (Listxattr, call!(SYS_flistxattr, file, buffer, 1)),
        (Mkdir, call!(SYS_mkdirat, CWD, name, 0)),
        (Mknod, call!(SYS_mknodat, CWD, name, 0, 0)),
        (Open, call!(SYS_openat, CWD, absent, 0)),
        (Opendir, call!(SYS_openat, CWD, absent, libc::O_DIRECTORY)),
        (Read, call!(SYS_pread64, file, buffer, 1, 0)),
        (Readdir, call!(SYS_getdents64, directory, buffer, 512)),
        (Readlink, call!(SYS_readlinkat, CWD, name, buffer, 512)),
        (Removexattr, call!(SYS_fremovexattr, file, "user.a")),
        (Rename, call!(SYS_renameat2, CWD, "/absent", CWD, absent, 0)),
        (Rmdir, call!(SYS_unlinkat, CWD, absent, libc::AT_REMOVEDIR)),
        (Setattr, call!(SYS_ftruncate, file, 0)),
        (Setattr, call!(SYS_utimensat, file, 0, 0, 0)),
        (Setxattr, call!(SYS_fsetxattr, file, "user.a", "b", 1, 0)),
        (Statfs, call!(SYS_statfs, name, buffer)),
        (Symlink, call!(SYS_symlinkat, "/absent", CWD, name)),
        (Unlink, call!(SYS_unlinkat, CWD, absent, 0)),
        (Write, call!(SYS_write, file, "a", 1)),
        (Lookup, call!(SYS_chdir, absent)),
    ]
}

fn all_methods() -> Vec<Method> {
    (1..)
        .map_while(|number| Method::try_from(number).ok())
        .collect()
}

#[test]
fn each_method_fails_its_own_calls_and_no_others_and_none_outside_the_volume() {
    let container = Container::new();
    let subject = &container.subject;
    for method in all_methods().into_iter().filter(|method| *method != Lookup) {
        let inside = calls(subject, &container.volume);
        container.inject(&[container.io(&[method], Errno(HOST_DOWN))]);
        for (of_call, call) in &inside {
            assert_eq!(
                subject.result(call) == FAILED,
                *of_call == method,
                "{method:?} and {of_call:?}"
            );
        }
        let count = inside
            .iter()
            .filter(|(of_call, _)| *of_call == method)
            .count();
        assert!(
            count > 0 && container.recover() == [count as u64],
            "{method:?}"
        );
    }
    let inside = calls(subject, &container.volume);
    let outside = calls(subject, &container.outside);
    container.inject(&[container.io(&all_methods(), Errno(HOST_DOWN))]);
    for ((method, inside), (_, outside)) in inside.iter().zip(&outside) {
        assert!(
            subject.result(inside) == FAILED && subject.result(outside) != FAILED,
            "{method:?}"
        );
    }
}

#[test]
fn each_method_is_delayed_once_for_each_call() {
    let container = Container::new();
    let subject = &container.subject;
    let cheap: Vec<_> = all_methods()
        .into_iter()
        .filter(|method| ![Read, Write, Flush].contains(method))
        .collect();
    for methods in [all_methods(), cheap] {
        let inside = calls(subject, &container.volume);
        container.inject(&[container.io(&methods, Delay(20 * MILLISECOND))]);
        let named: Vec<_> = inside
            .iter()
            .filter(|(method, _)| methods.contains(method))
            .collect();
        for (method, call) in &named {
            assert!(subject.ask(call).milliseconds >= 20.0, "{method:?}");
        }
        assert_eq!(container.recover(), [named.len() as u64]);
    }
}

#[test]
fn a_failed_call_does_not_happen_and_paths_are_resolved_as_the_program_sees_them() {
    let container = Container::new();
    let subject = &container.subject;
    let outside = &container.outside;
    let alias = format!("{outside}/alias");
    symlink(&container.volume, &alias).unwrap();
    for name in [
        container.path("a.wal"),
        container.path("a.txt"),
        format!("{outside}/b.wal"),
    ] {
        fs::write(name, "old").unwrap();
    }
    symlink(format!("{outside}/b.wal"), container.path("out.wal")).unwrap();
    subject.ask(&call!(SYS_chdir, container.volume));
    container.inject(&[Effect::Io(IoFault {
        volume_path: alias.clone(),
        path: format!("{alias}/**/*.wal"),
        ..container.io_fault(&[Setattr], Errno(HOST_DOWN))
    })]);
    for (path, expected) in [
        ("a.wal", FAILED),
        ("../data/a.wal", FAILED),
        (&format!("{alias}/a.wal"), FAILED),
        ("a.txt", 0),
        ("out.wal", 0),
    ] {
        let truncate = Box::new(call!(SYS_truncate, path, 0));
        for request in [
            InThread(truncate.clone()),
            InFork(truncate.clone()),
            InExec(truncate),
        ] {
            assert_eq!(subject.result(&request), expected, "{request:?}");
        }
    }
    assert_eq!(fs::read_to_string(container.path("a.wal")).unwrap(), "old");
}

#[test]
fn delays_add_up_the_first_error_wins_and_a_share_is_drawn_for_each_call() {
    let container = Container::new();
    let subject = &container.subject;
    let write = call!(
        SYS_pwrite64,
        subject.open(&container.path("file"), 0),
        "a",
        1,
        0
    );
    let on_write = |action| container.io(&[Write], action);
    let delay = |milliseconds| on_write(Delay(milliseconds * MILLISECOND));
    container.inject(&[
        delay(30),
        on_write(Errno(HOST_DOWN)),
        delay(20),
        on_write(Errno(5)),
    ]);
    let replies = [(); 5].map(|()| subject.ask(&write));
    let least = replies
        .iter()
        .map(|reply| reply.milliseconds)
        .fold(f64::MAX, f64::min);
    assert!(
        replies.iter().all(|reply| reply.result == FAILED) && (50.0..55.0).contains(&least),
        "{replies:?}"
    );
    assert_eq!(container.recover(), [5, 5, 5, 0]);

    container.inject(&[Effect::Io(IoFault {
        probability: 0.25,
        ..container.io_fault(&[Write], Errno(1))
    })]);
    let failures = (2000 - subject.result(&Repeat(2000, write.clone().into()))) / 2;
    assert!(
        (400..600).contains(&failures) && container.recover() == [failures.cast_unsigned()],
        "{failures}"
    );

    container.inject(&[delay(3_600_000), on_write(Errno(HOST_DOWN))]);
    subject.send(&write);
    assert!(subject.is_silent_for(Duration::from_millis(200)));
    container.inject(&[delay(1)]);
    subject.receive();
    assert_eq!(
        subject.result(&write),
        1,
        "an edit releases a call, and a withdrawn error is gone"
    );
}

#[test]
fn what_escapes_or_slows_the_container_is_warned_of() {
    let container = Container::new();
    let subject = &container.subject;
    let file = subject.open(&container.path("file"), 0);
    let fault = [container.io(&[Write], Delay(1))];
    let caveats = || container.inject(&fault).remove(0).message;
    assert_eq!(
        caveats(),
        "tracing slows every system call in the container, matched or not"
    );
    subject.ask(&call!(
        SYS_mmap,
        0,
        4096,
        libc::PROT_READ,
        libc::MAP_SHARED,
        file,
        0
    ));
    subject.ask(&call!(SYS_io_setup, 1, vec![0_u8; 8]));
    let ring = subject.result(&call!(SYS_io_uring_setup, 1, vec![0_u8; 120]));
    subject.ask(&call!(
        SYS_mmap,
        0,
        64,
        libc::PROT_READ,
        libc::MAP_SHARED,
        ring,
        0
    ));
    eventually("every warning", || {
        std::thread::sleep(Duration::from_millis(200));
        ["maps matching files", "io_submit", "io_uring"]
            .iter()
            .all(|cause| caveats().contains(cause))
    });
}
