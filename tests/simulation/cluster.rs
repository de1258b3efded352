//! The API server and the nodes, with Kubernetes' own controllers: kubelets, a StatefulSet and the
//! garbage collector.

use std::collections::BTreeMap;
use std::net::IpAddr;

use faultline_api::testing::at;
use faultline_api::values::Time;
use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api_server::{ApiServer, Key, Request, key};
use crate::node::{FaultInForce, Node};
use crate::objects::{text, uid};

pub const NAMESPACE: &str = "shop";
/// The names of the target pods. There is one on each node.
pub const PODS: [&str; 2] = ["a", "b"];
pub const IMAGE: &str = "app:1";

pub struct Cluster {
    pub api: ApiServer,
    pub nodes: [Node; 2],
    pub started_at: Instant,
    /// The resources that cannot be listed, each with the code that its requests get.
    pub unlistable: BTreeMap<String, Option<u16>>,
}

impl Cluster {
    pub fn new() -> Self {
        let mut cluster = Self {
            api: ApiServer::default(),
            nodes: [Node::new(), Node::new()],
            started_at: Instant::now(),
            unlistable: BTreeMap::new(),
        };
        let labels =
            json!({"app.kubernetes.io/name": "faultline", "app.kubernetes.io/component": "daemon"});
        for node in 0..2 {
            cluster.create_pod(
                "faultline",
                &format!("daemon-{node}"),
                node,
                &labels,
                &format!("10.0.0.{node}"),
            );
        }
        _ = cluster.write(
            Method::POST,
            key("leases", "faultline", ""),
            json!({"metadata": {"name": "faultline"}}),
        );
        cluster.run_kube_controllers();
        cluster
    }

    pub fn now(&self) -> Time {
        at(0).plus(self.started_at.elapsed())
    }

    pub fn node_at(&mut self, address: IpAddr) -> &mut Node {
        &mut self.nodes[usize::from(address != IpAddr::from([10, 0, 0, 0]))]
    }

    pub fn write(&mut self, method: Method, key: Key, body: Value) -> Result<Value, u16> {
        let now = self.now();
        self.api.handle(&Request::new(method, key, body), now)
    }

    fn create_pod(&mut self, namespace: &str, name: &str, node: usize, labels: &Value, ip: &str) {
        let pod = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {
                "nodeName": format!("n{node}"),
                "restartPolicy": "Always",
                "terminationGracePeriodSeconds": 1,
                "containers": [{"name": "app", "image": IMAGE}],
            },
            "status": {"phase": "Running", "podIPs": [{"ip": ip}]},
        });
        _ = self.write(Method::POST, key("pods", namespace, ""), pod);
    }

    pub fn create_undecodable(&mut self) {
        for resource in ["pods", "podchaos", "networkchaos", "workflows"] {
            let object = json!({"metadata": {"name": "odd", "labels": {"number": 7}}});
            _ = self.write(Method::POST, key(resource, "other", ""), object);
        }
    }

    /// Runs the StatefulSet controller, the kubelets and the garbage collector once.
    pub fn run_kube_controllers(&mut self) {
        for (node, name) in PODS.into_iter().enumerate() {
            if !self.api.objects.contains_key(&key("pods", NAMESPACE, name)) {
                self.create_pod(
                    NAMESPACE,
                    name,
                    node,
                    &json!({"app": "web"}),
                    &format!("10.1.0.{node}"),
                );
            }
            self.run_kubelet(node, key("pods", NAMESPACE, name));
        }
        self.run_tasks();
        let is_orphan = |object: &Value| {
            let owner = &object["metadata"]["ownerReferences"][0]["uid"];
            !owner.is_null() && !self.api.objects.values().any(|object| uid(object) == owner)
        };
        let garbage = self.api.objects.iter().filter(|(key, object)| {
            is_orphan(object) || self.api.terminating.as_ref() == Some(&key.namespace)
        });
        for key in garbage.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            _ = self.write(Method::DELETE, key, Value::Null);
        }
    }

    /// Ends each Task's pod with the exit code that its command names.
    fn run_tasks(&mut self) {
        let is_waiting =
            |pod: &Value| pod["spec"]["restartPolicy"] == "Never" && pod["status"].is_null();
        let waiting = self.api.all("pods").filter(|(_, pod)| is_waiting(pod));
        let exit_code = |pod: &Value| {
            text(&pod["spec"]["containers"][0]["command"][1])
                .parse::<u8>()
                .unwrap()
        };
        for (key, code) in waiting
            .map(|(key, pod)| (key.clone(), exit_code(pod)))
            .collect::<Vec<_>>()
        {
            let container = json!({"name": "app", "state": {"terminated": {"exitCode": code}}});
            let status = json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [container]});
            _ = self.write(
                Method::PATCH,
                key,
                json!({"spec": {"nodeName": "n0"}, "status": status}),
            );
        }
    }

    fn run_kubelet(&mut self, node: usize, key: Key) {
        let kernel = self.nodes[node].kernel.clone();
        let running = &mut kernel.0.lock().containers;
        let Some(pod) = self.api.objects.get(&key) else {
            return running.clear();
        };
        let known = text(&pod["status"]["containerStatuses"][0]["containerID"])
            .trim_start_matches("sim://");
        let can_run = pod["spec"]["containers"][0]["image"] == IMAGE;
        if (can_run && running.contains(known)) || (!can_run && known.is_empty()) {
            return;
        }
        running.clear();
        let mut status = json!({"name": "app"});
        if can_run {
            let id = format!("c{}", self.api.log.len());
            status = json!({
                "name": "app",
                "containerID": format!("sim://{id}"),
                "state": {"running": {}},
            });
            running.insert(id);
        }
        _ = self.write(
            Method::PATCH,
            key,
            json!({"status": {"containerStatuses": [status]}}),
        );
    }

    /// Returns the pods that experiments aim at, and not those of Tasks.
    pub fn pods(&self) -> impl Iterator<Item = &Value> {
        self.api
            .all("pods")
            .filter(|(key, _)| key.namespace == NAMESPACE && PODS.contains(&&*key.name))
            .map(|(_, pod)| pod)
    }

    pub fn experiments(&self) -> impl Iterator<Item = &Value> {
        self.api
            .objects
            .iter()
            .filter(|(key, _)| key.resource.ends_with("chaos") && key.namespace == NAMESPACE)
            .map(|(_, object)| object)
    }

    /// Returns every fault that is in force on a pod that still exists.
    pub fn faults(&self) -> Vec<FaultInForce> {
        let mut faults: Vec<FaultInForce> = self.nodes.iter().flat_map(Node::faults).collect();
        faults.retain(|fault| self.pods().any(|pod| uid(pod) == fault.pod));
        for pod in self
            .pods()
            .filter(|pod| pod["spec"]["containers"][0]["image"] != IMAGE)
        {
            let undo: Value = text(&pod["metadata"]["annotations"]["faultline/pod-failure"])
                .parse()
                .unwrap_or_default();
            let holders = undo["holders"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec!["no experiment".into()]);
            faults.extend(holders.iter().map(|holder| FaultInForce {
                experiment: text(holder).into(),
                pod: uid(pod).into(),
                remaining: None,
            }));
        }
        faults
    }
}
