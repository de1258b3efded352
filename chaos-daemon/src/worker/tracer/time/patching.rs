//! Puts the stub into one process's vDSO, and takes it out.
//!
//! The tracer may die between any two writes. Their order leaves the process sound each time, and
//! lets a later tracer finish the job in either direction.

use std::ops::Range;
use std::time::Duration;

use nix::libc;

use super::frames;
use super::image::{self, Image};
use super::obstacle::Obstacle;
use crate::kernel::ptrace::{Call, Tid};
use crate::kernel::seccomp::{self, Verdict};
use crate::kernel::threads::{self, Blocked, Mapping, Status};
use crate::worker::tracer::arch::{
    AUDIT_ARCHITECTURE, BORROWED_CALL, MAGIC, PAGE_ADDRESS, Registers, STUB, STUB_BYTES,
    SYSCALL_INSTRUCTION,
};
use crate::worker::tracer::tracees::{Borrowing, Tracees};

/// How often threads are let run, to get them out of the vDSO.
const MAX_NUDGES: u32 = 60;
const MAX_SIGNALS_BEFORE_CALL: u32 = 20;

/// The vDSO of a held process.
pub struct Vdso<'a> {
    tracees: &'a mut Tracees,
    image: &'a Image,
    process: Tid,
    /// The processes that run in this memory, all of them held.
    sharers: &'a [Tid],
    /// A parked thread of the process.
    pub tid: Tid,
    start: u64,
    bytes: Vec<u8>,
    mappings: Vec<Mapping>,
    page_bytes: u64,
}

fn refusal(reason: &str) -> Obstacle {
    Obstacle::Refusal(reason.into())
}

impl<'a> Vdso<'a> {
    pub fn open(
        tracees: &'a mut Tracees,
        image: &'a Image,
        process: Tid,
        sharers: &'a [Tid],
        page_bytes: u64,
    ) -> Result<Self, Obstacle> {
        let tid = tracees
            .parked_threads_of(&[process])
            .first()
            .copied()
            .ok_or(Obstacle::Busy)?;
        Registers::of(tid)?.ok_or_else(|| refusal(threads::NOT_64_BIT))?;
        // Such a thread goes on running while the others are held.
        let known = tracees.threads_of(&[process]);
        let has_other_tracer = |tid: &Tid| {
            known.binary_search(tid).is_err()
                && Status::of(*tid)
                    .is_some_and(|status| status.tracer.is_some() && !status.is_traced_by_us())
        };
        if threads::of_process(process).iter().any(has_other_tracer) {
            return Err(refusal("one of its threads has another tracer"));
        }
        let mappings = threads::mappings(tid);
        let found =
            image::read(tid, &mappings).filter(|(_, bytes)| bytes.len() == image.original.len());
        let (start, bytes) = found.ok_or_else(|| refusal("it does not have this kernel's vDSO"))?;
        Ok(Self {
            tracees,
            image,
            process,
            sharers,
            tid,
            start,
            bytes,
            mappings,
            page_bytes,
        })
    }

    /// Leaves the stub whole, with its page mapped, and not yet called. Returns the page's address.
    pub fn prepare(&mut self) -> Result<u64, Obstacle> {
        let stub = self.image.stub_offset;
        if let Some(page) = self
            .page()
            .filter(|_| self.bytes[stub..].starts_with(&self.image.code))
        {
            return Ok(page);
        }
        self.remove()?;
        if self.bytes != self.image.original {
            return Err(refusal(
                "its vDSO is unknown, since another tool has changed it: restart the container",
            ));
        }
        let page = free_page(&self.mappings, self.page_bytes)
            .ok_or_else(|| refusal("it has no free address"))?;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let map = Call {
            number: libc::SYS_mmap,
            arguments: [
                page,
                self.page_bytes,
                libc::PROT_READ as u64,
                flags.cast_unsigned().into(),
                u64::MAX,
                0,
            ],
        };
        self.check_seccomp(self.tid, &self.unmap(page))?;
        if self.image.makes_syscalls {
            let read_clock = Call {
                number: libc::SYS_clock_gettime,
                arguments: [0; 6],
            };
            let threads = self.tracees.parked_threads_of(&[self.process]);
            threads
                .into_iter()
                .try_for_each(|tid| self.check_seccomp(tid, &read_clock))?;
        }
        // The address is recorded first, so that the page can be found whenever the tracer dies.
        self.write(stub + MAGIC, &STUB[MAGIC..])?;
        self.write(stub + PAGE_ADDRESS, &page.to_ne_bytes())?;
        if self.call(&map)? != page.cast_signed() {
            return Err(refusal("it cannot map one more page"));
        }
        self.write(stub, &self.image.code)?;
        Ok(page)
    }

    /// Makes the clock functions jump to the stub.
    pub fn redirect(&mut self) -> Result<(), Obstacle> {
        let entries = &self.image.entries;
        if entries
            .iter()
            .all(|(entry, patch)| self.bytes[*entry..].starts_with(patch))
        {
            return Ok(());
        }
        let inside = entries
            .iter()
            .map(|(entry, patch)| self.addresses(entry + 1..entry + patch.len()));
        self.vacate(&inside.collect::<Vec<_>>())?;
        entries
            .iter()
            .try_for_each(|(entry, patch)| self.write(*entry, patch))
    }

    /// Takes out whatever there is of a stub. One that a thread may still return to stays, unused.
    pub fn remove(&mut self) -> Result<(), Obstacle> {
        if !self.has_stub() {
            return Ok(());
        }
        let image = self.image;
        let patched = image
            .entries
            .iter()
            .map(|(entry, patch)| *entry..entry + patch.len());
        // On arm64 a patch can be two instructions, and a thread may be between them.
        self.vacate(
            &patched
                .clone()
                .map(|patch| self.addresses(patch.start + 1..patch.end))
                .collect::<Vec<_>>(),
        )?;
        for patch in patched {
            self.write(patch.start, &image.original[patch])?;
        }
        // The stub calls the original function, so a thread anywhere in the vDSO may return to it.
        self.vacate(&[self.addresses(0..self.bytes.len())])?;
        if let Some(page) = self.page() {
            self.call(&self.unmap(page))?;
            self.mappings = threads::mappings(self.tid);
        }
        self.write(image.stub_offset, &[0; STUB_BYTES])
    }

    fn has_stub(&self) -> bool {
        self.bytes.ends_with(&STUB[MAGIC..])
    }

    /// Returns the address of the stub's page, if that is mapped.
    fn page(&self) -> Option<u64> {
        let address =
            u64::from_ne_bytes(*self.bytes[self.image.stub_offset + PAGE_ADDRESS..].first_chunk()?);
        let range = address..address.checked_add(self.page_bytes)?;
        let is_it = |mapping: &Mapping| {
            mapping.range == range && mapping.is_shared && mapping.name == "/dev/zero (deleted)"
        };
        (self.has_stub() && self.mappings.iter().any(is_it)).then_some(address)
    }

    fn unmap(&self, page: u64) -> Call {
        Call {
            number: libc::SYS_munmap,
            arguments: [page, self.page_bytes, 0, 0, 0, 0],
        }
    }

    fn addresses(&self, offsets: Range<usize>) -> Range<u64> {
        self.start + offsets.start as u64..self.start + offsets.end as u64
    }

    /// Writes a word at a time, in order, and only the words that change.
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Obstacle> {
        for (at, part) in (offset..).step_by(8).zip(bytes.chunks(8)) {
            if !self.bytes[at..].starts_with(part) {
                self.bytes[at..][..part.len()].copy_from_slice(part);
                let word = self.bytes[at..].first_chunk().ok_or(Obstacle::Busy)?;
                self.tid.poke(self.start + at as u64, *word)?;
            }
        }
        Ok(())
    }

    fn call_address(&self) -> u64 {
        self.start + (self.image.stub_offset + BORROWED_CALL) as u64
    }

    fn check_seccomp(&self, tid: Tid, call: &Call) -> Result<(), Obstacle> {
        let instruction = self.call_address() + SYSCALL_INSTRUCTION.len() as u64;
        match seccomp::predict(tid, AUDIT_ARCHITECTURE, instruction, call) {
            Verdict::Allowed => Ok(()),
            // A filter cannot be read from a thread that is being killed.
            _ if Registers::of(tid).is_err() => Err(Obstacle::Busy),
            _ => Err(refusal(
                "its seccomp filter forbids a system call that the skew needs",
            )),
        }
    }

    /// A signal that arrived while the process was held is delivered in place of the call, so the
    /// call is tried again at once, before another arrives.
    fn call(&mut self, call: &Call) -> Result<i64, Obstacle> {
        let address = self.call_address();
        for _ in 0..MAX_SIGNALS_BEFORE_CALL {
            let (tid, registers) = self
                .tracees
                .borrowable(self.process)
                .ok_or(Obstacle::Busy)?;
            self.check_seccomp(tid, call)?;
            self.write(
                self.image.stub_offset + BORROWED_CALL,
                &registers.borrowed_call_code(tid),
            )?;
            match self.tracees.borrow_call(tid, &registers, address, call) {
                Borrowing::Returned(result) => return Ok(result),
                Borrowing::Signalled => {}
                Borrowing::Unfinished => break,
            }
        }
        Err(Obstacle::Busy)
    }

    /// Lets threads run until none is in the vDSO, and no signal handler will return into `ranges`.
    fn vacate(&mut self, ranges: &[Range<u64>]) -> Result<(), Obstacle> {
        let whole = self.addresses(0..self.bytes.len());
        let is_inside = |tid: &Tid| {
            let parked = Registers::of(*tid)
                .ok()
                .flatten()
                .map(|registers| (registers.instruction(), registers.stack()));
            let place = parked
                .or_else(|| Blocked::of(*tid).map(|blocked| (blocked.instruction, blocked.stack)));
            place.is_none_or(|(instruction, stack)| {
                let is_listed = |address: &u64| ranges.iter().any(|range| range.contains(address));
                whole.contains(&instruction)
                    || frames::interrupted_instructions(*tid, stack)
                        .iter()
                        .any(is_listed)
            })
        };
        let mut inside = self.tracees.threads_of(self.sharers);
        for nudge in 0..MAX_NUDGES {
            let known = self.tracees.threads_of(self.sharers);
            inside.retain(|tid| known.contains(tid) && is_inside(tid));
            if inside.is_empty() {
                return Ok(());
            }
            // On a busy node a thread may need longer to get a processor.
            self.tracees.run_briefly(
                &inside,
                Duration::from_micros(20) * (1 + nudge * nudge / 16),
            );
            if !self.tracees.hold(self.sharers) {
                break;
            }
        }
        Err(Obstacle::Busy)
    }
}

/// Chooses the page that the kernel would: the highest free one below the stack's room to grow.
fn free_page(mappings: &[Mapping], page_bytes: u64) -> Option<u64> {
    let below_stack = mappings
        .iter()
        .position(|mapping| mapping.name == "[stack]")?;
    let ends = [1 << 16]
        .into_iter()
        .chain(mappings.iter().map(|mapping| mapping.range.end));
    let gaps = ends
        .zip(&mappings[..below_stack])
        .filter(|(end, next)| end + page_bytes <= next.range.start);
    gaps.last().map(|(_, next)| next.range.start - page_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_goes_at_the_top_of_the_highest_gap_that_the_stack_cannot_grow_into() {
        let program = "400000-500000 r-xp 0 0:0 1 /app\n500000-600000 rw-p 0 0:0 0 [heap]\n";
        let stack =
            "7ff000000-7ff100000 rw-p 0 0:0 0 [stack]\n7ff200000-7ff202000 r-xp 0 0:0 0 [vdso]";
        for (between, expected) in [
            ("", 0x3f_f000),
            (
                "7f0000000-7f0001000 r--p 0 0:0 0\n7f0001000-7f0002000 rw-p 0 0:0 0\n",
                0x7_efff_f000,
            ),
            (
                "7f0000000-7f0001000 r--p 0 0:0 0\n7f0002000-7f0003000 rw-p 0 0:0 0\n",
                0x7_f000_1000,
            ),
        ] {
            let mappings = threads::parse_mappings(&format!("{program}{between}{stack}"));
            assert_eq!(free_page(&mappings, 4096), Some(expected));
        }
    }
}
