//! Maps and programs, through the `bpf` system call. Each lasts while something refers to it.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;

use crate::assembler::Assembler;

const CREATE_MAP: i32 = 0;
const LOOK_UP: i32 = 1;
const UPDATE: i32 = 2;
const LOAD_PROGRAM: i32 = 5;
const QUERY: i32 = 16;
const CREATE_LINK: i32 = 28;

/// A request in words of 64 bits. The kernel may write anywhere in it, and wants unused fields 0.
struct Request([u64; 16]);

impl Request {
    fn of(words: &[u64]) -> Self {
        let mut all = [0; 16];
        all[..words.len()].copy_from_slice(words);
        Self(all)
    }

    /// # Safety
    /// Each pointer in the request must be valid for what `command` does with it.
    unsafe fn send(&mut self, command: i32) -> io::Result<libc::c_long> {
        let size = size_of_val(&self.0);
        // SAFETY: the request outlives the call, and the caller answers for its pointers.
        let result = unsafe { libc::syscall(libc::SYS_bpf, command, self.0.as_mut_ptr(), size) };
        Ok(Errno::result(result)?)
    }

    /// # Safety
    /// As for `send`, and `command` must return a new descriptor.
    unsafe fn open(mut self, command: i32) -> io::Result<OwnedFd> {
        // SAFETY: the caller answers for the pointers.
        let fd = RawFd::try_from(unsafe { self.send(command) }?).map_err(io::Error::other)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(fd) })
    }
}

/// Two fields of 32 bits, as they follow each other in memory.
fn pair(first: u32, second: u32) -> u64 {
    let mut bytes = [0; 8];
    bytes[..4].copy_from_slice(&first.to_ne_bytes());
    bytes[4..].copy_from_slice(&second.to_ne_bytes());
    u64::from_ne_bytes(bytes)
}

fn number(fd: &impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd().cast_unsigned()
}

fn length(length: usize) -> io::Result<u32> {
    length.try_into().map_err(io::Error::other)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MapKind {
    Array = 2,
    /// The kernel empties such a map when its last descriptor is closed.
    Programs = 3,
    /// A key is a prefix length of 32 bits, then the bytes to match.
    Prefixes = 11,
}

/// A map whose keys have `K` bytes, and whose values have `V`.
pub struct Map<const K: usize, const V: usize>(OwnedFd);

impl<const K: usize, const V: usize> Map<K, V> {
    pub fn create(kind: MapKind, entries: usize) -> io::Result<Self> {
        // A map of prefixes must be told to allocate its entries as they come.
        let flags = u32::from(kind == MapKind::Prefixes);
        let request = Request::of(&[
            pair(kind as u32, length(K)?),
            pair(length(V)?, length(entries.max(1))?),
            pair(flags, 0),
        ]);
        // SAFETY: the request has no pointer.
        unsafe { request.open(CREATE_MAP) }.map(Self)
    }

    pub fn set(&self, key: [u8; K], value: [u8; V]) -> io::Result<()> {
        let words = [
            pair(number(self), 0),
            key.as_ptr() as u64,
            value.as_ptr() as u64,
        ];
        // SAFETY: the key and the value have the map's sizes, and outlive the call.
        unsafe { Request::of(&words).send(UPDATE) }.map(drop)
    }

    pub fn get(&self, key: [u8; K]) -> io::Result<[u8; V]> {
        let mut value = [0; V];
        let words = [
            pair(number(self), 0),
            key.as_ptr() as u64,
            value.as_mut_ptr() as u64,
        ];
        // SAFETY: the key and the value have the map's sizes, and outlive the call.
        unsafe { Request::of(&words).send(LOOK_UP) }.map(|_| value)
    }
}

impl<const K: usize, const V: usize> AsFd for Map<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Clone, Copy)]
pub enum ProgramKind {
    Classifier,
    /// Runs when a socket connects to an IPv4 address.
    Connect,
}

/// A place where programs run.
#[derive(Clone, Copy)]
pub enum Attachment {
    CgroupConnect4 = 10,
    CgroupConnect6 = 11,
    LinkIngress = 46,
}

pub struct Program(OwnedFd);

impl Program {
    pub fn load(kind: ProgramKind, assembler: Assembler) -> io::Result<Self> {
        let code = assembler.finish()?;
        let (kind, attachment) = match kind {
            ProgramKind::Classifier => (3, 0),
            ProgramKind::Connect => (18, Attachment::CgroupConnect4 as u32),
        };
        let mut request = Request::of(&[
            pair(kind, length(code.len())?),
            code.as_ptr() as u64,
            c"Apache-2.0".as_ptr() as u64,
        ]);
        // Tools such as bpftool show this name.
        request.0[6] = u64::from_ne_bytes(*b"faultlin");
        request.0[7] = u64::from_ne_bytes(*b"e\0\0\0\0\0\0\0");
        request.0[8] = pair(0, attachment);
        // SAFETY: the code has the stated length, the licence ends in NUL, and both outlive the
        // call.
        let loaded = unsafe { request.open(LOAD_PROGRAM) };
        loaded
            .map(Self)
            .map_err(|error| match error.raw_os_error() {
                // The verifier gives EFAULT for too many branches.
                Some(libc::E2BIG | libc::EFAULT) => {
                    io::Error::other(format!("there are too many rules for the kernel: {error}"))
                }
                _ => error,
            })
    }

    /// Attaches the program for as long as the returned descriptor is open. `target` is a cgroup's
    /// descriptor or a link's index.
    pub fn attach(&self, target: u32, attachment: Attachment) -> io::Result<OwnedFd> {
        let request = Request::of(&[pair(number(self), target), pair(attachment as u32, 0)]);
        // SAFETY: the request has no pointer.
        unsafe { request.open(CREATE_LINK) }
    }

    /// The number by which maps and tc filters are given this program.
    pub fn descriptor(&self) -> u32 {
        number(self)
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether a program is attached to this cgroup or to one above it.
pub fn has_programs(cgroup: &impl AsFd, attachment: Attachment) -> io::Result<bool> {
    const WITH_ANCESTORS: u32 = 1;
    let mut request = Request::of(&[
        pair(number(cgroup), attachment as u32),
        pair(WITH_ANCESTORS, 0),
    ]);
    // SAFETY: the only pointer is null, which asks for the count alone.
    unsafe { request.send(QUERY) }?;
    Ok(request.0[3] != 0)
}
