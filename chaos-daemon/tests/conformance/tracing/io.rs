//! IO faults.

use std::fs;
use std::mem::offset_of;
use std::os::unix::fs::symlink;
use std::time::Duration;

use faultline_probe::subject::Request::{self, InExec, InFork, InThread, Repeat};
use faultline_proto::definition::Effect;
use faultline_proto::io_fault::Action::{self, Delay, Errno};
use faultline_proto::io_fault::Method::{self, *};
use faultline_proto::{FileAttributes, FileTime, IoFault, Mistake};
use nix::libc::{self, AT_FDCWD as CWD, stat, statx};

use crate::call;
use crate::rig::subject::{Container, MILLISECOND, Subject, eventually};

/// No call gives this error by itself.
const HOST_DOWN: u32 = libc::EHOSTDOWN as u32;
const FAILED: i64 = -(libc::EHOSTDOWN as i64);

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
fn stat_and_statx_report_each_attribute_and_the_file_is_unchanged() {
    let container = Container::new();
    let subject = &container.subject;
    let path = container.path("file");
    fs::write(&path, "abc").unwrap();
    let time = |seconds| {
        Some(FileTime {
            seconds,
            nanoseconds: 5,
        })
    };
    let all = FileAttributes {
        inode: Some(11),
        size: Some(1 << 40),
        blocks: Some(13),
        accessed: time(14),
        modified: time(15),
        changed: time(16),
        file_type: Some(libc::S_IFIFO),
        permissions: Some(0o110),
        links: Some(17),
        user: Some(18),
        group: Some(19),
        device: Some(0x0814),
    };
    let read = |request, fields: &[(usize, usize)]| {
        let buffer = subject.ask(&request).buffers.remove(1);
        let number = |&(at, width): &(usize, usize)| {
            buffer[at..][..width]
                .iter()
                .rfold(0, |sum, byte| sum << 8 | u64::from(*byte))
        };
        fields.iter().map(number).collect::<Vec<_>>()
    };
    macro_rules! fields {
        ($type:ty: $($($field:ident).+ / $width:literal),+) => { &[$((offset_of!($type, $($field).+), $width)),+] };
    }
    let by_stat = || {
        read(
            call!(SYS_newfstatat, CWD, path, vec![0_u8; 256], 0),
            fields!(stat: st_mode/2, st_size/8, st_ino/8, st_blocks/8, st_atime/8, st_mtime/8, st_ctime/8, st_ctime_nsec/8, st_nlink/4, st_uid/4, st_gid/4, st_rdev/8),
        )
    };
    let by_statx = || {
        read(
            call!(SYS_statx, CWD, path, 0, 0x7ff, vec![0_u8; 256]),
            fields!(statx: stx_mode/2, stx_size/8, stx_ino/8, stx_blocks/8, stx_atime/8, stx_mtime/8, stx_ctime/8, stx_ctime.tv_nsec/4, stx_nlink/4, stx_uid/4, stx_gid/4, stx_rdev_major/4, stx_rdev_minor/4),
        )
    };
    let before = by_stat();
    container.inject(&[container.io(&[Getattr], Action::Attributes(all))]);
    let common = [0o010_110, 1 << 40, 11, 13, 14, 15, 16, 5, 17, 18, 19];
    assert_eq!(by_stat(), [&common[..], &[0x0814]].concat());
    assert_eq!(by_statx(), [&common[..], &[8, 0x14]].concat());

    let only_permissions = FileAttributes {
        permissions: Some(0),
        ..FileAttributes::default()
    };
    container.inject(&[container.io(&[Getattr], Action::Attributes(only_permissions))]);
    assert_eq!(by_stat(), [&[0o100_000], &before[1..]].concat());
    assert_eq!((container.recover(), by_stat()), (vec![3], before));
}

#[test]
fn a_mistake_spoils_a_reads_buffer_or_the_written_part_of_the_file_and_nothing_else() {
    let container = Container::new();
    let subject = &container.subject;
    let path = container.path("file");
    let mistake = |method, is_random| {
        let mistake = Mistake {
            is_random,
            max_runs: 2,
            max_run_bytes: 10,
        };
        container.inject(&[container.io(&[method], Action::Mistake(mistake))]);
    };
    let zeros = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| usize::from(*byte == 0))
            .sum::<usize>()
    };
    let data = vec![1_u8; 100];
    fs::write(&path, &data).unwrap();
    symlink("a".repeat(100), container.path("link")).unwrap();
    let file = subject.open(&path, 0);
    let room = vec![9_u8; 150];
    for (method, request, skipped) in [
        (Read, call!(SYS_pread64, file, room, 150, 0), 0),
        (
            Read,
            call!(SYS_preadv, file, vec![vec![9_u8; 30]; 5], 5, 0),
            0,
        ),
        (
            Readlink,
            call!(SYS_readlinkat, CWD, container.path("link"), room, 150),
            1,
        ),
    ] {
        mistake(method, false);
        for _ in 0..20 {
            let bytes = subject.ask(&request).buffers[skipped..].concat();
            assert!(
                (1..=20).contains(&zeros(&bytes)) && bytes[100..] == [9; 50],
                "{request:?}"
            );
        }
    }
    mistake(Read, true);
    let bytes = [(); 20].map(|()| {
        subject
            .ask(&call!(SYS_pread64, file, room, 100, 0))
            .buffers
            .concat()
    });
    assert!(
        bytes
            .concat()
            .iter()
            .filter(|byte| ![0, 1, 9].contains(*byte))
            .count()
            > 20
    );
    assert_eq!(fs::read(&path).unwrap(), data);

    let appending = subject.open(&path, libc::O_APPEND);
    subject.ask(&call!(SYS_lseek, file, 100, libc::SEEK_SET));
    mistake(Write, false);
    for request in [
        call!(SYS_write, file, data, 100),
        call!(SYS_pwrite64, file, data, 100, 100),
        call!(SYS_writev, appending, vec![vec![1_u8; 50]; 2], 2),
        call!(SYS_pwrite64, appending, data, 100, 0),
    ] {
        fs::write(&path, &data).unwrap();
        assert_eq!(
            subject.ask(&request).buffers.concat(),
            data,
            "the writer's buffer"
        );
        let stored = fs::read(&path).unwrap();
        assert!(
            stored.len() == 200 && stored[..100] == data && (1..=20).contains(&zeros(&stored)),
            "{request:?}"
        );
    }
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

/// On arm64 every IO fault stops every call.
#[cfg(target_arch = "x86_64")]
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
