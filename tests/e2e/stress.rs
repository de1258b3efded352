//! StressChaos, measured in the target's cgroup.

use serde_json::{Value, json};

use crate::harness::{Namespace, Pod, check, eventually, merged, named, pod_spec, records, signal};

pub fn spec_with_limits(limits: &Value) -> Value {
    let resources =
        json!({"resources": {"limits": limits, "requests": {"cpu": "10m", "memory": "1Mi"}}});
    json!({"containers": [merged(pod_spec()["containers"][0].take(), resources)]})
}

#[track_caller]
fn assert_cpu(pod: &Pod, percent: f64) {
    let found = pod.cpu_percent();
    assert!(
        (found - percent).abs() <= 10.0,
        "{found:.1}% of a processor, not {percent}%"
    );
}

#[track_caller]
pub fn wait_for_megabytes(pod: &Pod, wanted: f64) {
    eventually("the memory", || {
        check(pod.megabytes(), |found| {
            (found - wanted).abs() <= (wanted / 10.0).max(3.0)
        })
    });
}

#[test]
fn cpu_load_is_as_asked_stacks_follows_edits_and_obeys_the_limit() {
    let namespace = Namespace::exclusive();
    let [pod] = namespace.custom_pods([("busy", 1, spec_with_limits(&json!({"cpu": "700m"})))]);
    let first = namespace.inject_kind(
        "StressChaos",
        "first",
        &["busy"],
        json!({"stressors": {"cpu": {"workers": 2, "load": 15}}}),
    );
    assert_cpu(&pod, 30.0);
    assert!(Pod::daemon(1).cpu_percent() < 10.0);
    let options = json!({"stressors": {"cpu": {"workers": 5, "load": 20, "options": ["--cpu 1"]}}});
    let second = namespace.inject_kind("StressChaos", "second", &["busy"], options);
    assert_cpu(&pod, 50.0);
    first.patch(&json!({"spec": {"stressors": {"cpu": {"load": 100}}}}));
    eventually("the edit", || {
        check(pod.cpu_percent(), |found| *found > 60.0)
    });
    assert_cpu(&pod, 70.0);
    first.pause(true);
    first.wait_for_phase("Paused");
    second.remove();
    assert_eq!(pod.processes().len(), 2);
    assert_cpu(&pod, 0.0);
}

#[test]
fn memory_is_held_as_asked_and_comes_back_after_a_restart() {
    let namespace = Namespace::new();
    let [pod] = namespace.custom_pods([("full", 2, spec_with_limits(&json!({"memory": "200M"})))]);
    let chaos = namespace.inject_kind(
        "StressChaos",
        "fill",
        &["full"],
        json!({"stressors": {"memory": {"workers": 3, "size": "60MB"}}}),
    );
    wait_for_megabytes(&pod, 60.0);
    chaos.patch(
        &json!({"spec": {"stressors": {"memory": {"size": "50%", "options": ["--time", "4s"]}}}}),
    );
    eventually("the growth", || {
        check(pod.megabytes(), |found| (20.0..45.0).contains(found))
    });
    wait_for_megabytes(&pod, 100.0);

    let first = records(&chaos.status())[0]["containerID"].clone();
    signal(pod.main_process(), "KILL");
    chaos.wait("to follow the container", |status| {
        status["phase"] == "Running" && records(status)[0]["containerID"] != first
    });
    wait_for_megabytes(&pod, 100.0);
    chaos.remove();
    wait_for_megabytes(&pod, 0.0);
}

#[test]
fn memory_past_the_limit_is_a_real_oom_kill() {
    let namespace = Namespace::new();
    let [pod] = namespace.custom_pods([("small", 1, spec_with_limits(&json!({"memory": "64Mi"})))]);
    let chaos = namespace.inject_kind(
        "StressChaos",
        "burst",
        &["small"],
        json!({"stressngStressors": "--vm 2 --vm-bytes 1g"}),
    );
    // On cgroup v2 the OOM killer ends the whole container along with the stress worker.
    let was_killed = |status: &Value| {
        status["containerStatuses"][0]["lastState"]["terminated"]["reason"] == "OOMKilled"
    };
    eventually("the kill", || {
        check(
            was_killed(&pod.object.status()) || (pod.is_ready() && pod.has_had_an_oom_kill()),
            |killed| *killed,
        )
    });
    chaos.wait("to tell of it", |status| {
        status["warnings"].to_string().contains("was killed") || pod.restarts() != [0]
    });
    chaos.remove();
}

#[test]
fn a_disk_worker_writes_until_its_timeout_ends_the_experiment() {
    let namespace = Namespace::new();
    let [pod] = namespace.pods([("writer", 1)]);
    let chaos = namespace.inject_kind(
        "StressChaos",
        "disk",
        &["writer"],
        json!({"stressngStressors": "--hdd 1 --timeout 6", "duration": "1h"}),
    );
    let worker = pod.processes()[2];
    let written = || {
        let io = std::fs::read_to_string(format!("/proc/{worker}/io")).unwrap();
        io.lines()
            .find_map(|line| line.strip_prefix("wchar: "))
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    eventually("the writes", || check(written(), |bytes| *bytes > 2 << 20));
    chaos.wait_for_phase("Finished");
    assert_eq!(pod.processes().len(), 2);
}

#[test]
fn a_killed_worker_hides_no_other_warning() {
    let namespace = Namespace::new();
    let limits = json!({"ephemeral-storage": "8Mi"});
    let [pod] = namespace.custom_pods([("small", 1, spec_with_limits(&limits))]);
    let stress = json!({"stressngStressors": "--hdd 1"});
    let chaos = namespace.inject_kind("StressChaos", "disk", &["small"], stress);
    let first =
        chaos.wait("to warn", |status| status["warnings"].is_array())["warnings"][0].clone();
    signal(pod.processes()[2], "KILL");
    let status = chaos.wait("to tell of it", |status| {
        status["warnings"].to_string().contains("was killed")
    });
    assert!(
        status["warnings"].as_array().unwrap().contains(&first),
        "{first} is not in {status}"
    );
    chaos.remove();
}

#[test]
fn a_container_that_stress_drives_out_of_memory_is_reported_as_that() {
    let namespace = Namespace::new();
    // The application holds most of the limit, so the kernel chooses it and not the worker.
    let hold = "mkfifo /tmp/full; exec 3<>/tmp/full; exec dd if=/dev/zero bs=70M >&3";
    let mut spec = spec_with_limits(&json!({"memory": "100Mi"}));
    spec["containers"][0]["command"] = json!(["sh", "-c", hold]);
    let [pod] = namespace.custom_pods([("full", 1, spec)]);
    wait_for_megabytes(&pod, 73.0);
    let stress = json!({"stressors": {"memory": {"workers": 1, "size": "45MB"}}});
    let chaos = namespace.create("StressChaos", "more", merged(named(&["full"]), stress));
    let is_told = |status: &Value| {
        status["warnings"]
            .to_string()
            .contains("/full/app: the container ran out of memory")
    };
    chaos.wait("to tell of it", is_told);
    chaos.patch(&json!({"spec": {"duration": "1s"}}));
    assert!(is_told(
        &chaos.wait("to end", |status| status["finishedAt"].is_string())
    ));
}
