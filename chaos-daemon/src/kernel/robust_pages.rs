//! Pages that are shared with other processes, and that show those processes whether this one lives.
//!
//! A page's first word holds this thread's ID, and is on the thread's robust futex list. However
//! the thread dies, the kernel then clears the ID.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{io, ptr};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::gettid;

/// The kernel follows a robust list for 2,048 entries.
const MAX_PAGES: usize = 2000;
/// How many words of a page are in use, the owner's ID included.
const WORDS: usize = 16;

/// A private page with the list's node, followed by the shared page. The other processes could
/// rewrite a node that was in the shared page.
struct Mapping {
    key: u64,
    base: *mut libc::c_void,
    page_bytes: usize,
}

impl Mapping {
    fn new(key: u64, file: &File, page_bytes: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let checked = |address| match address {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(address),
        };
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel chooses an address that is not in use.
        let base = unsafe { libc::mmap(ptr::null_mut(), 2 * page_bytes, access, private, -1, 0) };
        let mapping = Self {
            key,
            base: checked(base)?,
            page_bytes,
        };
        let second = base.wrapping_byte_add(page_bytes);
        let shared = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: this replaces the second half of the new mapping, to which nothing refers yet.
        checked(unsafe { libc::mmap(second, page_bytes, access, shared, file.as_raw_fd(), 0) })?;
        Ok(mapping)
    }

    fn words(&self, page: usize) -> &[AtomicU64; WORDS] {
        // SAFETY: both pages are aligned, and mapped for as long as `self` lives. Any bits are valid
        // atomics, and other processes may write those at any time.
        unsafe { &*self.base.byte_add(page % 2 * self.page_bytes).cast() }
    }

    fn node(&self) -> &AtomicU64 {
        &self.words(0)[0]
    }

    fn shared(&self) -> &[AtomicU64; WORDS] {
        self.words(1)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no reference to it outlives the value.
        unsafe { libc::munmap(self.base, 2 * self.page_bytes) };
    }
}

/// A thread may have only one of these, and it must live until the thread ends.
pub struct RobustPages {
    /// The kernel's `robust_list_head`: the first node, the distance from a node to its futex, and
    /// a pending node.
    head: &'static [AtomicU64; 3],
    /// These are in the order of the list.
    mappings: Vec<Mapping>,
    page_bytes: usize,
}

fn address_of(word: &AtomicU64) -> u64 {
    ptr::from_ref(word).expose_provenance() as u64
}

impl RobustPages {
    pub fn register(page_bytes: usize) -> io::Result<Self> {
        let head = &*Box::leak(Box::new([0, page_bytes as u64, 0].map(AtomicU64::new)));
        head[0].store(address_of(&head[0]), SeqCst);
        // SAFETY: the head is never freed. It replaces the C library's own list, which is empty
        // since this program has no robust mutex.
        let result = unsafe { libc::syscall(libc::SYS_set_robust_list, head, size_of_val(head)) };
        Errno::result(result)?;
        Ok(Self {
            head,
            mappings: Vec::new(),
            page_bytes,
        })
    }

    /// Maps the first page of `file`, unless `key` is mapped already, and writes `words` after the
    /// owner's ID.
    pub fn add(&mut self, key: u64, file: &File, words: &[u64]) -> io::Result<()> {
        if self.mappings.iter().any(|mapping| mapping.key == key) {
            return Ok(());
        }
        if self.mappings.len() >= MAX_PAGES {
            return Err(io::Error::other(format!(
                "{MAX_PAGES} programs are running"
            )));
        }
        let mapping = Mapping::new(key, file, self.page_bytes)?;
        // The list is whole after each store, and the ID is written only once the page is on it.
        mapping.node().store(address_of(&self.head[0]), SeqCst);
        let last = self.mappings.last().map_or(&self.head[0], Mapping::node);
        last.store(address_of(mapping.node()), SeqCst);
        store(&mapping, words);
        mapping.shared()[0].store(gettid().as_raw().cast_unsigned().into(), SeqCst);
        self.mappings.push(mapping);
        Ok(())
    }

    /// Rewrites the words after the owner's ID in every page. `words` receives each page's key.
    pub fn write(&self, mut words: impl FnMut(u64) -> Vec<u64>) {
        for mapping in &self.mappings {
            store(mapping, &words(mapping.key));
        }
    }

    /// Gives up the other pages, which then show no owner.
    pub fn retain(&mut self, is_kept: impl Fn(u64) -> bool) {
        for mapping in std::mem::take(&mut self.mappings) {
            if is_kept(mapping.key) {
                self.mappings.push(mapping);
            } else {
                mapping.shared()[0].store(0, SeqCst);
                let previous = self.mappings.last().map_or(&self.head[0], Mapping::node);
                previous.store(mapping.node().load(SeqCst), SeqCst);
            }
        }
    }
}

impl Drop for RobustPages {
    fn drop(&mut self) {
        self.retain(|_| false);
    }
}

fn store(mapping: &Mapping, words: &[u64]) {
    for (word, value) in mapping.shared()[1..].iter().zip(words) {
        word.store(*value, SeqCst);
    }
}
