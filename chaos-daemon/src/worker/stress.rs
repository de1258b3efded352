//! Burns CPU, holds memory or writes to disk, inside a container's cgroups.
//!
//! The worker stays out of the container's namespaces, where a process of the pod could reach the
//! daemon's files through it.

use std::fs::{self, OpenOptions};
use std::hint::black_box;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Context;
use faultline_proto::memory_stress::Size;
use faultline_proto::{MemoryStress, Stress};
use nix::libc;
use nix::time::{ClockId, clock_gettime};

use super::control::{self, ControlSocket, WorkerReport, WorkerRequest};
use crate::kernel::cgroups::Cgroups;

const CPU_PERIOD: Duration = Duration::from_millis(10);
const CHUNK_BYTES: u64 = 1 << 20;
const STACK_BYTES: usize = 64 << 10;
/// The files are on the node, since the container's own file system may be read-only.
const DISK_FOLDER: &str = "/proc/1/root/var/lib";

pub fn run(
    control: &mut ControlSocket,
    request: &WorkerRequest,
    stress: &Stress,
) -> anyhow::Result<()> {
    let WorkerRequest {
        pid, file_bytes, ..
    } = *request;
    let cgroups = Cgroups::of(pid).context("cannot find the container's cgroups")?;
    let requested = stress
        .memory
        .map(|memory| memory.oom_score_adjustment)
        .filter(|requested| *requested != 0);
    let adjustment = requested.map_or_else(
        || fs::read_to_string(format!("/proc/{pid}/oom_score_adj")),
        |requested| Ok(requested.to_string()),
    )?;
    let caveat = match fs::write("/proc/self/oom_score_adj", adjustment) {
        Err(error) if requested.is_some() => format!("oomScoreAdj could not be set: {error}"),
        _ => String::new(),
    };
    cgroups
        .join()
        .context("cannot join the container's cgroups")?;

    // The stress may leave this thread no CPU time or memory to reply with, so the stress threads
    // wait on this lock until the reply is sent.
    let start_lock = &*Box::leak(Box::new(std::sync::RwLock::new(())));
    let start_guard = start_lock.write();
    let start = |work: Box<dyn FnOnce() + Send>| {
        let after_reply = move || {
            drop(start_lock.read());
            work();
        };
        thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(after_reply)
            .map(drop)
            .context("cannot start a thread in the container")
    };
    let cpu = stress.cpu.unwrap_or_default();
    let workers = match stress.cpu.map(|cpu| cpu.workers) {
        Some(0) => thread::available_parallelism()?.get(),
        workers => workers.unwrap_or(0) as usize,
    };
    for _ in 0..workers {
        start(Box::new(move || {
            burn_cpu(CPU_PERIOD * cpu.percent.min(100) / 100)
        }))?;
    }
    if let Some(memory) = stress.memory {
        let share = total_bytes(&memory, &cgroups)? / u64::from(memory.workers.max(1));
        for _ in 0..memory.workers {
            start(Box::new(move || {
                hold_memory(share, Duration::from_nanos(memory.ramp))
            }))?;
        }
    }
    for _ in 0..stress.disk_workers {
        let file = OpenOptions::new()
            .write(true)
            .custom_flags(libc::O_TMPFILE)
            .mode(0o600)
            .open(DISK_FOLDER);
        let file = file.context("cannot make a file in the node's /var/lib")?;
        let daemon = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        start(Box::new(move || {
            if let Err(error) = write_to_disk(&file, file_bytes) {
                _ = control::send(
                    &daemon,
                    &WorkerReport {
                        error: format!("cannot write to the node's /var/lib: {error}"),
                        ..WorkerReport::default()
                    },
                );
            }
        }))?;
    }
    control.reply(&WorkerReport {
        caveat,
        ..WorkerReport::default()
    })?;
    drop(start_guard);

    // Standard output is the container's pidfd. The worker exits when the container stops, because
    // the runtime cannot remove the container's cgroups until the worker has left them.
    while control.next(Some(io::stdout().as_fd())).is_some() {}
    Ok(())
}

fn total_bytes(memory: &MemoryStress, cgroups: &Cgroups) -> anyhow::Result<u64> {
    match memory.size.context("the controller sent no size")? {
        Size::Bytes(bytes) => Ok(bytes),
        Size::Percent(percent) => {
            let node = nix::sys::sysinfo::sysinfo()?.ram_total();
            Ok(
                cgroups.memory_limit().map_or(node, |limit| limit.min(node)) / 100
                    * u64::from(percent),
            )
        }
    }
}

/// Uses `busy` of CPU time in each period. It counts CPU time and not wall time, so that waiting
/// for a processor does not pass for work.
fn burn_cpu(busy: Duration) {
    let used = || {
        clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
            .map(Duration::from)
            .unwrap_or_default()
    };
    let mut quota = used();
    let mut period_end = Instant::now();
    loop {
        quota += busy;
        while used() < quota {
            black_box(
                (0..black_box(2000))
                    .map(|number| f64::from(number).sqrt())
                    .sum::<f64>(),
            );
        }
        // The loop catches up on a little lost time, but not on a whole period of throttling.
        period_end = (period_end + CPU_PERIOD).max(
            Instant::now()
                .checked_sub(5 * CPU_PERIOD)
                .unwrap_or(period_end),
        );
        thread::sleep(period_end.saturating_duration_since(Instant::now()));
    }
}

fn hold_memory(bytes: u64, ramp: Duration) {
    let start = Instant::now();
    let mut chunks = Vec::new();
    for held in (0..bytes).step_by(CHUNK_BYTES.try_into().unwrap_or(usize::MAX)) {
        let due = ramp.as_nanos() * u128::from(held) / u128::from(bytes);
        thread::sleep(
            Duration::from_nanos(due.try_into().unwrap_or(u64::MAX))
                .saturating_sub(start.elapsed()),
        );
        let length = (bytes - held).min(CHUNK_BYTES).try_into().unwrap_or(0);
        chunks.push(black_box(vec![1_u8; length]));
    }
    loop {
        thread::park();
    }
}

/// Rewrites a file of at most `bytes`, for ever.
fn write_to_disk(file: &fs::File, bytes: u64) -> io::Result<()> {
    let length = bytes.clamp(1, CHUNK_BYTES);
    let mut block = vec![0; length.try_into().unwrap_or(0)];
    fastrand::fill(&mut block);
    for chunk in (0..bytes / length).cycle() {
        file.write_all_at(&block, chunk * length)?;
        file.sync_data()?;
    }
    Ok(())
}
