//! Network namespaces. A namespace is entered only to open descriptors, on a thread that then
//! exits.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::{io, thread};

use nix::sched::{CloneFlags, setns, unshare};

pub struct Netns {
    file: File,
    inode: u64,
}

impl PartialEq for Netns {
    fn eq(&self, other: &Self) -> bool {
        self.inode == other.inode
    }
}

impl Netns {
    pub fn of(pid: i32) -> io::Result<Self> {
        Self::at(&format!("/proc/{pid}/ns/net"))
    }

    /// The daemon shares the node's PID namespace, whose first process is on the node's network.
    pub fn node() -> io::Result<Self> {
        Self::of(1)
    }

    /// Creates an empty namespace that lasts as long as the returned value.
    pub fn scratch() -> io::Result<Self> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            Self::at("/proc/thread-self/ns/net")
        })
    }

    fn at(path: &str) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self {
            inode: file.metadata()?.ino(),
            file,
        })
    }

    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.file.try_clone().map(Into::into)
    }

    /// Whether this is the node's namespace or the daemon's own.
    pub fn is_node_or_own(&self) -> io::Result<bool> {
        Ok(self.inode == fs::metadata("/proc/1/ns/net")?.ino()
            || self.inode == fs::metadata("/proc/self/ns/net")?.ino())
    }

    pub fn open<T: Send>(&self, open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| {
            setns(&self.file, CloneFlags::CLONE_NEWNET)?;
            open()
        })
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread
            .join()
            .map_err(|_| io::Error::other("the thread panicked"))?
    })
}
