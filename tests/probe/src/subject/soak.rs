//! Threads that check every result, while faults come and go. A wrong one ends the program.
//!
//! The only faults that they put up with are delays, `EIO` from a write or a sync, other permission
//! bits, and a real-time clock that is ahead by `SOAK_OFFSET`.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{process, thread};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::gettid;

use super::{Request, in_new_program, raw};

pub const SOAK_OFFSET: i64 = 3_600_000_000_000;
const PAUSE: Duration = Duration::from_millis(2);
const BLOCK_BYTES: usize = 4096;

static ROUNDS: [AtomicU64; 9] = [const { AtomicU64::new(0) }; 9];
static STRAY_INTERRUPTS: AtomicI64 = AtomicI64::new(0);
static CLOCK_THREAD: AtomicI32 = AtomicI32::new(0);
static HANDLED_SIGNALS: AtomicU64 = AtomicU64::new(0);

type Work = Box<dyn FnMut(u64) -> io::Result<()> + Send>;

pub fn start(folder: &str) -> io::Result<()> {
    let work: [Work; 9] = [
        files(&format!("{folder}/one"))?,
        files(&format!("{folder}/two"))?,
        Box::new(|_| clocks()),
        signals(),
        epoll()?,
        pipe()?,
        Box::new(|_| arithmetic()),
        Box::new(|_| sleep()),
        Box::new(children),
    ];
    for (rounds, mut work) in ROUNDS.iter().zip(work) {
        thread::spawn(move || {
            loop {
                if let Err(error) = work(rounds.load(SeqCst)) {
                    eprintln!("the soak failed: {error}");
                    process::exit(1);
                }
                rounds.fetch_add(1, SeqCst);
                thread::sleep(PAUSE);
            }
        });
    }
    Ok(())
}

pub fn progress(rounds: &mut Vec<u64>) -> i64 {
    rounds.extend(ROUNDS.iter().map(|count| count.load(SeqCst)));
    STRAY_INTERRUPTS.load(SeqCst)
}

fn ensure(holds: bool, problem: &str) -> io::Result<()> {
    holds.then_some(()).ok_or_else(|| io::Error::other(problem))
}

/// Returns whether the operation succeeded.
fn unless_injected<T>(result: io::Result<T>) -> io::Result<bool> {
    match result {
        Err(error) if error.raw_os_error() == Some(Errno::EIO as i32) => Ok(false),
        result => result.map(|_| true),
    }
}

fn files(path: &str) -> io::Result<Work> {
    let mut stored = [0; BLOCK_BYTES];
    std::fs::write(path, stored)?;
    let file = File::options().read(true).write(true).open(path)?;
    Ok(Box::new(move |round| {
        let block = [round.to_le_bytes()[0]; BLOCK_BYTES];
        if unless_injected(file.write_at(&block, 0))? {
            stored = block;
        }
        unless_injected(file.sync_data())?;
        let mut found = [0; BLOCK_BYTES];
        let length = file.read_at(&mut found, 0)?;
        ensure(
            length == BLOCK_BYTES && found == stored,
            "a read gave wrong data",
        )?;
        ensure(
            file.metadata()?.len() == BLOCK_BYTES as u64,
            "a file has a wrong size",
        )
    }))
}

fn is_clock_right() -> bool {
    let before = raw::true_time(0);
    // Most of the time is spent in the vDSO, where a patch or a signal is most dangerous.
    let reads = [(); 200].map(|()| raw::read_clock(0));
    let true_times = before..=raw::true_time(0);
    reads
        .iter()
        .all(|time| true_times.contains(time) || true_times.contains(&(time - SOAK_OFFSET)))
}

fn clocks() -> io::Result<()> {
    CLOCK_THREAD.store(gettid().as_raw(), SeqCst);
    ensure(
        (0..50).all(|_| is_clock_right()),
        "the clock gave a wrong time",
    )
}

fn signals() -> Work {
    extern "C" fn count(_: i32) {
        // The handler lingers, so that the tracer often finds the thread in it.
        black_box([(); 500].map(|()| raw::true_time(0)));
        HANDLED_SIGNALS.fetch_add(1, SeqCst);
    }
    let signal = raw::handle_queued_signal(count);
    Box::new(move |round| {
        while CLOCK_THREAD.load(SeqCst) == 0 {
            thread::sleep(PAUSE);
        }
        raw::signal_thread(CLOCK_THREAD.load(SeqCst), signal);
        // A lost signal stops this thread's rounds.
        while HANDLED_SIGNALS.load(SeqCst) <= round {
            thread::sleep(PAUSE);
        }
        ensure(
            HANDLED_SIGNALS.load(SeqCst) == round + 1,
            "a signal came twice",
        )
    })
}

fn epoll() -> io::Result<Work> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    Ok(Box::new(move |_| {
        // Under a tracer an ignored signal wakes a thread, which is never stopped if another thread
        // takes the signal first. Blocking it leaves only the interrupts that the tracer causes.
        SigSet::from(Signal::SIGCHLD).thread_block()?;
        match epoll.wait(&mut [EpollEvent::empty()], 10_u8) {
            Err(Errno::EINTR) => _ = STRAY_INTERRUPTS.fetch_add(1, SeqCst),
            result => ensure(result? == 0, "epoll gave an event")?,
        }
        Ok(())
    }))
}

/// Another thread writes, so that this one mostly waits in `read`.
fn pipe() -> io::Result<Work> {
    let (mut reader, mut writer) = io::pipe()?;
    thread::spawn(move || {
        (0_u64..).try_for_each(|number| {
            thread::sleep(4 * PAUSE);
            writer.write_all(&number.to_ne_bytes())
        })
    });
    Ok(Box::new(move |round| {
        let mut bytes = [0; 8];
        let length = reader.read(&mut bytes)?;
        ensure(
            length == 8 && bytes == round.to_ne_bytes(),
            "a pipe gave wrong data",
        )
    }))
}

fn arithmetic() -> io::Result<()> {
    let mix = || {
        let step = |(whole, real): (u64, f64), next: u32| {
            (
                whole.rotate_left(7).wrapping_mul(31) ^ u64::from(next),
                real.mul_add(0.5, next.into()),
            )
        };
        let (whole, real) = (0..black_box(10_000)).fold((1, 1.0), step);
        (whole, real.to_bits())
    };
    ensure(mix() == mix(), "a register changed")
}

fn sleep() -> io::Result<()> {
    let start = Instant::now();
    thread::sleep(5 * PAUSE);
    ensure(start.elapsed() >= 5 * PAUSE, "a sleep ended early")
}

fn children(round: u64) -> io::Result<()> {
    let is_right = match round % 3 {
        0 => thread::spawn(is_clock_right).join().unwrap_or(false),
        1 => raw::in_fork(|| is_clock_right().into())? == 1,
        _ => in_new_program(&Request::ReadClock)?.result == 0,
    };
    ensure(is_right, "a child read a wrong time")
}
