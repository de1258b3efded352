//! A running pod, and measurements taken inside it.

use std::net::IpAddr;
use std::{fs, thread};

use faultline_probe::{Echoes, PORTS, Stream, Transfer};
use nix::sched::{CloneFlags, setns};
use serde_json::{Value, json};

use super::object::{Object, condition};
use super::sandbox::{RUNTIME, run};
use super::wait::eventually;

/// The packets are spread over 200 ms, so that one stall of the machine cannot move the median.
pub const PING: Stream = Stream::of(41, 200);

pub struct Pod {
    pub object: Object,
    pub uid: String,
    /// The pod's IPv4 address, then its IPv6 address.
    pub ips: Vec<IpAddr>,
}

impl Pod {
    pub fn when_ready(object: Object) -> Self {
        let status = object.wait("to be ready", |status| {
            condition(status, "Ready").0 && status["podIPs"].is_array()
        });
        let ips = status["podIPs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|ip| ip["ip"].as_str().unwrap().parse().unwrap())
            .collect();
        Self {
            uid: object.get().unwrap()["metadata"]["uid"]
                .as_str()
                .unwrap()
                .into(),
            object,
            ips,
        }
    }

    /// Returns each of the pod's IP addresses with the probe's first port.
    pub fn addresses(&self) -> Vec<String> {
        self.ips
            .iter()
            .map(|ip| std::net::SocketAddr::from((*ip, PORTS[0])).to_string())
            .collect()
    }

    pub fn address(&self) -> String {
        self.addresses().remove(0)
    }

    #[track_caller]
    pub fn exec(&self, command: &[&str]) -> String {
        run(
            "kubectl",
            &[
                &[
                    "exec",
                    "-n",
                    &self.object.namespace,
                    &self.object.name,
                    "--",
                ],
                command,
            ]
            .concat(),
            "",
        )
        .unwrap()
    }

    #[track_caller]
    pub fn send(&self, to: &str, stream: Stream) -> Echoes {
        serde_json::from_str(&self.exec(&["probe", "udp", to, &json!(stream).to_string()])).unwrap()
    }

    /// Sends as `send` does, but bypasses the API server and the kubelet, so it starts at once.
    #[track_caller]
    pub fn send_directly(&self, to: &str, stream: Stream) -> Echoes {
        let probe = concat!(env!("CARGO_MANIFEST_DIR"), "/target/dist/probe");
        serde_json::from_str(&self.sh_in_netns(&format!("'{probe}' udp {to} '{}'", json!(stream))))
            .unwrap()
    }

    #[track_caller]
    pub fn ping(&self, to: &str) -> Echoes {
        self.send(to, PING)
    }

    #[track_caller]
    pub fn transfer(&self, to: &str, milliseconds: u32) -> Result<Transfer, String> {
        serde_json::from_str(&self.exec(&["probe", "tcp", to, &milliseconds.to_string()])).unwrap()
    }

    /// Returns the PID of the container's main process. The pod must have only one container.
    pub fn main_process(&self) -> u32 {
        self.processes()[1]
    }

    /// Returns the pod's PIDs, oldest first, so the pause container's process is the first.
    pub fn processes(&self) -> Vec<u32> {
        Self::processes_of(&self.uid)
    }

    pub fn processes_of(uid: &str) -> Vec<u32> {
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_ours = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cgroup"))
                .is_ok_and(|cgroups| cgroups.contains(uid))
        };
        // A zombie process has no `exe` link, and is left out.
        pids.filter(is_ours)
            .filter(|pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok())
            .collect()
    }

    /// Runs a shell script in the pod's network namespace, with the host's programs.
    #[track_caller]
    pub fn sh_in_netns(&self, script: &str) -> String {
        run(
            "nsenter",
            &[
                "--net",
                "--target",
                &self.processes()[0].to_string(),
                "sh",
                "-ec",
                script,
            ],
            "",
        )
        .unwrap()
    }

    /// Runs `work` in the pod's network namespace. Sockets that it opens stay in that namespace.
    pub fn in_netns<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = fs::File::open(format!("/proc/{}/ns/net", self.processes()[0])).unwrap();
        let enter_and_work = || {
            setns(network, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }

    /// Listens in the pod's network namespace, so that the test can serve at the pod's address.
    pub fn listen(&self, port: u16) -> tokio::net::TcpListener {
        let listener = self.in_netns(|| std::net::TcpListener::bind(("::", port)).unwrap());
        listener.set_nonblocking(true).unwrap();
        RUNTIME.block_on(async { listener.try_into().unwrap() })
    }

    /// Returns a listing of the pod's nftables rules, qdiscs, filters, links and IPv6 routes.
    pub fn network_state(&self) -> String {
        self.sh_in_netns(
            "nft --stateless list ruleset; tc qdisc show; tc filter show dev eth0 egress; \
             ip -o link; ip -6 route",
        )
    }

    pub fn is_ready(&self) -> bool {
        condition(&self.object.status(), "Ready").0
    }

    pub fn restarts(&self) -> Vec<u64> {
        let status = self.object.status();
        status["containerStatuses"]
            .as_array()
            .unwrap()
            .iter()
            .map(|container| container["restartCount"].as_u64().unwrap())
            .collect()
    }

    /// Returns the daemon's pod on the node with this number, once it is ready.
    pub fn daemon(node: u8) -> Self {
        let is_it = |pod: &Value| {
            pod["metadata"]["labels"]["app.kubernetes.io/component"] == "daemon"
                && pod["spec"]["nodeName"] == format!("node{node}")
        };
        let pod = eventually("a daemon", || {
            Object::new("faultline", "Pod", "")
                .list()
                .into_iter()
                .find(is_it)
                .ok_or_else(String::new)
        });
        Self::when_ready(Object::new(
            "faultline",
            "Pod",
            pod["metadata"]["name"].as_str().unwrap(),
        ))
    }
}

pub fn signal(pid: u32, name: &str) {
    run("sh", &["-c", &format!("kill -{name} {pid}")], "").unwrap();
}

/// Asserts that every packet came back, and that the median one-way delays are within 5 ms of
/// `out_ms` and `back_ms`.
#[track_caller]
pub fn assert_delays(echoes: &Echoes, out_ms: u32, back_ms: u32) {
    assert_eq!(
        echoes.replies.len(),
        echoes.sent as usize,
        "replies to {} packets",
        echoes.sent
    );
    let (out, back) = echoes.network_delays_ms();
    let is_near = |found: f64, wanted: u32| (found - f64::from(wanted)).abs() < 5.0;
    assert!(
        is_near(out, out_ms) && is_near(back, back_ms),
        "took {out:.1} + {back:.1} ms, not {out_ms} + {back_ms}"
    );
}
