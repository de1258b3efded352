//! Finds the path in the container of the file that a system call names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::libc;

use super::calls::FileName;
use crate::kernel::container_root::ContainerRoot;
use crate::kernel::ptrace::Tid;

/// Returns `None` for what is no file, or is in a directory that does not exist.
pub fn resolve(tid: Tid, name: FileName, root: &ContainerRoot) -> Option<PathBuf> {
    let link = |name: &str| root.follow(format!("/proc/{tid}/{name}").as_ref());
    let of_descriptor = |descriptor| match descriptor {
        libc::AT_FDCWD => link("cwd"),
        _ => link(&format!("fd/{descriptor}")),
    };
    match name {
        FileName::Descriptor(descriptor) => link(&format!("fd/{descriptor}")),
        FileName::Path {
            directory,
            address: 0,
            ..
        } => of_descriptor(directory),
        FileName::Path {
            directory,
            address,
            follows_link,
        } => {
            let bytes = tid.read(address, libc::PATH_MAX as usize);
            let given = &bytes[..bytes.iter().position(|byte| *byte == 0)?];
            if given.is_empty() {
                return of_descriptor(directory);
            }
            let given = Path::new(OsStr::from_bytes(given));
            let whole = match given.strip_prefix("/") {
                Ok(below_root) => link("root")?.join(below_root),
                Err(_) => of_descriptor(directory)?.join(given),
            };
            root.resolve(&whole, follows_link)
        }
    }
}
