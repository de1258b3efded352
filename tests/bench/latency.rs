//! How long an operator takes to inject and to recover. It uses nothing but the API server and
//! Chaos Mesh's API, so it measures any operator in any cluster. Its faults touch only its own pods.

use faultline_probe::quantile;
use serde_json::{Value, json};

use crate::harness::{Namespace, Object, Pod, merged};
use crate::table::print_comparison;
use crate::timing::{WatchedExperiment, WriteUnit};

const MANY_PODS: usize = 50;

pub struct Latency<'a> {
    pub namespace: &'a Namespace,
    pub unit: WriteUnit,
    /// An image whose own command runs until it is stopped.
    pub image: &'a str,
    pub runs: usize,
}

impl Latency<'_> {
    pub fn measure(&self) {
        let opt_in = json!({"metadata": {"annotations": {"chaos-mesh.org/inject": "enabled"}}});
        Object::new("", "Namespace", &self.namespace.name).patch(&opt_in);
        let mut pods = self.start_pods("peer", 1);
        pods.extend(self.start_pods("one", 1));
        let partition = json!({"action": "partition", "target": self.select("peer")});
        let delay = json!({"action": "delay", "delay": {"latency": "10ms"}});
        self.print("one pod, partition", "one", &partition, self.runs, "12 W");
        self.print("one pod, delay", "one", &delay, self.runs, "12 W");
        pods.extend(self.start_pods("many", MANY_PODS));
        self.print(
            "50 pods, partition",
            "many",
            &partition,
            self.runs.div_ceil(10),
            "",
        );
        for pod in &pods {
            pod.object.delete();
        }
        for pod in &pods {
            pod.object.wait_until_gone();
        }
    }

    fn select(&self, group: &str) -> Value {
        json!({
            "mode": "all",
            "selector": {"namespaces": [self.namespace.name], "labelSelectors": {"group": group}},
        })
    }

    fn print(&self, what: &str, group: &str, fault: &Value, runs: usize, target: &str) {
        let spec = merged(self.select(group), fault.clone());
        let (creations, deletions) = WatchedExperiment::new(self.namespace).repeat(&spec, runs);
        for (measure, times) in [
            ("Create to `AllInjected`", creations),
            ("Delete to gone", deletions),
        ] {
            let [median, p99] = [0.5, 0.99].map(|share| quantile(times.clone(), share));
            print_comparison(
                &format!("{measure}, {what}"),
                &format!("{}; p99 {:.0} ms", self.unit.show(median), p99 * 1000.0),
                &self.unit.to_string(),
                target,
            );
        }
    }

    /// The pods meet the restricted Pod Security Standard.
    fn start_pods(&self, group: &str, count: usize) -> Vec<Pod> {
        let security = json!({
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": true,
            "runAsUser": 65535,
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        let pod = json!({
            "metadata": {"labels": {"group": group}},
            "spec": {
                "containers": [{"name": "idle", "image": self.image, "securityContext": security}],
                "automountServiceAccountToken": false,
                "nodeSelector": {"kubernetes.io/os": "linux"},
                "terminationGracePeriodSeconds": 1,
            },
        });
        let create = |number| {
            let object = self.namespace.object("Pod", &format!("{group}-{number}"));
            object.create(pod.clone())
        };
        let created: Vec<_> = (0..count).map(create).collect();
        let pods = created.into_iter().map(Pod::when_ready).collect();
        // The kubelets are busy for a while after the last pod is ready.
        std::thread::sleep(std::time::Duration::from_secs(5));
        pods
    }
}
