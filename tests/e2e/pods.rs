//! PodChaos: pod-kill, container-kill and pod-failure, on real pods.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    Namespace, Object, Pod, assert_delays, check, condition, eventually, merged, named, pod_spec,
    records,
};

const SETTLE_TIME: Duration = Duration::from_secs(3);

fn images(pod: &Pod) -> Value {
    let spec = pod.object.get().unwrap()["spec"].take();
    json!([
        spec["initContainers"][0]["image"],
        spec["containers"][0]["image"]
    ])
}

fn create_pod_failure(namespace: &Namespace, name: &str, pod: &str) -> Object {
    namespace.create(
        "PodChaos",
        name,
        merged(named(&[pod]), json!({"action": "pod-failure"})),
    )
}

#[test]
fn pod_kill_strikes_exactly_the_number_asked_for_once() {
    let namespace = Namespace::new();
    let pods = namespace.pods([("a", 1), ("b", 1), ("c", 2), ("d", 2)]);
    let chaos = namespace.create(
        "PodChaos",
        "kill",
        json!({"action": "pod-kill", "mode": "fixed", "value": "2", "selector": {}}),
    );
    let status = chaos.wait_for_phase("Finished");
    assert!(condition(&status, "AllInjected").0 && status["finishedAt"].is_string());
    let (dead, alive): (Vec<&Pod>, Vec<&Pod>) =
        pods.iter().partition(|pod| pod.object.get().is_none());
    assert_eq!(
        records(&status)
            .iter()
            .map(|record| &record["podUID"])
            .collect::<Vec<_>>(),
        [&dead[0].uid, &dead[1].uid]
    );
    assert_eq!(alive.len(), 2);

    // Neither a new pod with the same name nor a pause and resume causes a second kill.
    namespace.pods([(&dead[0].object.name, 1)]);
    chaos.pause(true);
    chaos.pause(false);
    thread::sleep(SETTLE_TIME);
    assert_eq!(namespace.list("Pod").len(), 3);
    assert_eq!(records(&chaos.status()), records(&status));
    chaos.delete();
    assert_eq!(chaos.get(), None);
}

#[test]
fn container_kill_strikes_exactly_the_containers_asked_for_once() {
    let namespace = Namespace::new();
    let app = pod_spec()["containers"][0].take();
    // This container ignores HUP, INT, QUIT and TERM, so a restart proves SIGKILL. Its exit code
    // would be no proof, since the kubelet may drop that.
    let stubborn = json!({
        "name": "helper",
        "command": ["sh", "-c", "trap '' HUP INT QUIT TERM; exec sleep 3600"],
    });
    let containers = json!([app, merged(app.clone(), stubborn)]);
    let spec = |shared: bool| json!({"containers": containers, "shareProcessNamespace": shared});
    let pods = namespace.custom_pods([
        ("a", 1, spec(true)),
        ("b", 2, spec(true)),
        ("c", 2, spec(false)),
        ("d", 1, spec(false)),
    ]);
    let kill = json!({
        "action": "container-kill",
        "containerNames": ["helper"],
        "mode": "fixed",
        "value": 3,
        "selector": {},
    });
    let status = namespace
        .create("PodChaos", "kill", kill)
        .wait_for_phase("Finished");

    let is_victim = |pod: &Pod| {
        records(&status)
            .iter()
            .any(|record| record["podUID"] == pod.uid)
    };
    let expected = pods
        .each_ref()
        .map(|pod| vec![0, u64::from(is_victim(pod))]);
    assert_eq!(expected.iter().flatten().sum::<u64>(), 3);
    eventually("the restarts", || {
        check(pods.each_ref().map(Pod::restarts), |restarts| {
            *restarts == expected
        })
    });
    thread::sleep(SETTLE_TIME);
    assert_eq!(pods.each_ref().map(Pod::restarts), expected);
}

#[test]
fn a_pod_without_probes_is_down_for_the_whole_of_a_pod_failure() {
    let namespace = Namespace::new();
    let [victim, client] = namespace.pods([("victim", 1), ("client", 2)]);
    let before = images(&victim);
    let chaos = namespace.create(
        "PodChaos",
        "fail",
        merged(
            named(&["victim"]),
            json!({"action": "pod-failure", "duration": "25s"}),
        ),
    );
    chaos.wait_for_phase("Running");
    assert!(client.ping(&victim.address()).replies.is_empty());
    let mut samples = 0;
    // The pod is read before the experiment, so if the experiment is still Running, the pod was
    // read during the failure and must not be ready.
    while let (is_ready, "Running") = (victim.is_ready(), chaos.status()["phase"].as_str().unwrap())
    {
        assert!(!is_ready);
        samples += 1;
        thread::sleep(Duration::from_millis(200));
    }
    assert!(samples > 10);

    chaos.wait_for_phase("Finished");
    assert_eq!(images(&victim), before);
    let recovered = Pod::when_ready(victim.object);
    assert_eq!((&recovered.uid, &recovered.ips), (&victim.uid, &victim.ips));
    assert_delays(&client.ping(&recovered.address()), 0, 0);
}

#[test]
fn overlapping_pod_failures_restore_the_true_images_whichever_ends_last() {
    let namespace = Namespace::new();
    let init = json!({
        "initContainers": [
            merged(
                pod_spec()["containers"][0].take(),
                json!({"name": "init", "command": ["true"]}),
            ),
        ],
    });
    let pods = namespace.custom_pods([("a", 1, init.clone()), ("b", 2, init)]);
    for (pod, first_to_end) in std::iter::zip(pods, [0, 1]) {
        let before = images(&pod);
        let failures = ["first", "second"].map(|name| {
            let chaos = create_pod_failure(&namespace, name, &pod.object.name);
            chaos.wait_for_phase("Running");
            chaos
        });
        failures[first_to_end].remove();
        assert!(images(&pod) != before && !pod.is_ready());
        failures[1 - first_to_end].remove();
        assert_eq!(images(&pod), before);
        assert_eq!(
            pod.object.get().unwrap()["metadata"].get("annotations"),
            None
        );
        Pod::when_ready(pod.object);
    }
}

#[test]
fn a_pod_is_restored_when_its_experiment_loses_track_of_it() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 1)]);
    let before = images(&victim);
    let chaos = create_pod_failure(&namespace, "fail", "victim");
    chaos.wait_for_phase("Running");
    // With an unreadable status, the experiment cannot restore the pod itself.
    let mut records = records(&chaos.status()).to_vec();
    records[0]["events"][0]["timestamp"] = json!("9999-12-31T23:59:59Z");
    let forged = merged(
        chaos.get().unwrap(),
        json!({"status": {"experiment": {"containerRecords": records}}}),
    );
    let path = format!(
        "/apis/chaos-mesh.org/v1alpha1/namespaces/{}/podchaos/fail/status",
        namespace.name
    );
    let replace = [
        "replace",
        "--raw",
        &path,
        "--as=system:serviceaccount:faultline:faultline-controller",
        "-f",
        "-",
    ];
    namespace.kubectl(&replace, &forged.to_string()).unwrap();
    eventually("the true image", || {
        check(images(&victim), |images| *images == before)
    });
    chaos.delete();
    eventually("the experiment to go", || {
        check(
            namespace
                .kubectl(&["get", "podchaos", "-oname"], "")
                .unwrap(),
            String::is_empty,
        )
    });
}

#[test]
fn pod_failure_refuses_a_pod_that_it_would_end_for_good() {
    let namespace = Namespace::new();
    let [job] = namespace.custom_pods([("job", 1, json!({"restartPolicy": "Never"}))]);
    let status = create_pod_failure(&namespace, "fail", "job").wait_for_phase("Injecting");
    assert!(
        records(&status)[0]["lastError"]
            .as_str()
            .unwrap()
            .contains("restartPolicy Never")
    );
    assert!(job.is_ready());
}
