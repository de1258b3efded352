//! Tells a volume of a pod's own from a file system that the node uses.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;

use super::ptrace::Tid;

/// Parts of the paths at which the kubelet and CSI drivers mount volumes for pods.
const VOLUME_FOLDERS: [&str; 3] = [
    "/volumes/kubernetes.io~",
    "/volume-subpaths/",
    "/plugins/kubernetes.io/",
];

struct Mount<'a> {
    id: &'a str,
    device: &'a str,
    point: &'a str,
    file_system: &'a str,
}

impl Mount<'_> {
    fn is_for_a_pod(&self) -> bool {
        // The runtime makes each pod's /dev/shm in a folder of its own.
        let is_shared_memory = self.file_system == "tmpfs"
            && self.point.ends_with("/shm")
            && self.point.matches('/').count() > 3;
        is_shared_memory
            || VOLUME_FOLDERS
                .iter()
                .any(|folder| self.point.contains(folder))
    }
}

fn parse(mountinfo: &str) -> impl Iterator<Item = Mount<'_>> {
    mountinfo.lines().filter_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        let mut fields = mount.split(' ');
        Some(Mount {
            id: fields.next()?,
            device: fields.nth(1)?,
            point: fields.nth(1)?,
            file_system: source.split(' ').next()?,
        })
    })
}

/// Whether a directory of `thread`'s container is on a file system that is more than a volume.
pub fn is_on_node_disk(directory: &File, thread: Tid) -> io::Result<bool> {
    let read =
        |path: &str| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let info = read(&format!("/proc/self/fdinfo/{}", directory.as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"));
    Ok(is_node_mount(
        id.unwrap_or_default().trim(),
        &read(&format!("/proc/{thread}/mountinfo"))?,
        &read("/proc/1/mountinfo")?,
    ))
}

fn is_node_mount(id: &str, of_container: &str, of_node: &str) -> bool {
    let Some(mount) = parse(of_container).find(|mount| mount.id == id) else {
        return true;
    };
    let mut same_device = parse(of_node)
        .filter(|other| other.device == mount.device)
        .peekable();
    if same_device.peek().is_none() {
        // A runtime mounts a tmpfs inside the container alone. Any other may be hidden from here.
        return mount.file_system != "tmpfs";
    }
    !same_device.all(|other| other.is_for_a_pod())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_system_that_is_mounted_for_pods_alone_is_a_volume() {
        let node = "\
            1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
            2 1 8:2 / /var/lib/kubelet rw shared:1 - xfs /dev/sda2 rw\n\
            3 2 8:16 / /var/lib/kubelet/plugins/kubernetes.io/csi/disk/1/globalmount rw - ext4 /dev/sdb rw\n\
            4 2 8:16 / /var/lib/kubelet/pods/a/volumes/kubernetes.io~csi/pvc/mount rw - ext4 /dev/sdb rw\n\
            5 2 0:50 / /var/lib/kubelet/pods/a/volumes/kubernetes.io~empty-dir/cache rw - tmpfs tmpfs rw\n\
            6 2 8:1 /opt/pvc /var/lib/kubelet/pods/a/volumes/kubernetes.io~csi/local/mount rw - ext4 /dev/sda1 rw\n\
            8 1 0:52 / /run/containerd/sandboxes/a/shm rw - tmpfs shm rw\n\
            9 1 0:53 / /dev/shm rw - tmpfs tmpfs rw\n\
            7 1 0:60 / /run/containerd/a/rootfs rw - overlay overlay rw";
        for (what, device, file_system, is_node) in [
            ("a claim on a disk of its own", "8:16", "ext4", false),
            ("an emptyDir in memory", "0:50", "tmpfs", false),
            ("a tmpfs of the runtime", "0:51", "tmpfs", false),
            ("the pod's /dev/shm", "0:52", "tmpfs", false),
            ("the node's /dev/shm, under hostIPC", "0:53", "tmpfs", true),
            ("an emptyDir", "8:2", "xfs", true),
            ("a hostPath or a local-path claim", "8:1", "ext4", true),
            ("the container's root", "0:60", "overlay", true),
            ("a disk that the node does not show", "8:32", "ext4", true),
        ] {
            let container = format!("90 80 {device} /any /data rw - {file_system} any rw");
            assert_eq!(is_node_mount("90", &container, node), is_node, "{what}");
            assert!(is_node_mount("91", &container, node));
        }
    }
}
