//! Measures the image's size, and each process's resident memory, including its program's pages.

use std::{fs, thread};

use serde_json::{Value, json};

use crate::harness::{
    BrokenPodWatches, FakeNodes, Namespace, Object, Pod, SeededPods, check, eventually, leader,
    named, run, signal,
};
use crate::table::print_row;
use crate::timing::{WatchedExperiment, partition};

fn proc_status_mebibytes(pod: &Pod, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", pod.main_process())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

pub fn resident_mebibytes(pod: &Pod) -> f64 {
    proc_status_mebibytes(pod, "VmRSS")
}

pub fn leader_pod() -> Pod {
    Pod::when_ready(Object::new("faultline", "Pod", &leader()))
}

pub fn idle() {
    let image = concat!(
        "gzip < '",
        env!("CARGO_MANIFEST_DIR"),
        "/target/image.tar' | wc -c"
    );
    let bytes: f64 = run("sh", &["-c", image], "")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    print_row(
        "Image, compressed",
        &format!("{:.1} MB", bytes / 1e6),
        "20 MB",
    );
    print_row(
        "Controller memory, idle",
        &format!("{:.1} MiB", resident_mebibytes(&leader_pod())),
        "25 MiB",
    );
    print_row(
        "Daemon memory, idle",
        &format!("{:.1} MiB", resident_mebibytes(&Pod::daemon(1))),
        "12 MiB",
    );
}

pub fn cycles(namespace: &Namespace) {
    const CLIENTS: usize = 5;
    let cycle = |times: usize| {
        thread::scope(|scope| {
            for client in 0..CLIENTS {
                let mut watched = WatchedExperiment::named(namespace, &format!("cycle-{client}"));
                scope.spawn(move || {
                    for _ in 0..times / CLIENTS {
                        watched.create(&partition(named(&["one"])));
                        watched.delete();
                    }
                });
            }
        });
        [leader_pod(), Pod::daemon(1)].map(|pod| resident_mebibytes(&pod))
    };
    let warm = cycle(500);
    // The 5,000 experiments run in batches, since a watch lasts only five minutes.
    let batches = [1000; 5].map(cycle);
    for (index, program) in ["Controller", "Daemon"].into_iter().enumerate() {
        let warm = warm[index];
        let after = batches[4][index];
        // A leak rises in every batch, and a queue that fills levels off.
        let steps = batches.map(|batch| format!("{:.1}", batch[index]));
        let found = format!(
            "{after:.1} MiB, {:+.1}% on its value after 500; after each 1,000: {}",
            (after / warm - 1.0) * 100.0,
            steps.join(", ")
        );
        print_row(
            &format!("{program} memory after 5,000 more experiments"),
            &found,
            "10%",
        );
    }
}

/// Returns a typical pod with a sidecar, from a Deployment of 20 replicas.
pub fn realistic_pod(number: usize) -> Value {
    let app = format!("service-{}", number / 20);
    let time = "2026-01-01T00:00:00Z";
    let env: Vec<Value> = (0..12)
        .map(|index| {
            json!({
                "name": format!("SETTING_{index}"),
                "value": format!("value-of-setting-{index}"),
            })
        })
        .collect();
    let image = format!("registry.example.com/team/{app}:1.2.3");
    let container = |name: &str| {
        json!({
            "name": name,
            "image": image,
            "env": env,
            "ports": [{"name": name, "containerPort": 8080, "protocol": "TCP"}],
            "resources": {
                "requests": {"cpu": "100m", "memory": "128Mi"},
                "limits": {"memory": "256Mi"},
            },
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
            "livenessProbe": {"httpGet": {"path": "/live", "port": 8080}},
            "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings", "readOnly": true}],
        })
    };
    let running = |name: &str| {
        json!({
            "name": name,
            "image": image,
            "imageID": format!("{image}@sha256:{number:064}"),
            "ready": true,
            "restartCount": 0,
            "containerID": format!("containerd://{:032x}{number:032}", fastrand::u128(..)),
            "state": {"running": {"startedAt": time}},
        })
    };
    let fields: Value = (0..60)
        .map(|index| (format!("f:field-{index}"), json!({".": {}, "f:name": {}})))
        .collect();
    let conditions = [
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    ];
    json!({
        "metadata": {
            "creationTimestamp": time,
            "labels": {
                "app.kubernetes.io/name": app,
                "app.kubernetes.io/version": "1.2.3",
                "team": format!("team-{}", number / 500),
                "tier": "backend",
                "pod-template-hash": format!("{:010}", number / 20),
            },
            "annotations": {
                "prometheus.io/scrape": "true",
                "checksum/settings": format!("{number:064}"),
                "kubectl.kubernetes.io/restartedAt": time,
            },
            "managedFields": [
                {
                    "manager": "kubelet",
                    "operation": "Update",
                    "apiVersion": "v1",
                    "time": time,
                    "fieldsType": "FieldsV1",
                    "fieldsV1": fields,
                },
            ],
        },
        "spec": {
            "serviceAccountName": app,
            "containers": [container("app"), container("proxy")],
            "volumes": [{"name": "settings", "configMap": {"name": app}}],
        },
        "status": {
            "conditions": conditions.map(
                |kind| json!({"type": kind, "status": "True", "lastTransitionTime": time}),
            ),
            "containerStatuses": [running("app"), running("proxy")],
        },
    })
}

pub fn many_pods(namespace: &Namespace, nodes: &FakeNodes) {
    let mut seeded = Vec::new();
    for (total, more) in [(5000, 5000), (25_000, 20_000), (50_000, 25_000)] {
        let group = format!("checkout-service-7d9f8b6c5d-{total}");
        seeded.push(nodes.pods(namespace, &group, more, realistic_pod));
        let size = namespace
            .object("Pod", &format!("{group}-0"))
            .get()
            .unwrap()
            .to_string()
            .len() as f64
            / 1000.0;
        let old = leader();
        signal(leader_pod().main_process(), "TERM");
        eventually("another leader", || {
            check(leader(), |new| !new.is_empty() && *new != old)
        });
        // The controller can learn of a pod that appears while no watch runs only from a full
        // listing. An experiment that finds such a pod therefore proves a relist.
        let proof = namespace.create(
            "NetworkChaos",
            "proof",
            partition(json!({"selector": {"pods": {&namespace.name: ["late-0"]}}})),
        );
        proof.wait_for_phase("Pending");
        let controller = leader_pod();
        let broken = BrokenPodWatches::new();
        let late = SeededPods::store(
            &namespace.name,
            [json!({"metadata": {"name": "late-0"}})].into_iter(),
        );
        drop(broken);
        proof.wait_for_phase("Injecting");
        let found = format!("{:.1} MiB", proc_status_mebibytes(&controller, "VmHWM"));
        print_row(
            &format!(
                "Controller's peak through start-up and a relist, {total} pods of {size:.1} KB"
            ),
            &found,
            if total == 50_000 { "64 MiB" } else { "linear" },
        );
        assert_eq!(leader(), controller.object.name);
        proof.remove();
        drop(late);
    }
    std::mem::forget(seeded);
}
