//! Follows single packets through the planned rules, and counts how often each is hit.

use std::net::IpAddr;
use std::sync::LazyLock;

use faultline_api::status::TrafficDirection::{Either, Incoming, Outgoing};
use faultline_api::testing::{merged, parse_spec};
use faultline_proto::{PortRange, Rule, rule};
use k8s_openapi::api::core::v1;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Value, json};

use super::*;
use crate::faults::fault::{FetchedDependencies, Hosts, Target};
use crate::testing::pod;

const PODS: [&str; 4] = ["a", "b", "c", "d"];
const EPHEMERAL: u16 = 40_000;
const NODE: [u8; 4] = [192, 168, 0, 1];

type End = (IpAddr, u16);

#[derive(Default)]
struct Cluster {
    state: ClusterState,
    hosts: Hosts,
    /// Whether a client's packets show the backend that it reaches, and never the Service.
    dials_backends: bool,
    injections: BTreeMap<String, Injection>,
    warnings: Vec<String>,
}

fn probed_pod(name: &str) -> Pod {
    let container = json!({
        "name": "app",
        "ports": [{"name": "health", "containerPort": 81}],
        "livenessProbe": {"httpGet": {"port": "health"}},
    });
    pod(name, &json!({"spec": {"containers": [container]}}))
}

/// The pods are built once, because building one for every packet would take most of a minute.
static PROBED_PODS: LazyLock<BTreeMap<&str, Pod>> =
    LazyLock::new(|| PODS.map(|name| (name, probed_pod(name))).into());

fn ip(name: &str) -> IpAddr {
    PROBED_PODS[name].ips[0]
}

impl Cluster {
    /// Adds a Service whose port 80 forwards to `port` of its backends, and returns its address.
    fn add_service(&mut self, name: &str, backends: &[&str], port: u16) -> End {
        let address = IpAddr::from([
            172,
            16,
            0,
            u8::try_from(self.state.services.all().count()).unwrap() + 1,
        ]);
        let service = json!({
            "metadata": {"namespace": "shop"},
            "spec": {"clusterIPs": [address], "ports": [{"port": 80}]},
        });
        let endpoints: Vec<Value> = backends
            .iter()
            .map(|name| json!({"addresses": [ip(name)], "hostname": name}))
            .collect();
        let labels = json!({"kubernetes.io/service-name": name});
        let slice = json!({
            "metadata": {"labels": labels},
            "addressType": "IPv4",
            "endpoints": endpoints,
            "ports": [{"port": port}],
        });
        self.state.services.put(
            "shop",
            name,
            serde_json::from_value::<v1::Service>(service)
                .unwrap()
                .into(),
        );
        self.state.slices.put(
            "shop",
            name,
            serde_json::from_value::<EndpointSlice>(slice)
                .unwrap()
                .into(),
        );
        (address, 80)
    }

    /// Plans a delay, unless `change` sets another action.
    fn plan(&mut self, change: &Value, sources: &[&str], targets: &[&str]) {
        let all = json!({"mode": "all", "selector": {}});
        let delay = merged(
            &all,
            &json!({
                "action": "delay",
                "delay": {"latency": "1s"},
                "target": (!targets.is_empty()).then_some(&all),
            }),
        );
        let spec = parse_spec(&merged(&delay, change)).unwrap();
        let pods: Vec<_> = [(SOURCE, sources), (TARGET, targets)]
            .iter()
            .flat_map(|(key, names)| names.iter().map(|name| (*key, &PROBED_PODS[name])))
            .collect();
        let targets: Vec<Target> = pods
            .iter()
            .map(|(key, pod)| Target {
                key,
                pod,
                container_id: "",
            })
            .collect();
        let plan = crate::faults::of(&spec).plan(&PlanInput {
            namespace: "shop",
            targets: &targets,
            cluster: &self.state,
            fetched: &FetchedDependencies {
                hosts: self.hosts.clone(),
                secret: None,
            },
        });
        self.injections = pods
            .iter()
            .map(|(_, pod)| pod.name.to_string())
            .zip(plan.injections)
            .collect();
        self.warnings = [spec.fault.warnings(), plan.warnings].concat();
    }

    /// Whether the pod's rules hit a TCP packet that it sends or receives.
    fn hits(&self, pod: &str, sends: bool, local_port: u16, (peer, peer_port): End) -> usize {
        let Some(Injection::Node(node_effect)) = self.injections.get(pod) else {
            return 0;
        };
        let Effect::Network(fault) = &node_effect.effect.value else {
            unreachable!()
        };
        let within = |range: Option<PortRange>, port: u16| {
            range.is_none_or(|range| (range.first..=range.last).contains(&port.into()))
        };
        let matches = |rule: &&Rule| {
            let is_peer = match rule.peer {
                None => true,
                Some(rule::Peer::Node(_)) => peer == IpAddr::from(NODE),
                Some(rule::Peer::AddressSet(id)) => node_effect.sets[&id]
                    .networks
                    .iter()
                    .any(|network| network.parse().unwrap().contains(&peer)),
            };
            is_peer
                && (self.dials_backends || !rule.is_behind_service)
                && [0, 6].contains(&rule.protocol)
                && within(rule.local_ports, local_port)
                && within(rule.peer_ports, peer_port)
        };
        if sends { &fault.egress } else { &fault.ingress }
            .iter()
            .find(matches)
            .map_or(0, |rule| usize::from(!rule.spare))
    }

    /// Counts the hits on a request and on its reply, when the client dials `dialled` and reaches
    /// `server`.
    fn call(&self, client: &str, dialled: End, (server, port): (&str, u16)) -> (usize, usize) {
        let dialled = if self.dials_backends {
            (ip(server), port)
        } else {
            dialled
        };
        let at_both_ends = |is_request: bool| {
            self.hits(client, is_request, EPHEMERAL, dialled)
                + self.hits(server, !is_request, port, (ip(client), EPHEMERAL))
        };
        (at_both_ends(true), at_both_ends(false))
    }

    fn call_directly(&self, client: &str, server: &str, port: u16) -> (usize, usize) {
        self.call(client, (ip(server), port), (server, port))
    }
}

#[test]
fn every_packet_between_the_groups_is_hit_exactly_once_by_any_route() {
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut some_pods = || {
            let chosen = random.u8(1..16);
            PODS.into_iter()
                .enumerate()
                .filter(|(bit, _)| chosen & 1 << bit != 0)
                .map(|(_, name)| name)
                .collect::<Vec<_>>()
        };
        let sources = some_pods();
        let targets = some_pods();
        let backends = [some_pods(), some_pods(), some_pods()];
        let mut cluster = Cluster {
            dials_backends: seed % 3 == 0,
            ..Cluster::default()
        };
        let services = [
            ("x", 8080, &backends[0]),
            ("y", 8080, &backends[1]),
            ("z", 9090, &backends[2]),
        ]
        .map(|(name, port, backends)| (cluster.add_service(name, backends, port), port, backends));
        let direction = ["to", "from", "both"][random.usize(..3)];
        let action = ["delay", "partition"][random.usize(..2)];
        let only_port = random.bool().then_some(8080);
        let spec = json!({
            "action": action,
            "direction": direction,
            "ports": only_port.map(|port| json!([{"port": port}])),
        });
        cluster.plan(&spec, &sources, &targets);

        let flows = |from, to| sources.contains(&from) && targets.contains(&to);
        for (client, server) in PODS
            .into_iter()
            .flat_map(|a| PODS.map(|b| (a, b)))
            .filter(|(a, b)| a != b)
        {
            let through_services = services
                .iter()
                .filter(|(.., backends)| backends.contains(&server))
                .map(|(address, port, _)| (*address, *port));
            for (dialled, port) in
                through_services.chain([8080, 9090, 22].map(|port| ((ip(server), port), port)))
            {
                let is_covered = |from, to| {
                    only_port.is_none_or(|only| only == port)
                        && ((direction != "from" && flows(from, to))
                            || (direction != "to" && flows(to, from)))
                };
                // A packet that is dropped never gets to be hit again.
                let (request, reply) = cluster.call(client, dialled, (server, port));
                let found = if action == "partition" {
                    (request.min(1), reply.min(1))
                } else {
                    (request, reply)
                };
                let expected = (
                    is_covered(client, server).into(),
                    is_covered(server, client).into(),
                );
                assert_eq!(
                    found, expected,
                    "seed {seed}: {spec} from {sources:?} to {targets:?}; \
                     {client} dials {dialled:?} for {server}:{port}"
                );
            }
        }
    }
}

#[test]
fn with_no_other_end_a_packet_between_two_sources_is_still_hit_once() {
    let mut cluster = Cluster::default();
    let service = cluster.add_service("x", &["b"], 8080);
    for externals in [json!(null), json!(["10.0.0.0/8", "172.16.0.0/12"])] {
        cluster.plan(
            &json!({"direction": "both", "externalTargets": externals}),
            &["a", "b"],
            &[],
        );
        assert_eq!(cluster.call_directly("a", "b", 8080), (1, 1));
        assert_eq!(cluster.call("a", service, ("b", 8080)), (1, 1));
        assert_eq!(cluster.call_directly("a", "c", 8080), (1, 1));
    }
}

#[test]
fn a_service_with_other_backends_is_named_in_a_warning() {
    let mut cluster = Cluster::default();
    cluster.add_service("whole", &["b"], 8080);
    let partial = cluster.add_service("partial", &["b", "c"], 9090);
    cluster.plan(&json!({"rate": {"rate": "1mbit"}}), &["a"], &["b"]);
    assert_eq!(
        cluster.warnings,
        [
            "Service shop/partial also has backends that were not chosen, \
             so traffic through it is not limited"
        ]
    );
    assert_eq!(
        (
            cluster.call("a", partial, ("b", 9090)),
            &cluster.injections["b"]
        ),
        ((0, 0), &Injection::Nothing)
    );
}

#[test]
fn a_services_port_stands_for_the_port_behind_it() {
    let mut cluster = Cluster::default();
    let service = cluster.add_service("x", &["b"], 8080);
    cluster.plan(
        &json!({"direction": "both", "ports": [{"port": 70, "endPort": 80, "protocol": "TCP"}]}),
        &["a"],
        &["b"],
    );
    assert_eq!(
        (
            cluster.call("a", service, ("b", 8080)),
            cluster.call_directly("a", "b", 9090)
        ),
        ((1, 1), (0, 0))
    );
}

#[test]
fn external_targets_are_cut_off_from_the_sources_only() {
    let mut cluster = Cluster::default();
    let service = cluster.add_service("ledger", &["d"], 8080);
    cluster.hosts.insert(
        "db.example.com".into(),
        Ok([IpAddr::from([192, 0, 2, 1])].into()),
    );
    cluster
        .hosts
        .insert("typo.example.com".into(), Err("no such name".into()));
    for name in ["ledger", "ledger.shop", "ledger.shop.svc.cluster.local:80"] {
        let externals = [name, "db.example.com:5432", "typo.example.com"];
        cluster.plan(
            &json!({"action": "partition", "delay": null, "externalTargets": externals}),
            &["a"],
            &["b"],
        );
        let to_db = |pod, port| cluster.hits(pod, true, EPHEMERAL, ([192, 0, 2, 1].into(), port));
        assert_eq!(
            [to_db("a", 5432), to_db("a", 443), to_db("b", 5432)],
            [1, 0, 0]
        );
        assert_eq!(
            [
                cluster.call("a", service, ("d", 8080)),
                cluster.call_directly("a", "d", 8080),
                cluster.call_directly("a", "d", 22)
            ],
            [(1, 0), (1, 0), (0, 0)]
        );
        assert_eq!(
            cluster.warnings,
            ["external target typo.example.com is not covered: no such name"]
        );
    }
}

#[test]
fn a_fault_whose_only_peer_has_no_address_is_refused_and_not_widened() {
    let mut cluster = Cluster::default();
    cluster.plan(
        &json!({"externalTargets": ["typo.example.com"]}),
        &["a"],
        &[],
    );
    assert!(matches!(cluster.injections["a"], Injection::Refuse(_)));
    cluster.plan(&json!({"action": "partition"}), &[], &["b"]);
    assert!(matches!(cluster.injections["b"], Injection::Refuse(_)));
}

#[test]
fn exempting_probes_spares_only_the_node_on_the_probed_ports() {
    let mut cluster = Cluster::default();
    cluster.plan(
        &json!({"action": "partition", "direction": "both", "exemptKubeletProbes": true}),
        &["a"],
        &[],
    );
    for sends in [true, false] {
        let hits = |port, peer: IpAddr| cluster.hits("a", sends, port, (peer, EPHEMERAL));
        assert_eq!(
            [
                hits(81, NODE.into()),
                hits(8080, NODE.into()),
                hits(81, ip("b"))
            ],
            [0, 1, 1]
        );
    }
}

#[test]
fn what_has_no_effect_gives_a_warning() {
    let bandwidth = json!({"rate": "1mbit", "limit": 1, "buffer": 1, "minburst": 1});
    for (change, warning) in [
        (
            json!({"bandwidth": bandwidth}),
            "spec.bandwidth has no effect with this action",
        ),
        (
            json!({"action": "partition"}),
            "spec.delay has no effect with this action",
        ),
        (
            json!({"targetDevice": "eth1"}),
            "spec.targetDevice has no effect without a target",
        ),
        (
            json!({"delay": {"correlation": "50"}}),
            "spec.delay.correlation has no effect without jitter",
        ),
        (
            json!({"delay": {"latency": "0"}}),
            "every parameter is zero, so no packet is changed",
        ),
        (
            json!({"action": "bandwidth", "delay": null, "bandwidth": bandwidth}),
            "spec.bandwidth.peakrate and minburst have no effect unless both are set, \
             with peakrate (in bits) above rate",
        ),
    ] {
        let mut cluster = Cluster::default();
        cluster.plan(&change, &["a"], &[]);
        assert_eq!(cluster.warnings, [warning]);
    }
}

#[test]
fn a_member_of_a_headless_service_is_followed_without_dns() {
    let mut cluster = Cluster::default();
    cluster.add_service("db", &["b", "c"], 8080);
    let headless =
        serde_json::from_value::<v1::Service>(json!({"spec": {"clusterIPs": ["None"]}})).unwrap();
    cluster.state.services.put("shop", "db", headless.into());
    for (name, hits_other) in [
        ("b.db", 0),
        ("b.db.shop", 0),
        ("b.db.shop.svc.cluster.local", 0),
        ("db", 1),
    ] {
        cluster.plan(&json!({"externalTargets": [name]}), &["a"], &[]);
        assert_eq!(
            [
                cluster.call_directly("a", "b", 22),
                cluster.call_directly("a", "c", 22)
            ],
            [(1, 0), (hits_other, 0)],
            "{name}"
        );
    }
}

#[test]
fn a_service_named_by_address_or_port_is_hit_where_its_backends_are_dialled() {
    for dials_backends in [false, true] {
        let mut cluster = Cluster {
            dials_backends,
            ..Cluster::default()
        };
        let service = cluster.add_service("x", &["b"], 8080);
        for change in [
            json!({"ports": [{"port": 80}]}),
            json!({"externalTargets": [service.0]}),
            json!({"externalTargets": ["172.16.0.0/16"], "ports": [{"port": 80}]}),
        ] {
            cluster.plan(&merged(&change, &json!({"direction": "both"})), &["a"], &[]);
            assert_eq!(cluster.call("a", service, ("b", 8080)), (1, 1), "{change}");
            let direct = usize::from(dials_backends);
            assert_eq!(cluster.call_directly("a", "b", 8080), (direct, direct));
            assert_eq!(cluster.call_directly("a", "b", 9090), (0, 0), "{change}");
            assert_eq!(cluster.call_directly("a", "c", 8080), (0, 0), "{change}");
        }
    }
}

#[test]
fn matches_are_expected_only_where_a_conversation_would_give_some() {
    let none = &[][..];
    for (action, direction, targets, is_partial, of_source, of_target) in [
        ("delay", "to", &["b"][..], false, &[Outgoing][..], none),
        ("delay", "from", &["b"], false, none, &[Outgoing][..]),
        ("delay", "both", &["b"], false, &[Outgoing], &[Outgoing]),
        ("delay", "both", &[], false, &[Outgoing, Incoming], none),
        ("delay", "to", &["b"], true, none, &[Incoming]),
        ("partition", "to", &["b"], false, &[Outgoing], none),
        ("partition", "both", &["b"], false, none, none),
        ("partition", "both", &[], false, &[Either], none),
        ("loss", "both", &["b"], false, none, none),
        ("reject", "to", &["b"], false, none, none),
    ] {
        let mut cluster = Cluster::default();
        cluster.add_service("x", &["b", "c"][..=usize::from(is_partial)], 8080);
        let fault = match action {
            "loss" => json!({"action": action, "loss": {"loss": "100"}}),
            "reject" => json!({"action": "partition", "partitionBehavior": action}),
            _ => json!({"action": action}),
        };
        let change = merged(&fault, &json!({"direction": direction}));
        cluster.plan(&change, &["a"], targets);
        let expected = |pod| match cluster.injections.get(pod) {
            Some(Injection::Node(effect)) => &effect.expected[..],
            _ => none,
        };
        assert_eq!(
            (expected("a"), expected("b")),
            (of_source, of_target),
            "{change}"
        );
    }
}

#[test]
fn only_an_address_that_the_status_lacks_is_a_second_network() {
    let own = json!({"name": "cluster", "ips": [ip("a")], "default": true});
    for (networks, is_warned) in [
        (json!([own]).to_string(), false),
        (
            json!([own, {"name": "storage", "ips": ["192.0.2.7"]}]).to_string(),
            true,
        ),
        (json!([own, {"name": "raw"}, 7]).to_string(), false),
        ("{".into(), false),
    ] {
        let annotations = json!({"k8s.v1.cni.cncf.io/network-status": networks});
        let pod = pod("a", &json!({"metadata": {"annotations": annotations}}));
        let warnings = warnings::of_groups(&[&pod]).concat();
        assert_eq!(
            warnings.contains("second network of shop/a"),
            is_warned,
            "{networks}"
        );
    }
}
