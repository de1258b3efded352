//! One IO fault: the operations and files that it covers.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use faultline_proto::IoFault;
use faultline_proto::io_fault::{Action, Method};
use glob::{MatchOptions, Pattern};

use super::calls::Methods;
use crate::kernel::container_root::{ContainerRoot, link_to};

const MAX_ERRNO: u32 = 133;
/// What is under these is no part of a volume above them.
const NOT_STORAGE: [&str; 3] = ["/dev", "/proc", "/sys"];

pub struct IoRule {
    pub methods: Methods,
    pub probability: f64,
    pub action: Action,
    pub files: Files,
}

pub struct Files {
    /// The volume as the experiment names it, which may be through a symbolic link.
    volume: PathBuf,
    real_volume: PathBuf,
    pattern: Option<Pattern>,
}

impl IoRule {
    pub fn new(fault: &IoFault, root: &ContainerRoot) -> anyhow::Result<Self> {
        let action = fault.action.context("the controller sent no action")?;
        let is_valid = match action {
            Action::Errno(errno) => (1..=MAX_ERRNO).contains(&errno),
            _ => true,
        };
        ensure!(is_valid, "the controller sent an invalid errno");
        let real_volume = root.follow(&link_to(&root.volume(&fault.volume_path)?));
        let pattern = Some(&*fault.path).filter(|path| !path.is_empty());
        Ok(Self {
            methods: Methods::of(fault.methods()),
            probability: fault.probability,
            action,
            files: Files {
                volume: fault.volume_path.clone().into(),
                real_volume: real_volume.context("cannot find volumePath in the container")?,
                pattern: pattern.map(Pattern::new).transpose()?,
            },
        })
    }

    /// Whether the rule fails calls in place of the kernel.
    pub fn skips_calls(&self) -> bool {
        matches!(self.action, Action::Errno(_)) && !self.methods.is_within(failed_after_running())
    }

    /// Whether it is enough to stop a thread after each call of the rule's methods. Sockets share
    /// `read` and `write`, which makes that no cheaper, and `close` takes away the file's name.
    pub fn suits_doorbell(&self) -> bool {
        let unsuited = Methods::of([Method::Read, Method::Write, Method::Flush]);
        !self.methods.overlaps(unsuited) && !self.skips_calls()
    }
}

/// These calls run, and only their result is changed. A `close` that did not run would leak its
/// descriptor.
pub fn failed_after_running() -> Methods {
    Methods::of([Method::Flush, Method::Fsync])
}

impl Files {
    /// `path` must be absolute, and free of symbolic links.
    pub fn contains(&self, path: &Path) -> bool {
        let Ok(below) = path.strip_prefix(&self.real_volume) else {
            return false;
        };
        let is_elsewhere = |top: &&str| path.starts_with(top) && !self.real_volume.starts_with(top);
        let is_in_memory = path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        if is_in_memory || NOT_STORAGE.iter().any(is_elsewhere) {
            return false;
        }
        self.pattern.as_ref().is_none_or(|pattern| {
            let options = MatchOptions {
                require_literal_separator: true,
                ..MatchOptions::new()
            };
            let matches = |path: &Path| pattern.matches_with(&path.to_string_lossy(), options);
            matches(path) || matches(&self.volume.iter().chain(below).collect::<PathBuf>())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_must_be_under_the_volume_and_match_the_glob_by_either_name() {
        for (volume, real_volume, glob, path, expected) in [
            ("/data", "/data", "", "/data/a/b", true),
            ("/data", "/data", "", "/database", false),
            ("/data", "/data", "/**", "/etc/hosts", false),
            ("/data/", "/data", "/data/**/*", "/data", false),
            ("/data", "/data", "/data/**/*", "/data/.a", true),
            ("/data", "/data", "/data/*", "/data/a/b", false),
            ("/data", "/data", "**/*.wal", "/data/a/0.wal", true),
            ("/data", "/data", "/data/*.WAL", "/data/0.wal", false),
            ("/var/run/db", "/run/db", "/var/run/db/*", "/run/db/a", true),
            ("/var/run/db", "/run/db", "/run/db/*", "/run/db/a", true),
            ("/", "/", "", "/etc/hosts", true),
            ("/", "/", "", "/dev/null", false),
            ("/", "/", "", "/memfd:jit", false),
            ("/dev/shm", "/dev/shm", "", "/dev/shm/a", true),
        ] {
            let files = Files {
                volume: volume.into(),
                real_volume: real_volume.into(),
                pattern: (!glob.is_empty()).then(|| Pattern::new(glob).unwrap()),
            };
            assert_eq!(
                files.contains(path.as_ref()),
                expected,
                "{volume} {glob} {path}"
            );
        }
    }
}
