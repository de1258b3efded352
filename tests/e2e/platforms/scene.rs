//! The pods and Services that every platform has, and the routes from its client.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use faultline_probe::PORTS;
use faultline_probe::survey::{Outcome, Route, WEB_PORTS};
use serde_json::{Value, json};

use crate::harness::{Namespace, Object, Pod, merged, pod_spec};

pub const WHOLE_PORT: u16 = 80;
const SHARED_PORT: u16 = 81;
const IMAGE: &str = "sandbox.local/workload:1";

/// A route from the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// HTTP to the server's first port, by its own address.
    Direct,
    /// The same, through the Service `whole`.
    Service,
    OtherPort,
    Udp,
    /// HTTP to the pod `other`.
    Bystander,
    /// HTTP through the Service `shared`, which leads to `other` and `spare`.
    Shared,
    /// HTTP to the server's address on a second network, if it has one.
    SecondNetwork,
    FaultedName,
    OtherName,
}

pub struct Scene {
    pub client: Pod,
    pub server: Pod,
    pub other: Pod,
    pub spare: Pod,
    pub whole: SocketAddr,
    shared: SocketAddr,
    pub second_address: Option<IpAddr>,
    /// A privileged pod on the client's node, and one on the node of the rest.
    pub inspectors: [Pod; 2],
    pub namespace: Namespace,
}

impl Scene {
    /// `shape` starts each pod's name, which is how the sandbox's CNI plugin is asked for it.
    pub fn new(namespace: Namespace, shape: &str, nodes: [u8; 2]) -> Self {
        Self::mixed(namespace, nodes.map(|node| (shape, node)))
    }

    /// Takes the client's shape and node, then those of the rest.
    pub fn mixed(namespace: Namespace, [near, far]: [(&str, u8); 2]) -> Self {
        let create = |name: String, labels: Value, node: u8, container: Value, spec: Value| {
            let container = merged(json!({"name": "app", "image": IMAGE}), container);
            let own = json!({"nodeName": format!("node{node}"), "containers": [container]});
            let spec = merged(merged(pod_spec(), own), spec);
            namespace
                .object("Pod", &name)
                .create(json!({"metadata": {"labels": labels}, "spec": spec}))
        };
        let workload = |name: &str, service: &str, (shape, node): (&str, u8)| {
            let probe = json!({"tcpSocket": {"port": PORTS[1]}, "periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 2});
            let container = json!({"command": ["probe", "serve", "--web", name], "readinessProbe": (name == "server").then_some(probe)});
            let labels = json!({"name": name, "service": service});
            create(
                format!("{shape}-{name}"),
                labels,
                node,
                container,
                json!({}),
            )
        };
        let inspector = |name: &str, (_, node): (&str, u8)| {
            let container = json!({"securityContext": {"privileged": true}});
            create(
                name.into(),
                json!({}),
                node,
                container,
                json!({"hostPID": true, "hostNetwork": true}),
            )
        };
        let expose = |name: &str, port: u16| {
            let ports = json!([{"port": port, "targetPort": WEB_PORTS[0]}]);
            let service = namespace.create(
                "Service",
                name,
                json!({"selector": {"service": name}, "ports": ports}),
            );
            let address = service.get().unwrap()["spec"]["clusterIP"].take();
            SocketAddr::new(address.as_str().unwrap().parse().unwrap(), port)
        };
        let created: [Object; 6] = [
            workload("client", "none", near),
            workload("server", "whole", far),
            workload("other", "shared", far),
            workload("spare", "shared", far),
            inspector("near", near),
            inspector("far", far),
        ];
        let [client, server, other, spare, near, far] = created.map(Pod::when_ready);
        Self {
            client,
            server,
            other,
            spare,
            whole: expose("whole", WHOLE_PORT),
            shared: expose("shared", SHARED_PORT),
            second_address: None,
            inspectors: [near, far],
            namespace,
        }
    }

    /// Each pod, with the inspector on its node.
    pub fn pods(&self) -> [(&Pod, &Pod); 4] {
        let [near, far] = &self.inspectors;
        [
            (&self.client, near),
            (&self.server, far),
            (&self.other, far),
            (&self.spare, far),
        ]
    }

    /// The backends of each Service.
    pub fn services(&self) -> HashMap<SocketAddr, Vec<SocketAddr>> {
        let backends = |pods: &[&Pod]| {
            pods.iter()
                .map(|pod| (pod.ips[0], WEB_PORTS[0]).into())
                .collect()
        };
        HashMap::from([
            (self.whole, backends(&[&self.server])),
            (self.shared, backends(&[&self.other, &self.spare])),
        ])
    }

    /// Tries the routes that pass the filter, all at once.
    pub fn survey(&self, filter: impl Fn(Path) -> bool) -> Vec<(Path, Outcome)> {
        let server = self.server.ips[0];
        let name = |service| {
            Route::Lookup(format!(
                "{service}.{}.svc.cluster.local.",
                self.namespace.name
            ))
        };
        let mut routes = vec![
            (Path::Direct, Route::Http((server, WEB_PORTS[0]).into())),
            (Path::Service, Route::Http(self.whole)),
            (Path::OtherPort, Route::Http((server, WEB_PORTS[1]).into())),
            (Path::Udp, Route::Udp((server, PORTS[0]).into())),
            (
                Path::Bystander,
                Route::Http((self.other.ips[0], WEB_PORTS[0]).into()),
            ),
            (Path::FaultedName, name("whole")),
            (Path::OtherName, name("shared")),
        ];
        routes.extend(vec![(Path::Shared, Route::Http(self.shared)); 4]);
        routes.extend(
            self.second_address
                .map(|ip| (Path::SecondNetwork, Route::Http((ip, WEB_PORTS[0]).into()))),
        );
        let (paths, routes): (Vec<Path>, Vec<Route>) =
            routes.into_iter().filter(|(path, _)| filter(*path)).unzip();
        let outcomes = self
            .client
            .exec(&["probe", "survey", &json!(routes).to_string()]);
        let outcomes: Vec<Outcome> = serde_json::from_str(&outcomes).unwrap();
        assert_eq!(outcomes.len(), paths.len());
        paths.into_iter().zip(outcomes).collect()
    }

    /// Lists the rules, qdiscs, filters, links and routes of the pods that faults select.
    pub fn network_state(&self) -> String {
        let state = |&(pod, inspector): &(&Pod, &Pod)| {
            // The systemd cgroup driver writes a UID with underscores.
            let uid = pod.uid.replace('-', ".");
            let list = "nft --stateless list ruleset; tc qdisc show; tc filter show dev eth0 ingress; \
                tc filter show dev eth0 egress; ip -o link; ip rule; ip route show table all";
            on_node(
                inspector,
                &format!(
                    "pid=$(grep -ls {uid} /proc/[0-9]*/cgroup | cut -d/ -f3 | sort -n | head -1); nsenter -n -t $pid sh -ec '{list}'"
                ),
            )
        };
        self.pods()[..3].iter().map(state).collect()
    }
}

/// Runs a shell script on the inspector's node, with that node's programs.
#[track_caller]
pub fn on_node(inspector: &Pod, script: &str) -> String {
    let script = format!("PATH=/usr/sbin:/usr/bin; {script}");
    inspector.exec(&["nsenter", "-t", "1", "-m", "--", "/bin/sh", "-ec", &script])
}
