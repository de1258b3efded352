//! Rewrites the attributes that a call of the `stat` family has returned.

use std::mem::offset_of;

use faultline_proto::{FileAttributes, FileTime};
use nix::libc::{self, stat, statx};

use crate::kernel::ptrace::Tid;

/// The offsets of the fields. The seconds of a time are followed by its nanoseconds.
pub struct Layout {
    bytes: usize,
    inode: usize,
    size: usize,
    blocks: usize,
    times: [usize; 3],
    mode: usize,
    links: usize,
    user: usize,
    group: usize,
    device: usize,
    /// Whether the device is two numbers, major and minor.
    is_device_split: bool,
}

pub const STAT: Layout = Layout {
    bytes: size_of::<stat>(),
    inode: offset_of!(stat, st_ino),
    size: offset_of!(stat, st_size),
    blocks: offset_of!(stat, st_blocks),
    times: [
        offset_of!(stat, st_atime),
        offset_of!(stat, st_mtime),
        offset_of!(stat, st_ctime),
    ],
    mode: offset_of!(stat, st_mode),
    links: offset_of!(stat, st_nlink),
    user: offset_of!(stat, st_uid),
    group: offset_of!(stat, st_gid),
    device: offset_of!(stat, st_rdev),
    is_device_split: false,
};

pub const STATX: Layout = Layout {
    bytes: offset_of!(statx, stx_dev_major),
    inode: offset_of!(statx, stx_ino),
    size: offset_of!(statx, stx_size),
    blocks: offset_of!(statx, stx_blocks),
    times: [
        offset_of!(statx, stx_atime),
        offset_of!(statx, stx_mtime),
        offset_of!(statx, stx_ctime),
    ],
    mode: offset_of!(statx, stx_mode),
    links: offset_of!(statx, stx_nlink),
    user: offset_of!(statx, stx_uid),
    group: offset_of!(statx, stx_gid),
    device: offset_of!(statx, stx_rdev_major),
    is_device_split: true,
};

/// Returns whether the thread's buffer was rewritten.
pub fn rewrite(tid: Tid, address: u64, layout: &Layout, attributes: &FileAttributes) -> bool {
    let mut buffer = tid.read(address, layout.bytes);
    if buffer.len() < layout.bytes {
        return false;
    }
    apply(&mut buffer, layout, attributes);
    tid.write(address, &buffer).is_ok()
}

/// Both architectures are little-endian, so a field that is wider than its value keeps its zeros.
fn apply(buffer: &mut [u8], layout: &Layout, attributes: &FileAttributes) {
    let true_mode = u32::from(u16::from_le_bytes([
        buffer[layout.mode],
        buffer[layout.mode + 1],
    ]));
    let mode = attributes.file_type.unwrap_or(true_mode) & libc::S_IFMT
        | attributes.permissions.unwrap_or(true_mode) & !libc::S_IFMT;
    let device = attributes.device.map(u64::from).map(|device| {
        if layout.is_device_split {
            u64::from(libc::major(device)) | u64::from(libc::minor(device)) << 32
        } else {
            device
        }
    });
    let mut put = |offset: usize, width: usize, value: Option<u64>| {
        if let Some(value) = value {
            buffer[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
    };
    put(layout.mode, 2, Some(mode.into()));
    put(layout.inode, 8, attributes.inode);
    put(layout.size, 8, attributes.size);
    put(layout.blocks, 8, attributes.blocks);
    put(layout.device, 8, device);
    put(layout.links, 4, attributes.links.map(u64::from));
    put(layout.user, 4, attributes.user.map(u64::from));
    put(layout.group, 4, attributes.group.map(u64::from));
    let times = [attributes.accessed, attributes.modified, attributes.changed];
    for (offset, time) in layout.times.into_iter().zip(times) {
        if let Some(FileTime {
            seconds,
            nanoseconds,
        }) = time
        {
            put(offset, 8, Some(seconds.cast_unsigned()));
            put(offset + 8, 4, Some(nanoseconds.into()));
        }
    }
}
