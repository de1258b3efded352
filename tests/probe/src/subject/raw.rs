//! System calls made with no library in between that could hide or repeat their results.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::{mem, ptr};

use nix::errno::Errno;
use nix::libc;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork};

use super::Argument;

const SECOND: i64 = 1_000_000_000;

fn address<T>(values: &mut [T]) -> i64 {
    (values.as_mut_ptr().expose_provenance() as u64).cast_signed()
}

fn syscall(number: i64, words: &[i64]) -> i64 {
    let word = |index: usize| words.get(index).copied().unwrap_or(0);
    // SAFETY: this program exists to make the calls that a test names, which passes buffers of the
    // sizes that they need.
    match unsafe { libc::syscall(number, word(0), word(1), word(2), word(3), word(4), word(5)) } {
        -1 => -i64::from(Errno::last_raw()),
        result => result,
    }
}

pub fn call(number: i64, arguments: &[Argument], buffers: &mut Vec<Vec<u8>>) -> i64 {
    let mut vectors = Vec::new();
    let mut keep = |bytes: &Vec<u8>| {
        let mut copy = bytes.clone();
        let iovec = [address(&mut copy), (copy.len() as u64).cast_signed()];
        buffers.push(copy);
        iovec
    };
    let word = |argument: &Argument| match argument {
        Argument::Number(number) => *number,
        Argument::Bytes(bytes) => keep(bytes)[0],
        Argument::Vector(parts) => {
            let mut vector: Vec<_> = parts.iter().map(&mut keep).collect();
            let word = address(&mut vector);
            vectors.push(vector);
            word
        }
    };
    syscall(number, &arguments.iter().map(word).collect::<Vec<_>>())
}

pub fn true_time(clock: i32) -> i64 {
    let mut time = [0_i64; 2];
    syscall(libc::SYS_clock_gettime, &[clock.into(), address(&mut time)]);
    time[0] * SECOND + time[1]
}

/// Returns a negative number if the time is not well formed.
pub fn read_clock(clock: i32) -> i64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    if (0..SECOND).contains(&time.tv_nsec) {
        time.tv_sec * SECOND + time.tv_nsec
    } else {
        -1
    }
}

pub fn skew(clock: i32) -> i64 {
    read_clock(clock) - true_time(clock)
}

pub fn gettimeofday() -> i64 {
    let mut time = libc::timeval {
        tv_sec: 0,
        tv_usec: 0,
    };
    // SAFETY: the call writes one `timeval`.
    unsafe { libc::gettimeofday(&raw mut time, ptr::null_mut()) };
    time.tv_sec * SECOND + time.tv_usec * 1000
}

pub fn time() -> i64 {
    // SAFETY: the call allows a null pointer.
    unsafe { libc::time(ptr::null_mut()) * SECOND }
}

pub fn wait_until(time: i64, on_futex: bool) -> i64 {
    let mut deadline = [time / SECOND, time % SECOND];
    let deadline = address(&mut deadline);
    if !on_futex {
        return syscall(
            libc::SYS_clock_nanosleep,
            &[0, libc::TIMER_ABSTIME.into(), deadline],
        );
    }
    let operation = libc::FUTEX_WAIT_BITSET | libc::FUTEX_CLOCK_REALTIME;
    let mut futex = [0_u32];
    loop {
        // Nothing wakes this futex, so a result of 0 is a spurious wake-up.
        match syscall(
            libc::SYS_futex,
            &[address(&mut futex), operation.into(), 0, deadline, 0, -1],
        ) {
            0 => {}
            result => return result,
        }
    }
}

pub fn install_filter(number: i64, action: u32) -> i64 {
    let instruction = |code: u32, if_false: u32, constant: u32| {
        u64::from(code | if_false << 24) | u64::from(constant) << 32
    };
    let number = (number.cast_unsigned() & 0xffff_ffff) as u32;
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, number),
        instruction(libc::BPF_RET, 0, action),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let mut program = [4, address(&mut filter)];
    syscall(
        libc::SYS_seccomp,
        &[
            libc::SECCOMP_SET_MODE_FILTER.into(),
            0,
            address(&mut program),
        ],
    )
}

pub fn crash() -> i64 {
    // SAFETY: the write is meant to fault, and nothing runs after it. Rust's own handler is removed.
    unsafe {
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        ptr::write_volatile(ptr::without_provenance_mut::<u8>(8), 1);
    }
    0
}

pub fn in_fork(work: impl FnOnce() -> i64) -> io::Result<i64> {
    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: the child does work that takes no lock but the allocator's, which the C library
    // prepares for a fork, and then exits at once.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        _ = writer.write_all(&work().to_ne_bytes());
        // SAFETY: the call takes no pointers.
        unsafe { libc::_exit(0) }
    };
    drop(writer);
    let mut result = [0; 8];
    reader.read_exact(&mut result)?;
    waitpid(child, None)?;
    Ok(i64::from_ne_bytes(result))
}

/// Handles a real-time signal, of which the kernel queues every one that is sent. Returns its number.
pub fn handle_queued_signal(handler: extern "C" fn(i32)) -> i32 {
    // SAFETY: all zeros is a valid `sigaction`, and the caller's handler is safe in a signal.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(libc::SIGRTMIN(), &raw const action, ptr::null_mut());
    }
    libc::SIGRTMIN()
}

pub fn signal_thread(thread: i32, signal: i32) {
    syscall(
        libc::SYS_tgkill,
        &[std::process::id().into(), thread.into(), signal.into()],
    );
}
