//! Puts a scene's pods under the stand-ins for meshes, eBPF data planes and Multus.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use faultline_probe::ebpf;
use faultline_probe::mesh::{Mesh, Mode};
use faultline_probe::survey::WEB_PORTS;
use nix::net::if_::if_nametoindex;
use serde_json::{Value, json};

use super::scene::{Scene, on_node};
use crate::harness::{Namespace, Pod, dns, eventually};

/// Holds a table in a node's nftables until it is dropped.
pub struct NodeTable<'a>(&'a Pod, String);

impl<'a> NodeTable<'a> {
    fn add(inspector: &'a Pod, pod: &Pod, hook: &str, rule: &str) -> Self {
        let name = format!("ip pod-{}", pod.uid);
        on_node(
            inspector,
            &format!("nft 'table {name} {{ chain only {{ type {hook}; {rule}; }}; }}'"),
        );
        Self(inspector, name)
    }
}

impl Drop for NodeTable<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            on_node(self.0, &format!("nft delete table {}", self.1));
        }
    }
}

pub fn join_mesh(scene: &Scene, mode: Mode, captures_dns: bool) {
    let mut routes = scene.services();
    for (pod, _) in scene.pods() {
        routes.extend(
            WEB_PORTS.map(|port| ((pod.ips[0], port).into(), vec![(pod.ips[0], port).into()])),
        );
    }
    for (pod, _) in scene.pods() {
        let mesh = Mesh {
            mode,
            routes: routes.clone(),
            dns_server: captures_dns.then(|| dns::SERVER.parse().unwrap()),
        };
        pod.in_netns(|| mesh.start()).unwrap();
    }
}

/// Gives the kubelet's probes of the server the source address that Istio's ambient mode does.
pub fn rewrite_probes(scene: &Scene) -> NodeTable<'_> {
    let rule = format!(
        "meta skuid 0 ip daddr {} meta l4proto tcp snat to 169.254.7.127",
        scene.server.ips[0]
    );
    NodeTable::add(
        &scene.inspectors[1],
        &scene.server,
        "nat hook postrouting priority 90",
        &rule,
    )
}

/// Returns the pod's folder in the unified hierarchy, which holds only that pod's processes.
fn unified_cgroup(pod: &Pod) -> PathBuf {
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", pod.main_process())).unwrap();
    let path = cgroups
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .unwrap();
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    let mount = mounts
        .lines()
        .find(|mount| mount.contains(" cgroup2 "))
        .unwrap();
    let container = PathBuf::from(format!("{}{path}", mount.split(' ').nth(1).unwrap()));
    let folder = container.parent().unwrap();
    assert!(folder.ends_with(format!("pod{}", pod.uid)), "{path}");
    folder.into()
}

pub fn balance_at_socket(scene: &Scene) -> Vec<OwnedFd> {
    let attach =
        |(pod, _)| ebpf::balance_at_socket(&unified_cgroup(pod), &scene.services()).unwrap();
    scene.pods().map(attach).into()
}

/// Makes each node hand packets to the pods as Calico's eBPF mode does, past its own netfilter.
pub fn redirect_to_peers(scene: &Scene) -> Vec<(OwnedFd, NodeTable<'_>)> {
    let mut guards = Vec::new();
    for (pod, inspector) in scene.pods() {
        let link: Value = pod.sh_in_netns("ip -json link show eth0").parse().unwrap();
        let veth = link[0]["link_index"].as_i64().unwrap().try_into().unwrap();
        let rule = format!("ip saddr {0} notrack; ip daddr {0} notrack", pod.ips[0]);
        let untracked =
            NodeTable::add(inspector, pod, "filter hook prerouting priority raw", &rule);
        let attach = || ebpf::redirect_to_peer(if_nametoindex("eth0").unwrap(), pod.ips[0], veth);
        guards.push((inspector.in_netns(attach).unwrap(), untracked));
    }
    guards
}

/// Joins the client and the server with a second link, and lists it as Multus does.
pub fn add_second_network(scene: &mut Scene) {
    let peer = scene.server.processes()[0];
    scene.client.sh_in_netns(&format!(
        "ip link add net1 type veth peer name net1 netns {peer}"
    ));
    for (pod, address) in [(&scene.client, "192.0.2.1"), (&scene.server, "192.0.2.2")] {
        // With no IPv6 on it, the link's routes do not change while the test compares them.
        pod.sh_in_netns(&format!(
            "echo 1 >/proc/sys/net/ipv6/conf/net1/disable_ipv6; ip address add {address}/24 dev net1; ip link set net1 up"
        ));
        let networks = json!([
            {"name": "sandbox", "interface": "eth0", "ips": pod.ips, "default": true},
            {"name": "storage", "interface": "net1", "ips": [address]},
        ]);
        let annotations = json!({"k8s.v1.cni.cncf.io/network-status": networks.to_string()});
        pod.object
            .patch(&json!({"metadata": {"annotations": annotations}}));
        scene.second_address = address.parse().ok();
    }
}

/// Puts the two pods of a running `doctor --probe` in the mesh, as soon as each has started.
pub fn join_probe_pods_to_mesh(namespace: &Namespace, mode: Mode) {
    let first = |kind: &str, suffix: &str| {
        eventually(kind, || {
            let has_suffix = |object: &Value| {
                object["metadata"]["name"]
                    .as_str()
                    .unwrap()
                    .ends_with(suffix)
            };
            namespace
                .list(kind)
                .into_iter()
                .find(has_suffix)
                .ok_or_else(String::new)
        })
    };
    let pod = |role| {
        Pod::when_ready(namespace.object(
            "Pod",
            first("Pod", role)["metadata"]["name"].as_str().unwrap(),
        ))
    };
    let echo = pod("echo");
    let service = first("Service", "")["spec"]["clusterIP"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let routes = HashMap::from([(
        SocketAddr::new(service, 7008),
        vec![(echo.ips[0], 7007).into()],
    )]);
    for role in ["echo", "sender"] {
        let dns_server = dns::SERVER.parse().ok();
        pod(role)
            .in_netns(|| {
                Mesh {
                    mode,
                    routes: routes.clone(),
                    dns_server,
                }
                .start()
            })
            .unwrap();
    }
}
