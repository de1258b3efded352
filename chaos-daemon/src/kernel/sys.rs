//! The system calls that nix does not wrap safely. The daemon's other unsafe code is in `ptrace`,
//! `robust_pages`, the clock stub and `faultline-bpf`.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// # Safety
/// `result` must come from a system call that returns a new descriptor.
unsafe fn new_descriptor(result: libc::c_long) -> nix::Result<OwnedFd> {
    let descriptor = RawFd::try_from(Errno::result(result)?).map_err(|_| Errno::EBADF)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// A handle on one process. It keeps referring to that process even if the PID is reused.
pub struct PidFd(pub OwnedFd);

impl PidFd {
    pub fn open(pid: i32) -> nix::Result<Self> {
        // SAFETY: the call takes no pointers, and returns a new descriptor.
        unsafe { new_descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0)) }.map(Self)
    }

    /// Duplicates one of the process's descriptors.
    pub fn duplicate(&self, descriptor: RawFd) -> nix::Result<File> {
        let process = self.0.as_raw_fd();
        // SAFETY: the call takes no pointers, and returns a new descriptor.
        unsafe { new_descriptor(libc::syscall(libc::SYS_pidfd_getfd, process, descriptor, 0)) }
            .map(File::from)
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

/// Mounts tracefs at no path, and returns its root. The mount lasts as long as the descriptor.
pub fn mount_tracefs() -> nix::Result<OwnedFd> {
    const CLOSE_ON_EXEC: u32 = 1;
    const CREATE: u32 = 6;
    let none = std::ptr::null::<libc::c_char>();
    // SAFETY: each pointer is a C string or an allowed null. The first and the last call return new
    // descriptors.
    unsafe {
        let context = new_descriptor(libc::syscall(
            libc::SYS_fsopen,
            c"tracefs".as_ptr(),
            CLOSE_ON_EXEC,
        ))?;
        let context = context.as_raw_fd();
        Errno::result(libc::syscall(
            libc::SYS_fsconfig,
            context,
            CREATE,
            none,
            none,
            0,
        ))?;
        new_descriptor(libc::syscall(libc::SYS_fsmount, context, CLOSE_ON_EXEC, 0))
    }
}

/// Sends `signal` to one thread whenever that thread passes a tracepoint and `filter` holds, for as
/// long as the descriptor is open. The signal's code is `POLL_IN`.
pub fn signal_at_tracepoint(
    tid: i32,
    tracepoint: u64,
    filter: &CStr,
    signal: i32,
) -> nix::Result<OwnedFd> {
    const TYPE_TRACEPOINT: u64 = 2;
    const CLOSE_ON_EXEC: u64 = 8;
    const ENABLE: libc::Ioctl = 0x2400;
    const SET_FILTER: libc::Ioctl = 0x4008_2406;
    const F_SETSIG: i32 = 10;
    const F_SETOWN_EX: i32 = 15;
    const F_OWNER_TID: i32 = 0;
    // The first version of `perf_event_attr`: type and size, config, a period of one event, sample
    // type, read format, and the flag `disabled`.
    let attributes: [u64; 8] = [TYPE_TRACEPOINT | 64 << 32, tracepoint, 1, 0, 0, 1, 0, 0];
    let owner = [F_OWNER_TID, tid];
    // SAFETY: the first call reads the 64 bytes that it is told of, and returns a new descriptor.
    // The others read a C string or the two `int`s of an `f_owner_ex`, or take a number.
    unsafe {
        let opened = libc::syscall(
            libc::SYS_perf_event_open,
            &raw const attributes,
            tid,
            -1,
            -1,
            CLOSE_ON_EXEC,
        );
        let event = new_descriptor(opened)?;
        let raw = event.as_raw_fd();
        Errno::result(libc::ioctl(raw, SET_FILTER, filter.as_ptr()))?;
        Errno::result(libc::fcntl(raw, F_SETOWN_EX, &raw const owner))?;
        Errno::result(libc::fcntl(raw, F_SETSIG, signal))?;
        Errno::result(libc::fcntl(raw, libc::F_SETFL, libc::O_ASYNC))?;
        Errno::result(libc::ioctl(raw, ENABLE, 0))?;
        Ok(event)
    }
}

#[derive(Clone, Copy)]
pub enum Scheduling {
    /// The lowest real-time priority, which runs ahead of every ordinary thread.
    RealTime,
    /// The ordinary policy with the shortest time slice. From Linux 6.12, that lets a thread run
    /// sooner when it wakes, and gives it no more time in all. Older kernels ignore the slice.
    Ordinary,
}

/// Sets the scheduling policy of the calling thread.
pub fn set_scheduling(scheduling: Scheduling) -> nix::Result<()> {
    const SIZE: u64 = 48;
    const FIFO: u64 = 1;
    const SHORTEST_SLICE_NANOS: u64 = 100_000;
    // The first version of `sched_attr`: size and policy, flags, nice value and priority, slice,
    // deadline, and period.
    let attributes: [u64; 6] = match scheduling {
        Scheduling::RealTime => [SIZE | FIFO << 32, 0, 1 << 32, 0, 0, 0],
        Scheduling::Ordinary => [SIZE, 0, 0, SHORTEST_SLICE_NANOS, 0, 0],
    };
    // SAFETY: the call reads the 48 bytes that it is told of.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) })
        .map(drop)
}
