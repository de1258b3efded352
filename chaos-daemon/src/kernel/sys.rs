//! The system calls that nix does not wrap safely. The daemon's only other unsafe code is in
//! `faultline-bpf`.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A handle on one process. It keeps referring to that process even if the PID is reused.
pub struct PidFd(pub OwnedFd);

impl PidFd {
    pub fn open(pid: i32) -> nix::Result<Self> {
        // SAFETY: the call takes no pointers.
        let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
        let fd = RawFd::try_from(fd).map_err(|_| Errno::EBADF)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn kill(&self) -> nix::Result<()> {
        let no_info = std::ptr::null::<libc::siginfo_t>();
        // SAFETY: the only pointer is null, which the call allows.
        let result = unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.0.as_raw_fd(),
                libc::SIGKILL,
                no_info,
                0,
            )
        };
        Errno::result(result).map(drop)
    }
}

/// Makes a TAP device that lasts as long as `tun`. Its frames start with a virtio header.
pub fn create_tap(tun: &File, name: &CStr) -> nix::Result<()> {
    #[allow(
        clippy::cast_possible_truncation,
        reason = "the flags are a 16-bit field"
    )]
    const FLAGS: i16 =
        (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | libc::IFF_TUN_EXCL) as i16;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: FLAGS },
    };
    if name.count_bytes() >= libc::IFNAMSIZ {
        return Err(Errno::ENAMETOOLONG);
    }
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.to_bytes()) {
        *slot = libc::c_char::from_ne_bytes([*byte]);
    }
    // SAFETY: the request is a whole `ifreq` that outlives the call.
    Errno::result(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })
        .map(drop)
}

/// With offloads off, the kernel segments and checksums each packet before handing it over.
pub fn set_tap_offloads(tap: &File, on: bool) -> nix::Result<()> {
    let all = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
    let offloads = libc::c_ulong::from(if on { all } else { 0 });
    // SAFETY: this request takes its argument by value.
    Errno::result(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) }).map(drop)
}

pub fn unacknowledged_bytes(socket: &impl AsRawFd) -> nix::Result<libc::c_int> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`, which outlives the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })
        .map(|_| bytes)
}

/// Makes a TCP socket take no more data while this much of it is still unsent.
pub fn set_max_unsent_bytes(socket: &impl AsRawFd, bytes: libc::c_int) -> nix::Result<()> {
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes)
}

/// Makes `bind` with port 0 leave the choice of a port to `connect`.
pub fn defer_port_choice(socket: &impl AsRawFd) -> nix::Result<()> {
    set_option(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)
}

fn set_option(socket: &impl AsRawFd, level: i32, name: i32, value: libc::c_int) -> nix::Result<()> {
    let value = (&raw const value).cast();
    // SAFETY: the value is an `int`, which has 4 bytes and outlives the call.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, 4) }).map(drop)
}

/// Registers a socket of any kind with the runtime, so that its events can be awaited.
pub fn register(socket: Socket, interest: Interest) -> std::io::Result<AsyncFd<Socket>> {
    // SAFETY: the socket owns its descriptor, which therefore stays open while it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}
