//! IO faults that falsify attributes or data.

use std::fs;
use std::mem::offset_of;
use std::os::unix::fs::symlink;

use faultline_proto::io_fault::Action;
use faultline_proto::io_fault::Method::{Getattr, Read, Readlink, Write};
use faultline_proto::{FileAttributes, FileTime, Mistake};
use nix::libc::{self, AT_FDCWD as CWD, stat, statx};

use crate::call;
use crate::rig::subject::Container;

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
