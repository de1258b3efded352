//! The table on the emulated node, which has cgroup v2, systemd, netem and kube-proxy's IPVS mode.

use serde_json::json;

use super::cluster::assert_container_faults_work;
use super::scene::{Path, Scene, on_node};
use super::table::{Limit, Platform};
use crate::harness::Namespace;
use crate::network::delay;

fn scene(shape: &str) -> Scene {
    Scene::new(Namespace::new(), shape, [3, 3])
}

#[test]
#[ignore = "make test-platforms runs it"]
fn plain_pods() {
    let scene = scene("plain");
    Platform::default().run(&scene);
    assert_container_faults_work(&scene);

    let _slow = scene
        .namespace
        .inject("slow", &["client"], delay(1, json!({})));
    assert!(scene.network_state().contains("qdisc netem"));
    let cgroups = on_node(
        &scene.inspectors[0],
        "cat /proc/self/cgroup /proc/1/comm /proc/net/ip_vs",
    );
    for part in ["0::/kubepods.slice/", "systemd", " rr"] {
        assert!(cgroups.contains(part), "{cgroups}");
    }
}

#[test]
#[ignore = "make test-platforms runs it"]
fn netkit() {
    let scene = scene("netkit");
    assert!(
        scene
            .client
            .exec(&["ip", "link", "show", "eth0"])
            .contains("ether 00:00:00:00:00:00")
    );
    Platform::default().run(&scene);
}

#[test]
#[ignore = "make test-platforms runs it"]
fn ipvlan_l3s() {
    use Path::{Bystander, Direct, Service, Shared};
    let limits = &[Limit {
        faults: &["a server's port", "one of two backends", "HTTP on a server"],
        misses: &[Direct, Service, Bystander, Shared],
        words: "ipvlan in L3S mode",
    }];
    // Siblings on one ipvlan parent reach each other past IPVS, so their Services would not work.
    let scene = Scene::mixed(Namespace::new(), [("plain", 1), ("ipvlan", 3)]);
    Platform {
        limits,
        ..Platform::default()
    }
    .run(&scene);
}
