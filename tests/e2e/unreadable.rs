//! The controller goes on, and says what is wrong, when it cannot read or reach something.

use std::time::{Duration, Instant};
use std::{fs, thread};

use faultline_probe::Stream;
use serde_json::{Value, json};

use crate::harness::cli::{self, CliOutput, faultline};
use crate::harness::{
    Frozen, Namespace, Object, PING, Pod, Release, assert_delays, check, eventually, leader,
    leader_pod, merged, named, pod_spec, records, replace_leader, run, sandbox_state,
};
use crate::network::delay;

const IMAGE: &str = "sandbox.local/workload:1";

fn is_cut_off(source: &Pod, target: &Pod) -> bool {
    source
        .send_directly(&target.address(), PING)
        .replies
        .is_empty()
}

/// Waits until `faultline doctor` exits with `code` and prints `text`.
fn await_doctor(code: i32, text: &str) {
    eventually("doctor's finding", || {
        check(faultline(&["doctor"], ""), |found| {
            found.code == code && found.out.contains(text)
        })
    });
}

fn get_from_controller(pod: &str, path: &str) -> Result<String, String> {
    let path = format!("/api/v1/namespaces/faultline/pods/{pod}:10080/proxy/{path}");
    run("kubectl", &["get", "--raw", &path], "")
}

/// Takes away the controller's rights to a resource.
fn forbid(resource: &str) {
    let get = [
        "get",
        "clusterrole",
        "faultline-controller-targets",
        "-ojson",
    ];
    let role = run("kubectl", &get, "").unwrap();
    let without = role.replace(&format!("\"{resource}\""), "\"nothing\"");
    assert_ne!(without, role);
    run("kubectl", &["replace", "-f-"], &without).unwrap();
}

/// Starts a Workflow with two faults on the pod `step`, and returns their objects.
fn hold_two_faults(namespace: &Namespace) -> [Object; 2] {
    let slow = merged(named(&["step"]), delay(50, json!({})));
    let dns = merged(named(&["step"]), json!({"action": "error"}));
    let templates = json!([
        {"name": "main", "templateType": "Parallel", "children": ["slow", "dns"]},
        {"name": "slow", "templateType": "NetworkChaos", "deadline": "1h", "networkChaos": slow},
        {"name": "dns", "templateType": "DNSChaos", "deadline": "1h", "dnsChaos": dns},
    ]);
    namespace.create(
        "Workflow",
        "both",
        json!({"entry": "main", "templates": templates}),
    );
    [("NetworkChaos", "slow"), ("DNSChaos", "dns")].map(|(kind, template)| {
        let name = eventually("the step's object", || {
            let objects = namespace.list(kind);
            let mut names = objects
                .iter()
                .filter_map(|object| object["metadata"]["name"].as_str());
            names
                .find(|name| name.starts_with(template))
                .map(str::to_owned)
                .ok_or_else(String::new)
        });
        let step = namespace.object(kind, &name);
        step.wait_for_phase("Running");
        step
    })
}

/// Lifts the emergency stop when it is dropped.
struct Lift;

impl Drop for Lift {
    fn drop(&mut self) {
        Object::new("faultline", "ConfigMap", "faultline-halt").delete();
    }
}

#[test]
fn far_times_and_deep_nesting_stop_neither_a_new_leader_nor_the_command_line() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let deep = (0..130).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let create_odd = |kind: &str, api_version: &str, spec: Value| {
        let entry = |manager: &str, time: &str, fields: &Value| {
            json!({
                "manager": manager,
                "operation": "Update",
                "apiVersion": api_version,
                "time": time,
                "fieldsType": "FieldsV1",
                "fieldsV1": fields,
            })
        };
        let entries = [
            entry("far", "9999-12-31T23:59:59Z", &json!({"f:b": {}})),
            entry("deep", "2020-01-01T00:00:00Z", &deep),
        ];
        let metadata = json!({"labels": {"name": "odd"}, "managedFields": entries});
        let manifest = namespace
            .object(kind, "odd")
            .manifest(json!({"metadata": metadata, "spec": spec}));
        namespace
            .kubectl(&["create", "-f-"], &manifest.to_string())
            .unwrap();
        let stored =
            namespace.kubectl(&["get", kind, "odd", "-ojson", "--show-managed-fields"], "");
        assert!(
            stored.unwrap().contains("9999-12-31"),
            "the {kind} is not odd"
        );
    };
    let mut spec = pod_spec();
    spec["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "not-for-logs"}]);
    create_odd("Pod", "v1", spec);
    create_odd("Service", "v1", json!({"ports": [{"port": 80}]}));
    let failure = merged(named(&["odd"]), json!({"action": "pod-failure"}));
    create_odd("PodChaos", "chaos-mesh.org/v1alpha1", failure);
    let await_running = [
        "wait",
        "podchaos/odd",
        "--for=condition=AllInjected",
        "--timeout=60s",
    ];
    namespace.kubectl(&await_running, "").unwrap();

    // The decoder reserves this key, and the watch must get past it. This test's client could not.
    let selector = json!({"annotationSelectors": {"KEY": "1"}});
    let spec = json!({"action": "pod-failure", "mode": "one", "selector": selector});
    let manifest = namespace.manifest("PodChaos", "reserved", spec);
    let manifest = manifest.replace("KEY", "$serde_json::private::RawValue");
    namespace.kubectl(&["create", "-f-"], &manifest).unwrap();
    eventually("its refusal", || {
        let get = ["get", "podchaos/reserved", "-ojsonpath={.status.message}"];
        check(namespace.kubectl(&get, "").unwrap(), |message| {
            message.contains("is reserved")
        })
    });

    let successor = replace_leader();
    namespace.inject("slow", &["source"], delay(50, json!({})));
    assert_delays(&source.ping(&target.address()), 50, 0);
    namespace.faultline("status", "").says(0, &["podchaos/odd"]);
    let manifest = namespace.manifest(
        "NetworkChaos",
        "x",
        merged(named(&["odd"]), delay(1, json!({}))),
    );
    namespace
        .faultline("preview -f -", &manifest)
        .says(0, &["odd"]);
    let _lift = Lift;
    faultline(&["halt"], "").says(0, &["Recovered podchaos/odd"]);
    let image = namespace.kubectl(
        &["get", "pod/odd", "-ojsonpath={.spec.containers[0].image}"],
        "",
    );
    assert_eq!(image.unwrap(), IMAGE);
    let log = run("kubectl", &["logs", "-nfaultline", &successor], "").unwrap();
    assert!(log.contains("leading") && !log.contains("not-for-logs"));
    let odd = [
        "delete",
        "podchaos/reserved",
        "podchaos/odd",
        "pod/odd",
        "service/odd",
    ];
    namespace.kubectl(&odd, "").unwrap();
}

#[test]
fn a_forbidden_resource_halts_only_what_needs_it_and_is_shown() {
    let namespace = Namespace::exclusive();
    let release = Release::restore_on_drop(&namespace);
    let [source, target, victim, _] =
        namespace.pods([("source", 1), ("target", 2), ("victim", 1), ("step", 2)]);
    let cut = namespace.inject("cut", &["source"], json!({"action": "partition"}));
    let failure = namespace.inject_kind(
        "PodChaos",
        "fail",
        &["victim"],
        json!({"action": "pod-failure"}),
    );
    let steps = hold_two_faults(&namespace);
    forbid("services");
    let successor = replace_leader();

    failure.remove();
    assert_eq!(
        victim.object.get().unwrap()["spec"]["containers"][0]["image"],
        IMAGE
    );
    namespace
        .inject_kind("DNSChaos", "other", &["target"], json!({"action": "error"}))
        .remove();
    let status = cut.wait_for_phase("Paused");
    assert!(
        status["message"]
            .to_string()
            .contains("cannot read services"),
        "{status}"
    );
    assert!(!is_cut_off(&source, &target));
    // The DNSChaos needs no Services, but its Workflow does.
    for step in &steps {
        step.wait_for_phase("Paused");
    }
    assert!(get_from_controller(&successor, "readyz").is_err());
    let metrics = get_from_controller(&successor, "metrics").unwrap();
    assert!(metrics.contains("faultline_resource_synced{resource=\"services\"} 0"));
    assert!(metrics.contains("faultline_resource_synced{resource=\"pods\"} 1"));
    await_doctor(1, "services is forbidden");

    drop(release);
    cut.wait_for_phase("Running");
    assert!(is_cut_off(&source, &target));
    for step in &steps {
        step.wait_for_phase("Running");
    }
    await_doctor(0, "OK");
}

#[test]
fn the_faults_of_a_workflow_end_while_workflows_cannot_be_read() {
    let namespace = Namespace::exclusive();
    let release = Release::restore_on_drop(&namespace);
    let [step, other] = namespace.pods([("step", 1), ("other", 2)]);
    let steps = hold_two_faults(&namespace);
    assert_delays(&step.ping(&other.address()), 50, 0);
    forbid("workflows");
    replace_leader();
    let start = Instant::now();
    for step in &steps {
        let message = step.wait_for_phase("Paused")["message"].to_string();
        assert!(message.contains("cannot read workflows"), "{message}");
    }
    assert!(
        start.elapsed() < Duration::from_secs(15),
        "they waited for a resync"
    );
    assert_delays(&step.ping(&other.address()), 0, 0);
    drop(release);
    for step in &steps {
        step.wait_for_phase("Running");
    }
}

#[test]
fn a_run_fails_if_its_kind_cannot_be_read_when_its_command_ends() {
    let namespace = Namespace::exclusive();
    let release = Release::restore_on_drop(&namespace);
    namespace.pods([("source", 1)]);
    let spec = merged(named(&["source"]), json!({"action": "error"}));
    let manifest = namespace.manifest("DNSChaos", "unseen", spec);
    let [started, stop] =
        ["started", "stop"].map(|name| sandbox_state().join(format!("{}-{name}", namespace.name)));
    let script = format!(
        "touch {}; until [ -e {} ]; do sleep 0.1; done",
        started.display(),
        stop.display()
    );
    let arguments = [
        "run",
        "-n",
        &namespace.name,
        "-f-",
        "--",
        "timeout",
        "120",
        "sh",
        "-c",
        &script,
    ];
    let running = cli::start(&arguments, &manifest);
    eventually("the command", || check(started.exists(), |exists| *exists));
    forbid("dnschaos");
    replace_leader();
    await_doctor(1, "dnschaos have not synced");
    fs::write(stop, "").unwrap();
    // The run ends its experiment only after it has judged it.
    eventually("the run to end its experiment", || {
        let object = namespace.object("DNSChaos", "unseen").get().unwrap();
        check(object["metadata"]["generation"] != 1, |is_edited| {
            *is_edited
        })
    });
    drop(release);
    CliOutput::wait_for(running).says(1, &["Failed", "cannot read dnschaos"]);
}

#[test]
fn a_halt_takes_effect_within_30_seconds_when_every_open_connection_goes_silent() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let cut = namespace.inject("cut", &["source"], json!({"action": "partition"}));
    let controller = leader_pod();
    let restarts = controller.restarts();
    // To the controller, this is an API server that has vanished while another one answers.
    controller.sh_in_netns(
        "ports=$(ss -Htn 'dport = :443' | awk '{sub(/.*:/, \"\", $4); print $4}' | paste -sd,)
         nft add table inet vanished
         nft add chain inet vanished in '{ type filter hook input priority 0; }'
         nft add chain inet vanished out '{ type filter hook output priority 0; }'
         nft add rule inet vanished in tcp dport \"{ $ports }\" drop
         nft add rule inet vanished out tcp sport \"{ $ports }\" drop",
    );
    let start = Instant::now();
    let _lift = Lift;
    Object::new("faultline", "ConfigMap", "faultline-halt").create(json!({}));
    eventually("the recovery", || {
        check(is_cut_off(&source, &target), |is_cut| !is_cut)
    });
    let took = start.elapsed();
    println!("the halt took {took:.1?}");
    cut.wait_for_phase("Paused");
    assert!(took < Duration::from_secs(30), "{took:?}");
    assert_eq!(
        (leader(), controller.restarts()),
        (controller.object.name, restarts)
    );
    // The next test must not meet the watches that are still silent.
    replace_leader();
}

#[test]
fn a_new_leader_keeps_a_host_name_target_while_dns_is_down() {
    let namespace = Namespace::exclusive();
    let [source, target, other] = namespace.pods([("source", 1), ("target", 2), ("other", 1)]);
    fs::write(
        sandbox_state().join("hosts"),
        format!("{} kept.example\n", target.ips[0]),
    )
    .unwrap();
    let spec = json!({"action": "partition", "externalTargets": ["kept.example"]});
    let cut = namespace.inject("cut", &["source"], spec);
    let _frozen = Frozen::program("coredns");
    thread::scope(|scope| {
        let sending = scope.spawn(|| source.send_directly(&target.address(), Stream::of(1000, 50)));
        replace_leader();
        namespace.inject("proof", &[&other.object.name], delay(1, json!({})));
        assert_eq!(sending.join().unwrap().replies.len(), 0);
    });
    assert_eq!(records(&cut.status())[0]["injectedCount"], 1);
}

#[test]
fn a_damaged_certificate_is_mended_and_a_deleted_secret_is_named() {
    let namespace = Namespace::exclusive();
    namespace.pods([("source", 1)]);
    let of_daemons = Object::new("faultline", "Secret", "faultline-daemon-tls");
    of_daemons.patch(&json!({"data": {"tls.key": "AAAA"}}));
    eventually("a new key", || {
        check(
            of_daemons.get().unwrap()["data"]["tls.key"] != "AAAA",
            |is_new| *is_new,
        )
    });

    let authority = Object::new("faultline", "Secret", "faultline-ca");
    let mut stored = authority.get().unwrap();
    stored["metadata"]["resourceVersion"].take();
    authority.remove();
    let named = std::panic::catch_unwind(|| await_doctor(1, "cannot read the Secret faultline-ca"));
    authority.create(stored);
    named.unwrap();
    await_doctor(0, "OK");
    namespace
        .inject("proof", &["source"], delay(1, json!({})))
        .remove();
}
