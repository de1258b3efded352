//! Resolves paths as a container does. No symbolic link or `..` can lead out of it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::fcntl::{self, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::Mode;

use super::ptrace::Tid;
use super::threads;

pub struct ContainerRoot {
    directory: OwnedFd,
    /// What `/proc` shows for the root. It is `/` unless the main process has called `chroot`.
    prefix: PathBuf,
}

/// Returns the link in `/proc` through which one of this process's descriptors can be opened again.
pub fn link_to(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

impl ContainerRoot {
    pub fn of(process: Tid) -> io::Result<Self> {
        let thread = threads::live_thread(process).ok_or(io::ErrorKind::NotFound)?;
        let link = format!("/proc/{thread}/root");
        Ok(Self {
            directory: fcntl::open(&*link, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?,
            prefix: fs::read_link(link)?,
        })
    }

    /// The result names the file, and can neither read nor write it.
    pub fn locate(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        let how = OpenHow::new()
            .flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        Ok(fcntl::openat2(&self.directory, path, how)?.into())
    }

    /// Locates the directory that an experiment names.
    pub fn volume(&self, path: &str) -> anyhow::Result<File> {
        self.locate(path.as_ref(), OFlag::O_DIRECTORY)
            .with_context(|| format!("volumePath {path} is not a directory in the container"))
    }

    /// Returns the container's path for a link in `/proc`, or `None` for such as a socket.
    pub fn follow(&self, link: &Path) -> Option<PathBuf> {
        self.own_path(&fs::read_link(link).ok()?)
    }

    /// Returns the container's path for one that `/proc` shows.
    pub fn own_path(&self, shown: &Path) -> Option<PathBuf> {
        let bytes = shown.as_os_str().as_bytes();
        let shown = OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes));
        Some(Path::new("/").join(Path::new(shown).strip_prefix(&self.prefix).ok()?))
    }

    /// Returns an absolute path without its symbolic links. The last part of it need not exist, and
    /// is followed only if `follows_last` is true.
    pub fn resolve(&self, path: &Path, follows_last: bool) -> Option<PathBuf> {
        let existing =
            |path: &Path| self.follow(&link_to(&self.locate(path, OFlag::empty()).ok()?));
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return existing(path);
        };
        (follows_last.then(|| existing(path)).flatten())
            .or_else(|| Some(existing(parent)?.join(name)))
    }
}
