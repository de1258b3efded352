//! DNSChaos, measured by real queries to CoreDNS.

use std::net::Ipv4Addr;
use std::time::Instant;

use serde_json::json;

use crate::harness::dns::{self, KNOWN};
use crate::harness::{Namespace, check, eventually, run};
use crate::network::delay;

/// Adds an nftables table that keeps connection tracking and NAT active, as a service mesh would.
pub const FOREIGN_NAT: &str = "nft 'add table ip mesh; \
    add chain ip mesh out { type nat hook output priority -100; }; \
    add rule ip mesh out tcp dport 9 redirect to :10'";

#[test]
fn matching_names_fail_over_udp_and_tcp_and_others_resolve() {
    let namespace = Namespace::new();
    let [pod, bystander] = namespace.pods([("client", 1), ("bystander", 1)]);
    let service = namespace
        .create("Service", "db", json!({"ports": [{"port": 1}]}))
        .get()
        .unwrap();
    let name = format!("db.{}.svc.cluster.local.", namespace.name);
    let address = service["spec"]["clusterIP"].as_str().unwrap();
    pod.sh_in_netns(FOREIGN_NAT);
    let before = pod.network_state();
    let resolv_conf = pod.exec(&["cat", "/etc/resolv.conf"]);
    let old_socket = pod.in_netns(dns::socket);
    eventually("the name", || {
        check(dns::ask(&old_socket, &name), |answer| answer == address)
    });
    let ask = |name: &str| {
        pod.in_netns(|| {
            [
                dns::ask(&dns::socket(), name),
                dns::ask(&old_socket, name),
                dns::ask_over_tcp(name).unwrap(),
            ]
        })
    };

    let chaos = namespace.inject_kind(
        "DNSChaos",
        "fail",
        &["client"],
        json!({"action": "error", "patterns": ["*.example.com", "D?.*.local."]}),
    );
    assert_eq!(ask(&name), ["ServFail"; 3]);
    assert_eq!(ask(KNOWN.0), [KNOWN.1; 3]);
    assert_eq!(
        bystander.in_netns(|| dns::ask(&dns::socket(), &name)),
        address
    );
    let lookup = run(
        "kubectl",
        &[
            "exec",
            "-n",
            &namespace.name,
            "client",
            "--",
            "probe",
            "tcp",
            "db:1",
            "1",
        ],
        "",
    )
    .unwrap_err();
    assert!(lookup.contains("name resolution"), "{lookup}");
    assert_eq!(pod.exec(&["cat", "/etc/resolv.conf"]), resolv_conf);
    for (rcode, expected) in [("NXDOMAIN", "NXDomain"), ("REFUSED", "Refused")] {
        chaos.patch(&json!({"spec": {"rcode": rcode}}));
        eventually("the edit", || {
            check(ask(&name), |answers| {
                assert!(
                    answers.iter().all(|answer| answer != address),
                    "there was a gap"
                );
                *answers == [expected; 3]
            })
        });
    }

    chaos.pause(true);
    assert!(chaos.wait_for_phase("Paused")["matchedPackets"].as_u64() >= Some(9));
    assert_eq!(
        pod.sh_in_netns("conntrack -L -p udp --dport 53 --reply-src 127.0.0.1"),
        ""
    );
    assert_eq!(ask(&name), [address; 3]);
    assert_eq!(pod.network_state(), before);
}

#[test]
fn random_and_delay_stack_with_each_other_and_with_a_network_delay() {
    let namespace = Namespace::new();
    let [pod] = namespace.pods([("client", 2)]);
    let slow = namespace.inject_kind(
        "DNSChaos",
        "slow",
        &["client"],
        json!({"action": "delay", "delay": "300ms"}),
    );
    namespace.inject_kind(
        "DNSChaos",
        "false",
        &["client"],
        json!({"action": "random", "patterns": ["example.*"]}),
    );
    namespace.inject("far", &["client"], delay(200, json!({})));
    let ask = |name: &str| {
        pod.in_netns(|| {
            let start = Instant::now();
            (dns::ask(&dns::socket(), name), start.elapsed().as_millis())
        })
    };
    let (answer, milliseconds) = ask(KNOWN.0);
    assert!(
        answer == KNOWN.1 && (500..700).contains(&milliseconds),
        "{answer} after {milliseconds} ms"
    );
    let (answer, milliseconds) = ask("example.org.");
    assert!(
        answer.parse::<Ipv4Addr>().unwrap().octets()[0] == 198
            && (300..500).contains(&milliseconds),
        "{answer} after {milliseconds} ms"
    );
    slow.remove();
    let (other, milliseconds) = ask("example.org.");
    assert!(
        other.starts_with("198.") && milliseconds < 200,
        "{other} after {milliseconds} ms"
    );
}
