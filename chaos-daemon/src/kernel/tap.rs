//! Creates TAP devices.

use std::ffi::CStr;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use nix::libc;

use super::netns::Netns;
use super::sys;

pub fn open(netns: &Netns, name: &CStr) -> io::Result<File> {
    // The device is made in the namespace that its descriptor was opened in.
    let tun = netns.open(|| {
        OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun")
    })?;
    sys::create_tap(&tun, name)?;
    Ok(tun)
}
