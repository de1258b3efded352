//! Finds pods and containers by their cgroup paths, so any runtime works without its socket.

use std::collections::HashMap;
use std::fs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    /// The start time, in clock ticks since boot. With the PID, it identifies a process for good.
    started: u64,
    pub container_id: String,
}

impl Process {
    pub fn is_alive(&self) -> bool {
        start_time(self.pid) == Some(self.started)
    }
}

/// The processes of every pod on the node, oldest first, by pod UID.
pub struct Processes(HashMap<String, Vec<Process>>);

impl Processes {
    /// Processes that exit during the scan are left out.
    pub fn scan() -> Self {
        let mut pods: HashMap<String, Vec<Process>> = HashMap::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok())
            else {
                continue;
            };
            let Ok(cgroups) = fs::read(entry.path().join("cgroup")) else {
                continue;
            };
            let owners = owners(&String::from_utf8_lossy(&cgroups));
            let Some(started) = owners.first().and_then(|_| start_time(pid)) else {
                continue;
            };
            for (pod_uid, container_id) in owners {
                pods.entry(pod_uid).or_default().push(Process {
                    pid,
                    started,
                    container_id,
                });
            }
        }
        for processes in pods.values_mut() {
            processes.sort_by_key(|process| (process.started, process.pid));
        }
        Self(pods)
    }

    /// The pod's oldest process. It is the only one left in CrashLoopBackOff, and unlike the
    /// application's children it never leaves the pod's namespaces.
    pub fn sandbox(&self, pod_uid: &str) -> Option<&Process> {
        self.0.get(pod_uid)?.first()
    }

    pub fn sandboxes(&self) -> impl Iterator<Item = &Process> {
        self.0.values().filter_map(|processes| processes.first())
    }

    /// Every process, with the UID of its pod.
    pub fn all(&self) -> impl Iterator<Item = (&str, &Process)> {
        let pods = self.0.iter();
        pods.flat_map(|(uid, processes)| processes.iter().map(move |process| (&**uid, process)))
    }

    /// The container's oldest process. It is not PID 1 where the pod shares its PID namespace.
    pub fn container_init(&self, pod_uid: &str, container_id: &str) -> Option<&Process> {
        self.0
            .get(pod_uid)?
            .iter()
            .find(|process| process.container_id == container_id)
    }
}

/// Returns `None` for a process that has exited, even if it has not been reaped.
fn start_time(pid: i32) -> Option<u64> {
    parse_start_time(&String::from_utf8_lossy(
        &fs::read(format!("/proc/{pid}/stat")).ok()?,
    ))
}

fn parse_start_time(stat: &str) -> Option<u64> {
    // The process's name, in parentheses, may hold any character. The state, which is the third
    // field, comes right after it.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let state = *fields.first()?;
    let threads = *fields.get(17)?;
    let started = fields.get(19)?;
    // A process whose first thread has exited shows as a zombie while the others run.
    if matches!(state, "Z" | "X") && threads == "1" {
        None
    } else {
        started.parse().ok()
    }
}

/// Returns the (pod UID, container ID) pairs in a `/proc/PID/cgroup`. A process in a nested cluster
/// has several.
fn owners(cgroups: &str) -> Vec<(String, String)> {
    let mut owners = Vec::new();
    for line in cgroups.lines() {
        let segments: Vec<&str> = line.split(['/', ':']).collect();
        for (at, segment) in segments.iter().enumerate() {
            let Some(pod_uid) = pod_uid(segment) else {
                continue;
            };
            // With the systemd driver and no systemd, the path is `SLICE:RUNTIME:ID`.
            let container_id = segments
                .iter()
                .skip(at + 1)
                .take(2)
                .find_map(|segment| container_id(segment));
            let owner = container_id.map(|id| (pod_uid, id.to_owned()));
            owners.extend(owner.filter(|owner| !owners.contains(owner)));
        }
    }
    owners
}

fn pod_uid(segment: &str) -> Option<String> {
    let (_, uid) = segment
        .strip_suffix(".slice")
        .unwrap_or(segment)
        .rsplit_once("pod")?;
    let plausible = uid.len() >= 32
        && uid
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    plausible.then(|| uid.replace('_', "-"))
}

fn container_id(segment: &str) -> Option<&str> {
    let id = segment
        .strip_suffix(".scope")
        .unwrap_or(segment)
        .rsplit('-')
        .next()?;
    // CRI-O's monitor carries the container's ID, but runs outside it.
    (id.len() == 64
        && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        && !segment.contains("conmon"))
    .then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f6c1a52-7b1e-4d0a-9c55-3e8f2b6d4a17";

    fn found(template: &str) -> Vec<(String, String)> {
        let path = template
            .replace("{uid}", UID)
            .replace("{u_id}", &UID.replace('-', "_"));
        owners(&path.replace("{id}", &"ab".repeat(32)))
    }

    #[test]
    fn finds_the_container_in_every_cgroup_layout() {
        for path in [
            // The cgroupfs driver, on v1 and v2, as k3s has it without systemd.
            "4:memory:/kubepods/burstable/pod{uid}/{id}\n\
             3:cpu,cpuacct:/kubepods/burstable/pod{uid}/{id}\n0::/",
            "0::/kubepods/pod{uid}/{id}",
            // The systemd driver, as kubeadm and k3s have it.
            "0::/kubepods.slice/kubepods-besteffort.slice/\
             kubepods-besteffort-pod{u_id}.slice/cri-containerd-{id}.scope",
            // kind, on v1 and v2.
            "9:pids:/docker/0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef/\
             kubelet/kubepods/pod{uid}/{id}",
            "0::/kubelet.slice/kubelet-kubepods.slice/\
             kubelet-kubepods-pod{u_id}.slice/cri-containerd-{id}.scope",
            // CRI-O with runc and with crun, and cri-dockerd.
            "0::/kubepods/burstable/pod{uid}/crio-{id}",
            "0::/kubepods.slice/kubepods-pod{u_id}.slice/crio-{id}.scope/container",
            "0::/kubepods.slice/kubepods-pod{u_id}.slice/docker-{id}.scope",
            "0::/system.slice/containerd.service/\
             kubepods-burstable-pod{u_id}.slice:cri-containerd:{id}",
            // From inside a cgroup namespace.
            "0::/../../../burstable/pod{uid}/{id}",
        ] {
            assert_eq!(found(path), [(UID.to_owned(), "ab".repeat(32))], "{path}");
        }
    }

    #[test]
    fn ignores_what_is_not_in_a_container_of_a_pod() {
        for path in [
            "0::/kubepods.slice/kubepods-pod{u_id}.slice/crio-conmon-{id}.scope",
            "0::/kubepods/pod{uid}",
            "0::/system.slice/docker-{id}.scope",
            "0::/kubepods/podman/{id}",
            "",
        ] {
            assert_eq!(found(path), [], "{path}");
        }
    }

    #[test]
    fn whatever_a_cgroup_or_a_process_is_called_only_real_names_are_found() {
        let pieces = [
            "/", ":", "pod", "{uid}", "{u_id}", "{id}", ".slice", ".scope", "-", "é", "\n", ") ",
            "1 ",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..10))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let is_real =
                |(_, id): &(String, String)| *id == "ab".repeat(32) && text.contains("pod");
            assert!(
                found(&text).iter().all(is_real) && parse_start_time(&text).is_none(),
                "{text}"
            );
        }
    }

    #[test]
    fn reads_the_start_time_whatever_the_process_is_called() {
        let stat = |state, threads| {
            format!("7 (a) R 1 (b) {state} 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 4242 0")
        };
        assert_eq!(parse_start_time(&stat("S", 1)), Some(4242));
        assert_eq!(parse_start_time(&stat("Z", 3)), Some(4242));
        assert_eq!(parse_start_time(&stat("Z", 1)), None);
    }
}
