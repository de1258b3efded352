//! Moving from Chaos Mesh, by the steps in the manual, from objects of the shape that it stores.

use serde_json::{Value, json};

use crate::harness::{
    CHART, Namespace, Object, PAUSE, Release, assert_delays, eventually, helm, merged, named,
    records,
};

/// Replaces a CRD with one as Chaos Mesh leaves it: with no status subresource, and none of Helm's
/// ownership metadata.
pub fn create_chaos_mesh_crd(kind: &str, plural: &str) -> Object {
    let crd = Object::new(
        "",
        "CustomResourceDefinition",
        &format!("{plural}.chaos-mesh.org"),
    );
    crd.remove();
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    crd.create(json!({"spec": {
        "group": "chaos-mesh.org",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
    }}))
}

fn store(namespace: &Namespace, kind: &str, name: &str, body: &Value) -> Object {
    let object = namespace.object(kind, name);
    eventually("the CRD to be served", || object.try_create(body.clone()));
    object
}

/// Returns an experiment as Chaos Mesh stores it, with one record. `history` is that record's phase
/// and its counts of injections and recoveries.
fn experiment(namespace: &Namespace, pod: &str, spec: Value, history: (&str, u32, u32)) -> Value {
    let (phase, injected, recovered) = history;
    let conditions = [
        ("AllRecovered", phase == "Not Injected"),
        ("Selected", true),
        ("Paused", false),
        ("AllInjected", phase == "Injected"),
    ];
    json!({
        "metadata": {"finalizers": ["chaos-mesh/records"]},
        "spec": merged(
            merged(named(&[pod]), json!({"selector": {"namespaces": [namespace.name]}})),
            spec,
        ),
        "status": {
            "conditions": conditions.map(
                |(kind, holds)| json!({
                    "type": kind,
                    "status": if holds { "True" } else { "False" },
                }),
            ),
            "experiment": {
                "desiredPhase": "Run",
                "containerRecords": [
                    {
                        "id": format!("{}/{pod}", namespace.name),
                        "selectorKey": ".",
                        "phase": phase,
                        "injectedCount": injected,
                        "recoveredCount": recovered,
                        "events": [
                            {
                                "type": if injected > 0 { "Succeeded" } else { "Failed" },
                                "operation": "Apply",
                                "timestamp": "2026-03-01T10:00:00Z",
                            },
                        ],
                    },
                ],
            },
        },
    })
}

fn create_chaos_mesh_crds() -> [Object; 7] {
    let crds = [
        ("PodChaos", "podchaos"),
        ("NetworkChaos", "networkchaos"),
        ("Schedule", "schedules"),
        ("Workflow", "workflows"),
        ("IOChaos", "iochaos"),
        ("TimeChaos", "timechaos"),
        ("JVMChaos", "jvmchaos"),
    ];
    crds.map(|(kind, plural)| create_chaos_mesh_crd(kind, plural))
}

/// Returns a pod-kill of the pod `survivor`, whose record has this phase and these counts.
fn stored_kill(namespace: &Namespace, history: (&str, u32, u32)) -> Value {
    experiment(
        namespace,
        "survivor",
        json!({"action": "pod-kill", "gracePeriod": 0}),
        history,
    )
}

/// Stores a kill that may have struck, a paused delay, and a delay that is still in force.
fn store_experiments(namespace: &Namespace, instances: &Value) -> [Object; 3] {
    let unsure = store(
        namespace,
        "PodChaos",
        "unsure",
        &stored_kill(namespace, ("Not Injected", 0, 0)),
    );
    let slow = json!({
        "action": "delay",
        "direction": "to",
        "delay": {"latency": "50ms", "jitter": "0ms", "correlation": "0"},
    });
    let paused =
        json!({"metadata": {"annotations": {PAUSE: "true"}}, "status": {"instances": instances}});
    let paused = merged(
        experiment(namespace, "source", slow.clone(), ("Not Injected", 1, 1)),
        paused,
    );
    let paused = store(namespace, "NetworkChaos", "paused", &paused);
    let left = store(
        namespace,
        "NetworkChaos",
        "left",
        &experiment(namespace, "target", slow, ("Injected", 1, 0)),
    );
    [unsure, paused, left]
}

/// Stores a Schedule of kills, a run of it that has struck, and a Schedule of the JVMChaos `jvm`.
fn store_schedules(namespace: &Namespace, jvm: &Value) -> [Object; 3] {
    let yearly = json!({
        "schedule": "@every 8760h",
        "concurrencyPolicy": "Forbid",
        "historyLimit": 1,
        "startingDeadlineSeconds": null,
    });
    let kills = merged(
        yearly.clone(),
        json!({"type": "PodChaos", "podChaos": stored_kill(namespace, ("", 0, 0))["spec"]}),
    );
    let schedule = store(
        namespace,
        "Schedule",
        "kills",
        &json!({"spec": kills, "status": {"time": "2026-12-01T10:00:00Z"}}),
    );
    let owner = json!({
        "apiVersion": "chaos-mesh.org/v1alpha1",
        "kind": "Schedule",
        "name": "kills",
        "controller": true,
        "uid": schedule.get().unwrap()["metadata"]["uid"],
    });
    let child =
        json!({"metadata": {"labels": {"managed-by": "kills"}, "ownerReferences": [owner]}});
    let struck = store(
        namespace,
        "PodChaos",
        "kills-x7k2p",
        &merged(stored_kill(namespace, ("Injected", 1, 0)), child),
    );
    let foreign = store(
        namespace,
        "Schedule",
        "jvm",
        &json!({"spec": merged(yearly, json!({"type": "JVMChaos", "jvmChaos": jvm}))}),
    );
    [schedule, struck, foreign]
}

/// An IOChaos and a TimeChaos that Chaos Mesh has paused and recovered.
pub struct IoAndTime([(Object, Value); 2]);

impl IoAndTime {
    pub fn store(namespace: &Namespace, pod: &str) -> Self {
        let io = json!({"action": "latency", "delay": "1s", "volumePath": "/tmp", "percent": 100});
        let time = json!({"timeOffset": "-10m100ns", "clockIds": ["CLOCK_REALTIME"]});
        Self([("IOChaos", io), ("TimeChaos", time)].map(|(kind, spec)| {
            let mut body = experiment(namespace, pod, spec, ("Not Injected", 1, 1));
            let id = format!("{}/{pod}/app", namespace.name);
            body["metadata"]["annotations"] = json!({PAUSE: "true"});
            body["status"]["experiment"]["containerRecords"][0]["id"] = id.into();
            (store(namespace, kind, "stored", &body), body["spec"].take())
        }))
    }

    /// Asserts that both keep their spec and their history, and resume.
    pub fn assert_adopted(self) {
        for (chaos, spec) in self.0 {
            assert_eq!(
                chaos.wait_for_phase("Paused")["injectedAt"],
                "2026-03-01T10:00:00Z"
            );
            assert_eq!(chaos.get().unwrap()["spec"], spec);
            chaos.pause(false);
            assert_eq!(
                records(&chaos.wait_for_phase("Running"))[0]["injectedCount"],
                2
            );
            chaos.remove();
        }
    }
}

/// Stores a Workflow that has only begun, and one that has ended.
fn store_workflows(namespace: &Namespace, now: &str) -> [Object; 2] {
    let suspend = json!({
        "entry": "a",
        "templates": [{"name": "a", "templateType": "Suspend", "deadline": "1s"}],
    });
    [("begun", None), ("ended", Some(now))].map(|(name, end)| {
        store(
            namespace,
            "Workflow",
            name,
            &json!({
                "spec": suspend,
                "status": {"entryNode": "a-x7k2p", "startTime": now, "endTime": end},
            }),
        )
    })
}

#[track_caller]
fn assert_cli_lists_the_migration_problems(namespace: &Namespace) {
    let name = &namespace.name;
    namespace
        .faultline("status", "")
        .says(2, &["see faultline doctor --migration"]);
    namespace.faultline("doctor --migration", "").says(
        1,
        &[
            &format!(
                "Problem JVMChaos Faultline has no such kind, so these would do nothing: {name}/heap"
            ),
            &format!("Problem networkchaos/left in {name} it is in force"),
            &format!("Problem schedule/jvm in {name} spec.type: Faultline has no JVMChaos"),
            &format!("Problem workflow/begun in {name} it has not ended"),
        ],
    );
}

#[test]
fn what_chaos_mesh_stored_is_read_whole_and_no_kill_strikes_again() {
    let namespace = Namespace::exclusive();
    let [survivor, source, target] =
        namespace.pods([("survivor", 1), ("source", 1), ("target", 2)]);
    let _release = Release::restore_on_drop(&namespace);
    helm(&["uninstall", "faultline", "--wait"]).unwrap();
    let crds = create_chaos_mesh_crds();
    let uids = || {
        crds.each_ref()
            .map(|crd| crd.get().unwrap()["metadata"]["uid"].take())
    };
    let before = uids();

    let instances = json!({format!("{}/source", namespace.name): 2});
    let [unsure, paused, left] = store_experiments(&namespace, &instances);
    let jvm = merged(named(&["source"]), json!({"action": "gc"}));
    let [schedule, struck, foreign] = store_schedules(&namespace, &jvm);
    let io_and_time = IoAndTime::store(&namespace, "source");

    let unsupported = store(&namespace, "JVMChaos", "heap", &json!({"spec": jvm}));
    let now = "2026-12-01T10:00:00Z";
    let [begun, ended] = store_workflows(&namespace, now);
    assert_cli_lists_the_migration_problems(&namespace);
    unsupported.remove();

    assert!(
        Release::install(CHART, &[])
            .unwrap_err()
            .contains("cannot be imported")
    );
    Release::install(CHART, &["--take-ownership"]).unwrap();
    assert_eq!(uids(), before, "a CRD was deleted");

    let status = struck.wait_for_phase("Finished");
    assert_eq!(
        (&status["injectedAt"], &records(&status)[0]["phase"]),
        (&json!("2026-03-01T10:00:00Z"), &json!("Injected"))
    );
    assert!(
        unsure.wait_for_phase("Failed")["message"]
            .as_str()
            .unwrap()
            .contains("may have struck")
    );
    assert_eq!(
        schedule.wait_for_phase("Active")["active"][0]["name"],
        "kills-x7k2p"
    );
    assert!(
        foreign.wait_for_phase("Failed")["message"]
            .as_str()
            .unwrap()
            .contains("Faultline has no JVMChaos")
    );
    assert_eq!(foreign.get().unwrap()["spec"]["jvmChaos"], jvm);
    left.wait("to say what is left", |status| {
        status["message"]
            .as_str()
            .is_some_and(|text| text.ends_with("delete the pod"))
    });
    left.remove();

    assert!(
        begun.wait_for_phase("Failed")["cause"]
            .as_str()
            .unwrap()
            .contains("is not resumed")
    );
    assert_eq!(ended.wait_for_phase("Finished")["finishedAt"], now);

    assert_eq!(paused.wait_for_phase("Paused")["instances"], instances);
    paused.pause(false);
    assert_eq!(
        records(&paused.wait_for_phase("Running"))[0]["injectedCount"],
        2
    );
    assert_delays(&source.ping(&target.address()), 50, 0);
    assert_eq!(
        survivor.object.get().unwrap()["metadata"]["uid"],
        survivor.uid
    );

    io_and_time.assert_adopted();

    let refusal = namespace
        .object("JVMChaos", "new")
        .try_create(json!({"spec": jvm}))
        .unwrap_err();
    assert!(refusal.contains("Faultline has no JVMChaos"), "{refusal}");
}

#[test]
fn an_upgrade_also_upgrades_the_crds() {
    let namespace = Namespace::exclusive();
    let crd = Object::new("", "CustomResourceDefinition", "podchaos.chaos-mesh.org");
    let versions = || crd.get().unwrap()["spec"]["versions"].take();
    let current = versions();
    let mut older = versions();
    older[0]["additionalPrinterColumns"] = json!([]);
    crd.patch(&json!({"spec": {"versions": older}}));
    assert_ne!(versions(), current);
    drop(Release::restore_on_drop(&namespace));
    assert_eq!(versions(), current);
}
