//! The pages through which the tracer tells the stubs their offsets. A program and the children that
//! it forks share one page.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use faultline_ledger::BootTime;
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::kernel::container_root::link_to;
use crate::kernel::ptrace::Tid;
use crate::kernel::robust_pages::RobustPages;
use crate::kernel::threads;
use crate::worker::tracer::rules::Offsets;

pub struct Pages {
    pub page_bytes: u64,
    mapped: RobustPages,
    /// The device of the kernel's anonymous shared memory.
    device: u64,
    /// What the time namespace of each page's readers adds to the boot clock, by the page's inode.
    boot_offsets: HashMap<u64, i64>,
    pub offsets: Offsets,
    deadline: BootTime,
}

impl Pages {
    pub fn new() -> io::Result<Self> {
        let page_bytes = threads::auxiliary_value(Tid::own(), libc::AT_PAGESZ);
        let page_bytes = page_bytes.ok_or(io::ErrorKind::NotFound)?;
        Ok(Self {
            page_bytes,
            mapped: RobustPages::register(page_bytes.try_into().map_err(io::Error::other)?)?,
            device: File::from(memfd_create(c"probe", MFdFlags::MFD_CLOEXEC)?)
                .metadata()?
                .dev(),
            boot_offsets: HashMap::new(),
            offsets: Offsets::default(),
            deadline: BootTime::default(),
        })
    }

    /// Starts to write to the page that a thread has at `address`, and returns its key.
    pub fn add(&mut self, tid: Tid, address: u64) -> io::Result<u64> {
        let link = format!(
            "/proc/{tid}/map_files/{address:x}-{:x}",
            address + self.page_bytes
        );
        // The container could put any file there, so it is checked before root opens it to write.
        let named = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(link)?;
        let metadata = named.metadata()?;
        if (metadata.dev(), metadata.len()) != (self.device, self.page_bytes) {
            return Err(io::Error::other("it was replaced"));
        }
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .open(link_to(&named))?;
        let boot_offset = threads::boot_clock_offset(tid);
        self.mapped
            .add(metadata.ino(), &file, &self.words(boot_offset))?;
        self.boot_offsets
            .entry(metadata.ino())
            .or_insert(boot_offset);
        Ok(metadata.ino())
    }

    pub fn publish(&mut self, offsets: Offsets, deadline: BootTime) {
        if (offsets, deadline) != (self.offsets, self.deadline) {
            self.offsets = offsets;
            self.deadline = deadline;
            self.mapped
                .write(|key| self.words(self.boot_offsets.get(&key).copied().unwrap_or(0)));
        }
    }

    pub fn retain(&mut self, keys: &HashSet<u64>) {
        self.mapped.retain(|key| keys.contains(&key));
        self.boot_offsets.retain(|key, _| keys.contains(key));
    }

    fn words(&self, boot_offset: i64) -> Vec<u64> {
        let deadline = self.deadline.0.saturating_add_signed(boot_offset);
        [deadline]
            .into_iter()
            .chain(self.offsets.map(i64::cast_unsigned))
            .collect()
    }
}
