//! Fills.

use std::fs;

use faultline_proto::DiskFill;
use faultline_proto::definition::Effect;
use faultline_proto::disk_fill::Size;
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::statvfs::statvfs;

use crate::call;
use crate::rig::Daemon;
use crate::rig::subject::{Container, eventually};

pub fn fill(container: &Container, path: &str, size: Size) -> Effect {
    Effect::Fill(DiskFill {
        container_id: container.id(),
        volume_path: path.into(),
        size: Some(size),
    })
}

pub fn free_kibibytes(path: &str) -> u64 {
    let volume = statvfs(path).unwrap();
    (volume.blocks_free() * volume.fragment_size()) >> 10
}

#[test]
fn a_fill_takes_its_size_follows_edits_and_leaves_the_data_whole() {
    let container = Container::new();
    let volume = &container.volume;
    let data = vec![7; 1 << 20];
    for name in ["kept", "freed"] {
        fs::write(container.path(name), &data).unwrap();
    }
    let file = container.subject.open(&container.path("new"), 0);
    for (size, free_mebibytes, is_short) in [
        (Size::Percent(50), 6, false),
        (Size::Bytes(1 << 20), 13, false),
        (Size::Bytes(u64::MAX), 0, true),
        (Size::Percent(100), 0, false),
    ] {
        let report = container
            .inject(&[fill(&container, volume, size)])
            .remove(0);
        assert_eq!(free_kibibytes(volume), free_mebibytes << 10, "{size:?}");
        assert_eq!(
            report.message.contains("less free space"),
            is_short,
            "{size:?}"
        );
    }
    let write = call!(SYS_write, file, "a", 1);
    assert_eq!(container.subject.result(&write), -i64::from(libc::ENOSPC));
    assert_eq!(
        fs::read_dir(volume).unwrap().count(),
        3,
        "the fill has no name"
    );
    fs::remove_file(container.path("freed")).unwrap();
    eventually("the freed space to be taken", || {
        free_kibibytes(volume) == 0
    });

    container.recover();
    assert_eq!(free_kibibytes(volume), 15 << 10);
    assert_eq!(container.subject.result(&write), 1);
    assert_eq!(fs::read(container.path("kept")).unwrap(), data);
}

#[test]
fn a_file_system_of_the_node_is_filled_only_if_that_is_allowed() {
    let mut container = Container::new();
    // Once it is also mounted outside the kubelet's folders, the volume is no longer the pod's own.
    let shared = format!("{}/shared", container.outside);
    fs::create_dir(&shared).unwrap();
    container
        .pod
        .run(&format!("mount --bind {} {shared}", container.volume));
    let whole = fill(&container, &container.volume, Size::Percent(100));
    container.assert_refuses(whole.clone(), "safety.allowNodeDiskFill");
    let missing = fill(&container, &container.path("missing"), Size::Bytes(1));
    container.assert_refuses(missing, "is not a directory in the container");
    assert_eq!(free_kibibytes(&shared), 16 << 10);

    container.daemon.end(Signal::SIGTERM);
    container.daemon = Daemon::start(&["--allow-node-disk-fill"]);
    container.inject(&[whole]);
    assert_eq!(free_kibibytes(&shared), 0);
    container.pod.run(&format!("umount {shared}"));
}
