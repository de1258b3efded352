//! What the daemon takes for a pod: a process in a kubelet's cgroup, with a network of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;

use nix::sched::{CloneFlags, setns, unshare};

pub struct Pod {
    pub uid: String,
    process: Child,
    pub cgroup: PathBuf,
}

fn spawn_sleep(cgroup: &Path) -> Child {
    let process = Command::new("sleep").arg("3600").spawn().unwrap();
    fs::write(cgroup.join("cgroup.procs"), process.id().to_string()).unwrap();
    process
}

fn in_netns<T: Send>(network: File, work: impl FnOnce() -> T + Send) -> T {
    let enter_and_work = || {
        setns(network, CloneFlags::CLONE_NEWNET).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
}

impl Pod {
    pub fn start() -> Self {
        thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0").unwrap();
            Self::start_here()
        })
        .join()
        .unwrap()
    }

    /// Starts a pod in the caller's network namespace.
    pub fn start_here() -> Self {
        // A daemon cleans up every pod that it can see when it starts, so the tests need isolation.
        let root = std::env::var_os("CONFORMANCE_CGROUP")
            .expect("this runs only in isolation: use tests/kernel/conform");
        let uid = format!("{:032x}", fastrand::u128(..));
        let cgroup = PathBuf::from(root).join(format!("pod{uid}/{uid}{uid}"));
        fs::create_dir_all(&cgroup).unwrap();
        let process = spawn_sleep(&cgroup);
        Self {
            uid,
            process,
            cgroup,
        }
    }

    /// Replaces the pod's only process, as a container restart does where pods have no pause
    /// process. `between` runs before the new process starts.
    pub fn restart(&mut self, between: impl FnOnce()) {
        let network = File::open(format!("/proc/{}/ns/net", self.process.id())).unwrap();
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        between();
        self.process = in_netns(network, || spawn_sleep(&self.cgroup));
    }

    /// Returns a shell command that runs in the pod's container from its start.
    pub fn command(&self, line: &str) -> Command {
        let procs = self.cgroup.join("cgroup.procs");
        let mut command = Command::new("sh");
        command
            .arg("-c")
            .arg(format!("echo 0 >{} && exec {line}", procs.display()));
        command
    }

    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = File::open(format!("/proc/{}/ns/net", self.process.id())).unwrap();
        in_netns(network, work)
    }

    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        let words: Vec<&str> = command.split_whitespace().collect();
        let output = self.inside(|| Command::new(words[0]).args(&words[1..]).output().unwrap());
        assert!(
            output.status.success(),
            "{command}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Joins two pods with a veth pair. In 10.SUBNET.0.0/24 and fd0SUBNET::/64, host 1 is this pod,
    /// and hosts 2 and 3 are the other.
    pub fn join(&self, other: &Self, device: &str, subnet: u8) {
        self.run(&format!(
            "ip link add {device} txqueuelen 0 type veth peer name {device} netns {}",
            other.process.id()
        ));
        for (pod, host) in [(self, 1), (other, 2), (other, 3)] {
            pod.run(&format!(
                "ip address add 10.{subnet}.0.{host}/24 dev {device}"
            ));
            pod.run(&format!(
                "ip address add fd0{subnet}::{host}/64 dev {device} nodad"
            ));
        }
        for pod in [self, other] {
            // A new link drops its first packets, so neighbour discovery retries sooner than its
            // usual second.
            let retry = |family| {
                fs::write(
                    format!("/proc/sys/net/{family}/neigh/{device}/retrans_time_ms"),
                    "50",
                )
                .unwrap()
            };
            pod.inside(|| ["ipv4", "ipv6"].map(retry));
            pod.run("ip link set lo up");
            pod.run(&format!("ip link set {device} up"));
        }
    }

    /// Lists the pod's nftables rules, qdiscs, filters and links.
    pub fn state(&self) -> String {
        [
            "nft --stateless list ruleset",
            "tc qdisc show",
            "tc filter show dev ens5 egress",
            "tc filter show dev ens5 ingress",
            "ip -brief address",
            "ip link show ens5",
        ]
        .map(|command| self.run(command))
        .concat()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        for cgroup in self.cgroup.ancestors().take(2) {
            _ = fs::remove_dir(cgroup);
        }
    }
}
