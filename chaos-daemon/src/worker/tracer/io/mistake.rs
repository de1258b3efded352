//! Spoils the data of a read or a write, once the call has run.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use fastrand::Rng;
use faultline_proto::Mistake;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::statfs::fstatfs;

use super::rule::Files;
use crate::kernel::container_root::{ContainerRoot, link_to};
use crate::kernel::ptrace::Tid;
use crate::kernel::sys::PidFd;

/// The API warns of this limit.
const MAX_RUNS: u64 = 4096;
const CHUNK_BYTES: usize = 64 << 10;

/// Chooses what to spoil in `length` bytes. The runs are in order, and do not overlap.
fn runs(mistake: &Mistake, length: u64, random: &mut Rng) -> Vec<Range<u64>> {
    let count = random.u64(1..=mistake.max_runs.clamp(1, MAX_RUNS));
    let draw = |_| {
        let start = random.u64(..length);
        let bytes = random.u64(1..=mistake.max_run_bytes.max(1));
        start..start.saturating_add(bytes).min(length)
    };
    let mut runs: Vec<_> = (0..count).map(draw).collect();
    runs.sort_by_key(|run| run.start);
    runs.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    runs
}

fn overwrite(
    mistake: &Mistake,
    run: Range<u64>,
    mut write: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    run.clone().step_by(CHUNK_BYTES).try_for_each(|start| {
        let left = usize::try_from(run.end - start).unwrap_or(CHUNK_BYTES);
        let mut bytes = vec![0; left.min(CHUNK_BYTES)];
        if mistake.is_random {
            fastrand::fill(&mut bytes);
        }
        write(start, &bytes)
    })
}

/// Spoils the first `length` bytes of a thread's buffers, each given as its address and its size.
pub fn spoil_read(
    tid: Tid,
    buffers: &[[u64; 2]],
    length: u64,
    mistake: &Mistake,
) -> io::Result<()> {
    let runs = runs(mistake, length, &mut Rng::new());
    let mut first = 0_u64;
    for &[address, size] in buffers {
        let end = first.saturating_add(size);
        for run in &runs {
            let part = run.start.max(first)..run.end.min(end);
            overwrite(mistake, part, |at, bytes| {
                Ok(tid.write(address.wrapping_add(at - first), bytes)?)
            })?;
        }
        first = end;
    }
    Ok(())
}

/// A file that a process has just written to.
pub struct WrittenFile {
    file: File,
    written: Range<u64>,
}

impl WrittenFile {
    /// Borrows the process's own descriptor, so that nothing is written that it could not write
    /// itself. Another thread may have replaced the descriptor, so its file is checked again.
    pub fn borrow(
        process: Tid,
        descriptor: i32,
        offset: Option<u64>,
        length: u64,
        files: &Files,
        root: &ContainerRoot,
    ) -> io::Result<Self> {
        let mut file = PidFd::open(process.0)?.duplicate(descriptor)?;
        let flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
        let metadata = file.metadata()?;
        // A file system with no blocks, such as /proc, would take the write as a command from root.
        let is_safe = flags.intersects(OFlag::O_WRONLY | OFlag::O_RDWR)
            && metadata.is_file()
            && fstatfs(&file)?.blocks() > 0
            && root
                .follow(&link_to(&file))
                .is_some_and(|path| files.contains(&path));
        if !is_safe {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let end = match offset {
            None => file.stream_position()?,
            Some(_) if flags.contains(OFlag::O_APPEND) => metadata.len(),
            Some(offset) => offset.saturating_add(length),
        };
        // With these flags the kernel would write elsewhere, or refuse a run that is not aligned.
        if flags.intersects(OFlag::O_APPEND | OFlag::O_DIRECT) {
            file = OpenOptions::new().write(true).open(link_to(&file))?;
        }
        // If the file has been cut or the position moved since, the data is no longer there.
        let start = end.checked_sub(length).filter(|_| end <= metadata.len());
        let start = start.ok_or(io::ErrorKind::NotFound)?;
        Ok(Self {
            file,
            written: start..end,
        })
    }

    /// The writer's buffer is left alone, since the program goes on using it.
    pub fn spoil(&self, mistake: &Mistake) -> io::Result<()> {
        let Range { start, end } = self.written;
        let write = |at, bytes: &[u8]| self.file.write_all_at(bytes, start + at);
        let runs = runs(mistake, end - start, &mut Rng::new());
        runs.into_iter()
            .try_for_each(|run| overwrite(mistake, run, write))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_stay_within_the_data_and_the_limits() {
        let mut random = Rng::with_seed(1);
        for _ in 0..2000 {
            let mut limit = || *random.choice(&[1, 2, 10, 5000, u64::MAX]).unwrap();
            let mistake = Mistake {
                is_random: false,
                max_runs: limit(),
                max_run_bytes: limit(),
            };
            let length = random.u64(1..10_000);
            let runs = runs(&mistake, length, &mut random);
            let bytes: u64 = runs.iter().map(|run| run.end - run.start).sum();
            assert!((1..=mistake.max_runs.saturating_mul(mistake.max_run_bytes)).contains(&bytes));
            assert!(runs.len() as u64 <= mistake.max_runs && runs.last().unwrap().end <= length);
            assert!(runs.is_sorted_by(|earlier, later| earlier.end < later.start));
        }
    }
}
