//! This kernel's vDSO, and the patch for it. Every 64-bit process has the same vDSO as the daemon.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use nix::libc;

use crate::kernel::ptrace::Tid;
use crate::kernel::threads::{self, Mapping};
use crate::worker::tracer::arch::{self, MAGIC, ORIGINAL, STUB, STUB_BYTES};

pub static IMAGE: LazyLock<Result<Image, String>> = LazyLock::new(|| {
    let own = Tid::own();
    let original = read(own, &threads::mappings(own)).map(|(_, bytes)| bytes);
    Image::new(original.unwrap_or_default())
        .map_err(|error| format!("this kernel's vDSO is unknown: {error}"))
});

/// Returns the address and the bytes of a process's vDSO.
pub fn read(tid: Tid, mappings: &[Mapping]) -> Option<(u64, Vec<u8>)> {
    let Range { start, end } = mappings
        .iter()
        .find(|mapping| mapping.name == "[vdso]")?
        .range;
    Some((start, tid.read(start, (end - start).try_into().ok()?)))
}

/// Whether a process has a stub. This neither stops nor traces it.
pub fn has_clock_stub(pid: i32) -> bool {
    let magic = || {
        let tid = threads::live_thread(Tid(pid))?;
        let start = threads::auxiliary_value(tid, libc::AT_SYSINFO_EHDR)?;
        Some(tid.read(start + (IMAGE.as_ref().ok()?.stub_offset + MAGIC) as u64, 8))
    };
    magic().is_some_and(|magic| magic == STUB[MAGIC..])
}

pub struct Image {
    pub original: Vec<u8>,
    /// The stub is at the very end, past the ELF file.
    pub stub_offset: usize,
    /// The stub's code, which is the same in every process.
    pub code: Vec<u8>,
    /// The offset of each clock function, and the bytes that make it jump to the stub.
    pub entries: Vec<(usize, Vec<u8>)>,
    /// Whether the stub reads the true clock with a system call, for lack of a known prologue.
    pub makes_syscalls: bool,
}

impl Image {
    fn new(original: Vec<u8>) -> anyhow::Result<Self> {
        let elf = Elf(&original);
        let file_end = elf.end().context("it is no ELF file")?;
        let stub_offset = original.len().saturating_sub(STUB_BYTES);
        let is_free =
            file_end <= stub_offset && original[stub_offset..].iter().all(|byte| *byte == 0);
        ensure!(is_free, "it has no room for the stub");
        let patch = |&(name, place): &(&str, usize)| {
            let entry = elf.symbol(name).filter(|entry| entry + 8 <= file_end);
            let entry = entry.with_context(|| format!("it has no {name}"))?;
            Ok((
                entry,
                arch::entry_patch(&original, entry, stub_offset + place),
            ))
        };
        let entries: Vec<_> = arch::CLOCK_FUNCTIONS
            .iter()
            .map(patch)
            .collect::<anyhow::Result<_>>()?;
        let prologue = arch::displaced_prologue(&original, entries[0].0, stub_offset + ORIGINAL);
        Ok(Self {
            makes_syscalls: prologue.is_none(),
            code: [
                &STUB[..ORIGINAL],
                &prologue.unwrap_or_else(arch::clock_by_syscall),
            ]
            .concat(),
            original,
            stub_offset,
            entries,
        })
    }
}

/// Just enough of a 64-bit ELF file to find its symbols.
struct Elf<'a>(&'a [u8]);

impl Elf<'_> {
    const SECTION_BYTES: usize = 64;
    const SYMBOL_BYTES: usize = 24;
    const DYNAMIC_SYMBOLS: usize = 11;

    fn number(&self, at: usize, width: usize) -> Option<usize> {
        let bytes = self.0.get(at..at.checked_add(width)?)?;
        Some(
            bytes
                .iter()
                .rfold(0, |number, byte| number << 8 | usize::from(*byte)),
        )
    }

    fn section(&self, index: usize) -> Option<usize> {
        Some(self.number(0x28, 4)? + index * Self::SECTION_BYTES)
    }

    /// The table of sections comes last.
    fn end(&self) -> Option<usize> {
        self.section(self.number(0x3c, 2)?)
            .filter(|_| self.0.starts_with(b"\x7fELF\x02"))
    }

    fn symbol(&self, wanted: &str) -> Option<usize> {
        let mut sections = (0..self.number(0x3c, 2)?).filter_map(|index| self.section(index));
        let table =
            sections.find(|section| self.number(section + 4, 4) == Some(Self::DYNAMIC_SYMBOLS))?;
        let names = self.number(self.section(self.number(table + 0x28, 4)?)? + 0x18, 4)?;
        let start = self.number(table + 0x18, 4)?;
        let mut symbols =
            (start..start + self.number(table + 0x20, 4)?).step_by(Self::SYMBOL_BYTES);
        let name = |symbol| {
            CStr::from_bytes_until_nul(self.0.get(names + self.number(symbol, 4)?..)?).ok()
        };
        let symbol = symbols.find(|symbol| {
            name(*symbol).is_some_and(|name| name.to_bytes() == wanted.as_bytes())
        })?;
        self.number(symbol + 8, 8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_kernels_vdso_is_known_and_one_without_room_or_symbols_is_not() {
        let image = IMAGE.as_ref().unwrap();
        assert!(image.code.len() <= arch::BORROWED_CALL);
        let mut full = image.original.clone();
        *full.last_mut().unwrap() = 1;
        let mut bare = image.original.clone();
        bare[0x3c] = 1;
        for (original, cause) in [
            (full, "no room"),
            (bare, "clock_gettime"),
            (vec![0; 4096], "no ELF"),
        ] {
            assert!(
                Image::new(original)
                    .err()
                    .unwrap()
                    .to_string()
                    .contains(cause)
            );
        }
    }
}
