//! Finds another process's cgroups and joins them, on v1 or v2 and with any cgroup driver.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use faultline_bpf::Attachment;
use nix::sched::{CloneFlags, setns};

/// Cgroups are reached through the node's root, since the daemon's container may see only its own
/// part of the tree.
const NODE_ROOT: &str = "/proc/1/root";

/// A process's cgroup folders, one in each hierarchy.
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// This moves the calling thread into the node's cgroup namespace.
    pub fn of(pid: i32) -> io::Result<Self> {
        // The paths in `/proc/PID/cgroup` are relative to the reader's cgroup namespace.
        setns(
            File::open("/proc/1/ns/cgroup")?,
            CloneFlags::CLONE_NEWCGROUP,
        )?;
        let read =
            |path: &str| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let folders = folders(
            &read(&format!("/proc/{pid}/cgroup"))?,
            &read("/proc/1/mountinfo")?,
        );
        Ok(Self(
            folders
                .iter()
                .map(|folder| format!("{NODE_ROOT}{folder}").into())
                .collect(),
        ))
    }

    pub fn join(&self) -> io::Result<()> {
        if self.0.is_empty() {
            return Err(io::Error::other("the node has no cgroup mounted"));
        }
        self.0
            .iter()
            .try_for_each(|folder| fs::write(folder.join("cgroup.procs"), "0"))
    }

    /// Returns the folder that has this file, and the topmost of its ancestors that has it too.
    pub fn with_file(&self, file: &str) -> Option<(&Path, &Path)> {
        let has_file = |folder: &&Path| folder.join(file).exists();
        let own = self.0.iter().map(PathBuf::as_path).find(has_file)?;
        Some((own, own.ancestors().take_while(has_file).last()?))
    }

    /// Whether an eBPF program sees each `connect` in these cgroups, and so may change its address.
    pub fn has_connect_programs(&self) -> bool {
        let mut folders = self.0.iter().filter_map(|folder| File::open(folder).ok());
        // The query fails for a folder of cgroup v1, which has no programs.
        folders.any(|folder| {
            [Attachment::CgroupConnect4, Attachment::CgroupConnect6]
                .into_iter()
                .any(|attachment| faultline_bpf::has_programs(&folder, attachment).unwrap_or(false))
        })
    }

    /// Returns the processes of a container, given the cgroups of one of them. A container may make
    /// cgroups of its own below the one that has its ID.
    pub fn container_members(&self, container_id: &str) -> Vec<i32> {
        let has_id = |folder: &&Path| {
            (folder.file_name()).is_some_and(|name| name.to_string_lossy().contains(container_id))
        };
        let top = self
            .0
            .iter()
            .find_map(|folder| folder.ancestors().filter(has_id).last());
        let mut folders = Vec::from_iter(top.map(Path::to_owned));
        let mut members = Vec::new();
        while let Some(folder) = folders.pop() {
            let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            members.extend(listed.lines().filter_map(|pid| pid.parse::<i32>().ok()));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(below.map(|entry| entry.path()));
        }
        members
    }

    /// Returns the lowest memory limit on these cgroups or their ancestors, in bytes.
    pub fn memory_limit(&self) -> Option<u64> {
        self.memory_limits().map(|(_, limit)| limit).min()
    }

    /// Returns how many more bytes fit under every memory limit, once the page cache is dropped.
    pub fn unused_memory(&self) -> Option<u64> {
        // The first pair has cgroup v2's names, and the second has v1's.
        const PINNED: [[&str; 2]; 2] = [["anon", "shmem"], ["total_rss", "total_shmem"]];
        let unused = |(folder, limit): (&Path, u64)| {
            let stat = fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
            let bytes = |name: &&str| {
                let value = |line: &str| {
                    line.strip_prefix(name)?
                        .strip_prefix(' ')?
                        .parse::<u64>()
                        .ok()
                };
                stat.lines().find_map(value)
            };
            let pinned = PINNED
                .iter()
                .find_map(|names| names.iter().map(bytes).sum::<Option<u64>>());
            limit.saturating_sub(pinned.unwrap_or(0))
        };
        self.memory_limits().map(unused).min()
    }

    fn memory_limits(&self) -> impl Iterator<Item = (&Path, u64)> {
        let limit = |folder: &Path| {
            let mut files = ["memory.max", "memory.limit_in_bytes"].into_iter();
            files.find_map(|file| {
                fs::read_to_string(folder.join(file))
                    .ok()?
                    .trim()
                    .parse()
                    .ok()
            })
        };
        let cgroups = self.0.iter().flat_map(|folder| {
            folder
                .ancestors()
                .take_while(|folder| folder.join("cgroup.procs").exists())
        });
        cgroups.filter_map(move |folder| Some((folder, limit(folder)?)))
    }
}

/// Finds the cgroup folders, given a process's `cgroup` file and the node's `mountinfo`. A
/// hierarchy that is not mounted is left out.
fn folders(cgroups: &str, mounts: &str) -> Vec<String> {
    let folder = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        mounts.lines().find_map(|mount| {
            let (mount, filesystem) = mount.split_once(" - ")?;
            let root = mount.split(' ').nth(3)?;
            let point = mount.split(' ').nth(4)?;
            let is_hierarchy = match filesystem.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => controllers.is_empty(),
                ["cgroup", _, options] => controllers
                    .split(',')
                    .all(|name| options.split(',').any(|option| option == name)),
                _ => false,
            };
            let below = Path::new(path)
                .strip_prefix(root)
                .ok()
                .filter(|below| is_hierarchy && !below.starts_with(".."))?;
            Some(Path::new(point).join(below).to_str()?.to_owned())
        })
    };
    cgroups.lines().filter_map(folder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_folders_in_every_layout() {
        let v2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        let v1 = "31 30 0:27 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd\n\
            32 30 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
            33 30 0:29 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct";
        let in_docker =
            "33 30 0:29 /docker/node /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory";
        for (cgroups, mounts, expected) in [
            ("0::/kubepods/pod1/c", v2, &["kubepods/pod1/c"][..]),
            (
                "0::/kubepods.slice/pod1.slice/cri-c.scope",
                v2,
                &["kubepods.slice/pod1.slice/cri-c.scope"],
            ),
            (
                "0::/containerd.service/pod1.slice:cri:c",
                v2,
                &["containerd.service/pod1.slice:cri:c"],
            ),
            (
                "3:cpu,cpuacct:/pod1/c\n1:name=systemd:/pod1/c\n0::/",
                v1,
                &["cpu,cpuacct/pod1/c", "systemd/pod1/c"],
            ),
            (
                "4:memory:/docker/node/pod1/c",
                in_docker,
                &["memory/pod1/c"],
            ),
            ("0::/../elsewhere", v2, &[]),
        ] {
            let expected: Vec<String> = expected
                .iter()
                .map(|folder| format!("/sys/fs/cgroup/{folder}"))
                .collect();
            assert_eq!(folders(cgroups, mounts), expected);
        }
    }
}
