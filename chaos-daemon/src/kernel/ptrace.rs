//! The system calls with which a tracer controls a thread.
//!
//! nix is not used for them, because its wrappers cannot pass on a real-time signal.
#![allow(unsafe_code)]

use std::io::{IoSlice, IoSliceMut};
use std::{fmt, mem, ptr};

use nix::errno::Errno;
use nix::libc;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

const SECCOMP_GET_FILTER: u32 = 0x420c;
const GET_SYSCALL_INFO: u32 = 0x420e;
const GET_RSEQ_CONFIGURATION: u32 = 0x420f;
const MAX_FILTER_INSTRUCTIONS: usize = 4096;
/// With `TRACESYSGOOD`, this is the status of a stop at a system call.
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// Without `TRACESYSGOOD`, the tracer's death would kill a stopped thread with SIGTRAP.
const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC;

/// With this result, the kernel restarts a call, or gives `EINTR` if a signal handler runs.
pub const RESTART_UNLESS_HANDLED: i64 = -514;

/// A thread's ID. A process has the ID of its first thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub i32);

impl fmt::Display for Tid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Exited,
    /// The thread is entering or leaving a system call.
    Syscall,
    /// The thread is about to receive this signal.
    Signal(i32),
    /// The thread was interrupted, or is new, or job control has stopped its process.
    Stopped {
        is_by_job_control: bool,
    },
    /// The thread has made another thread or process.
    Spawned,
    Executed,
}

pub enum SyscallStop {
    Entry {
        call: Call,
        /// The calling convention, as `AUDIT_ARCH_*` names it.
        architecture: u32,
    },
    Exit {
        result: i64,
    },
}

/// Returns some thread's next event, and leaves it in the kernel. If the tracer dies now, the thread
/// still gets the signal that it had stopped for.
pub fn peek() -> Option<(Tid, Event)> {
    wait(libc::P_ALL, 0, libc::WNOWAIT)
}

fn wait(kind: libc::idtype_t, id: i32, flags: i32) -> Option<(Tid, Event)> {
    let flags = flags | libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
    // SAFETY: all zeros is a valid `siginfo_t`, which outlives the call. The call fills in the
    // fields of SIGCHLD or leaves them zero, and only those are read.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        libc::waitid(kind, id.cast_unsigned(), &raw mut info, flags);
        (info.si_pid(), info.si_code, info.si_status())
    };
    let event = match status >> 8 {
        _ if code != libc::CLD_TRAPPED => Event::Exited,
        0 if status == SYSCALL_STOP => Event::Syscall,
        0 => Event::Signal(status),
        libc::PTRACE_EVENT_STOP => Event::Stopped {
            is_by_job_control: status & 0xff != libc::SIGTRAP,
        },
        libc::PTRACE_EVENT_EXEC => Event::Executed,
        _ => Event::Spawned,
    };
    (tid != 0).then_some((Tid(tid), event))
}

impl Tid {
    pub fn own() -> Self {
        Self(Pid::this().as_raw())
    }

    /// # Safety
    /// Each of `address` and `data` that the request takes for a pointer into this process must
    /// point to as much memory as the request reads or writes.
    unsafe fn request(self, request: u32, address: usize, data: usize) -> nix::Result<usize> {
        let [request, tid] = [i64::from(request), i64::from(self.0)];
        // SAFETY: the caller vouches for the pointers.
        let result = unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) };
        Errno::result(result).map(|result| result.try_into().unwrap_or(0))
    }

    /// Makes one of this file's requests that take a number and no pointer.
    fn command(self, request: u32, number: i32) -> nix::Result<()> {
        // SAFETY: no caller passes a request that reads or writes this process's memory.
        unsafe { self.request(request, 0, number.cast_unsigned() as usize) }.map(drop)
    }

    /// Makes a request that takes a buffer's size and its address.
    fn query<const N: usize>(self, request: u32) -> nix::Result<[u64; N]> {
        let mut words = [0; N];
        // SAFETY: the request writes no more than the size that it is given.
        unsafe { self.request(request, N * 8, words.as_mut_ptr().expose_provenance()) }?;
        Ok(words)
    }

    /// Takes this thread's event out of the kernel. A signal that it had stopped for is then lost,
    /// unless `resume` passes it on.
    pub fn take_event(self) -> Option<Event> {
        wait(libc::P_PID, self.0, 0).map(|(_, event)| event)
    }

    /// Starts to trace the thread, without stopping it.
    pub fn seize(self) -> nix::Result<()> {
        self.command(libc::PTRACE_SEIZE, OPTIONS)
    }

    /// Makes the thread stop before it runs any more of its own code. Any kind of stop will do.
    pub fn interrupt(self) -> nix::Result<()> {
        self.command(libc::PTRACE_INTERRUPT, 0)
    }

    pub fn resume(self, signal: i32, stops_at_calls: bool) -> nix::Result<()> {
        let request = if stops_at_calls {
            libc::PTRACE_SYSCALL
        } else {
            libc::PTRACE_CONT
        };
        self.command(request, signal)
    }

    /// Leaves the thread stopped by job control, until SIGCONT makes it report again.
    pub fn listen(self) -> nix::Result<()> {
        self.command(libc::PTRACE_LISTEN, 0)
    }

    pub fn detach(self, signal: i32) -> nix::Result<()> {
        self.command(libc::PTRACE_DETACH, signal)
    }

    /// Returns the new thread after `Spawned`, or this thread's former ID after `Executed`.
    pub fn other_thread(self) -> nix::Result<Self> {
        let mut message: libc::c_ulong = 0;
        let address = ptr::from_mut(&mut message).expose_provenance();
        // SAFETY: the request writes one `unsigned long`.
        unsafe { self.request(libc::PTRACE_GETEVENTMSG, 0, address) }?;
        message.try_into().map(Self).map_err(|_| Errno::ESRCH)
    }

    /// Returns the `si_code` of the signal that the thread has stopped for.
    pub fn signal_code(self) -> nix::Result<i32> {
        let mut info = [0_i32; size_of::<libc::siginfo_t>() / 4];
        // SAFETY: the request writes one `siginfo_t`, and the array has that size.
        unsafe {
            self.request(
                libc::PTRACE_GETSIGINFO,
                0,
                info.as_mut_ptr().expose_provenance(),
            )
        }?;
        Ok(info[mem::offset_of!(libc::siginfo_t, si_code) / 4])
    }

    pub fn syscall_stop(self) -> nix::Result<SyscallStop> {
        let [head, _, _, first, arguments @ ..] = self.query::<10>(GET_SYSCALL_INFO)?;
        match head & 0xff {
            1 => Ok(SyscallStop::Entry {
                call: Call {
                    number: first.cast_signed(),
                    arguments,
                },
                architecture: (head >> 32) as u32,
            }),
            2 => Ok(SyscallStop::Exit {
                result: first.cast_signed(),
            }),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Returns the address of the thread's `struct rseq`, or 0. It needs Linux 5.13.
    pub fn rseq_address(self) -> nix::Result<u64> {
        self.query(GET_RSEQ_CONFIGURATION).map(|[address]| address)
    }

    /// Returns the instructions of one of the thread's seccomp filters, or `ENOENT` past the last.
    pub fn seccomp_filter(self, index: usize) -> nix::Result<Vec<u64>> {
        let mut filter = vec![0_u64; MAX_FILTER_INSTRUCTIONS];
        let address = filter.as_mut_ptr().expose_provenance();
        // SAFETY: the buffer has room for the longest filter that the kernel accepts.
        let length = unsafe { self.request(SECCOMP_GET_FILTER, index, address) }?;
        filter.truncate(length);
        Ok(filter)
    }

    /// Reads the set of registers that an ELF note's number names, and returns how many bytes it has.
    pub fn read_registers(self, set: usize, words: &mut [u64]) -> nix::Result<usize> {
        self.transfer_registers(libc::PTRACE_GETREGSET, set, words)
    }

    pub fn write_registers<const N: usize>(
        self,
        set: usize,
        mut words: [u64; N],
    ) -> nix::Result<()> {
        self.transfer_registers(libc::PTRACE_SETREGSET, set, &mut words)
            .map(drop)
    }

    fn transfer_registers(self, request: u32, set: usize, words: &mut [u64]) -> nix::Result<usize> {
        let mut buffer = libc::iovec {
            iov_base: words.as_mut_ptr().cast(),
            iov_len: size_of_val(words),
        };
        // SAFETY: the request stays within the buffer that the `iovec` describes.
        unsafe { self.request(request, set, ptr::from_mut(&mut buffer).expose_provenance()) }?;
        Ok(buffer.iov_len)
    }

    /// Writes a word of a stopped thread's memory, even where that is read-only.
    pub fn poke(self, address: u64, word: [u8; 8]) -> nix::Result<()> {
        let address = address.try_into().map_err(|_| Errno::EFAULT)?;
        // SAFETY: the address is in the other process, and the word is passed by value.
        unsafe { self.request(libc::PTRACE_POKETEXT, address, usize::from_ne_bytes(word)) }
            .map(drop)
    }

    /// Reads the thread's memory. The result is short if it reaches a page that cannot be read.
    pub fn read(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let local = &mut [IoSliceMut::new(&mut bytes)];
        let read = process_vm_readv(Pid::from_raw(self.0), local, &remote(address, length));
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    pub fn read_words(self, address: u64, count: usize) -> Vec<u64> {
        let bytes = self.read(address, count * 8);
        let (words, _) = bytes.as_chunks();
        words.iter().copied().map(u64::from_ne_bytes).collect()
    }

    /// Writes memory that the thread could write itself.
    pub fn write(self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let remote = remote(address, bytes.len());
        process_vm_writev(Pid::from_raw(self.0), &[IoSlice::new(bytes)], &remote).map(drop)
    }

    /// Whether two processes may have one address space, as they do between `vfork` and `exec`.
    pub fn may_share_memory_with(self, other: Self) -> bool {
        const KCMP_VM: i64 = 1;
        let [one, other] = [self.0, other.0].map(i64::from);
        // SAFETY: this comparison takes no pointers.
        unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0_i64, 0_i64) <= 0 }
    }
}

fn remote(address: u64, len: usize) -> [RemoteIoVec; 1] {
    let base = address.try_into().unwrap_or(0);
    [RemoteIoVec { base, len }]
}
