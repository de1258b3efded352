//! One tenant takes all that it can of each shared resource, and a bystander notices nothing.

mod greedy;

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use self::greedy::Greedy;
use crate::harness::cli::faultline;
use crate::harness::web::{self, PORT};
use crate::harness::{
    Namespace, Object, PING, Pod, assert_delays, check, eventually, leader_pod, records,
    replace_leader,
};
use crate::network::delay;

/// A pause or a halt takes well under a second on an idle node. The cases that these tests keep
/// took 16 s or more.
const MAX_RECOVERY: Duration = Duration::from_secs(5);
const MAX_CONTROLLER_KIB: u64 = 128 << 10;

/// A tenant with faults on the same node as the greedy one.
struct Bystander {
    slow: Pod,
    cut: Pod,
    paused: Pod,
    target: Pod,
    /// A delay with a check, and a partition. Neither is ever paused.
    steady: [Object; 2],
    to_pause: Object,
}

impl Bystander {
    fn new(namespace: &Namespace) -> (Self, web::ServerGuard) {
        let [slow, cut, paused, target] =
            namespace.pods([("slow", 1), ("cut", 1), ("paused", 1), ("target", 2)]);
        let server = web::serve(&target);
        namespace.create(
            "Service",
            "web",
            json!({"selector": {"name": "target"}, "ports": [{"port": PORT}]}),
        );
        // The check goes by name, so that each probe needs a lookup.
        let url = format!("http://web.{}:{PORT}/", namespace.name);
        let check = json!({
            "intervalSeconds": 1,
            "timeoutSeconds": 2,
            "duration": "30s",
            "http": {"url": url, "criteria": {"statusCode": "200"}},
        });
        let partition = || json!({"action": "partition"});
        let bystander = Self {
            steady: [
                namespace.inject("slow", &["slow"], delay(10, json!({"checks": [check]}))),
                namespace.inject("cut", &["cut"], partition()),
            ],
            to_pause: namespace.inject("paused", &["paused"], partition()),
            slow,
            cut,
            paused,
            target,
        };
        (bystander, server)
    }

    fn reaches_target(&self, source: &Pod) -> bool {
        !source
            .send_directly(&self.target.address(), PING)
            .replies
            .is_empty()
    }

    #[track_caller]
    fn assert_undisturbed(&self) {
        let start = Instant::now();
        self.to_pause.pause(true);
        self.to_pause.wait_for_phase("Paused");
        let took = start.elapsed();
        println!("  the bystander's pause took {took:.1?}");
        assert!(took < MAX_RECOVERY && self.reaches_target(&self.paused));
        self.to_pause.pause(false);
        self.to_pause.wait_for_phase("Running");

        assert!(!self.reaches_target(&self.cut));
        for chaos in &self.steady {
            let status = chaos.status();
            let is_steady =
                status["phase"] == "Running" && records(&status)[0]["injectedCount"] == 1;
            assert!(
                is_steady && status["overflowedPackets"].is_null(),
                "{status}"
            );
        }
        assert_delays(
            &self.slow.send_directly(&self.target.address(), PING),
            10,
            0,
        );
    }
}

fn peak_kib(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    peak.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn a_bystander_keeps_its_fault_checks_pause_and_halt_beside_a_greedy_tenant() {
    let namespace = Namespace::exclusive();
    let other = namespace.sibling();
    // A new leader has no peak of memory from earlier tests.
    replace_leader();
    let (bystander, _server) = Bystander::new(&namespace);
    let greedy = Greedy::new(&other);
    let controller = leader_pod().main_process();

    for (name, abuse) in greedy::ABUSES {
        println!("{name}:");
        abuse(&greedy, &|| bystander.assert_undisturbed());
        println!(
            "  the controller's peak is {} MiB",
            peak_kib(controller) >> 10
        );
        assert!(peak_kib(controller) < MAX_CONTROLLER_KIB);
    }

    let _connection = greedy.stack_proxies();
    let start = Instant::now();
    let halt = Object::new("faultline", "ConfigMap", "faultline-halt").create(json!({}));
    eventually("the halt", || {
        check(bystander.reaches_target(&bystander.cut), |reaches| *reaches)
    });
    let took = start.elapsed();
    let halted = faultline(&["halt"], "");
    greedy.delete_all("httpchaos");
    halt.delete();
    println!("the halt took {took:.1?}");
    assert!(took < MAX_RECOVERY);
    halted.says(0, &["Nothing is in force"]);
    assert!(peak_kib(controller) < MAX_CONTROLLER_KIB);
}
