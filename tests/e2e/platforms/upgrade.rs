//! An upgrade from the last release with faults in force, then a rollback and an uninstall. The
//! sandbox starts with that release installed.

use serde_json::{Value, json};

use crate::harness::{
    CHART, Namespace, Object, Pod, Release, assert_delays, check, condition, eventually, helm,
    merged, named, run,
};
use crate::migration::{IoAndTime, create_chaos_mesh_crd};
use crate::network::delay;
use crate::workflows::templates::{task, workflow};

const PARK: &str = "wait-under-a-name-that-the-release-cut-short";

struct Scene {
    namespace: Namespace,
    source: Pod,
    target: Pod,
    /// Each is killed once: by an experiment, a Schedule and a Workflow.
    struck: [Pod; 3],
    failed: Pod,
    lasting: Vec<Object>,
    others: Vec<Object>,
}

impl Scene {
    fn start() -> Self {
        let namespace = Namespace::exclusive();
        let [source, target, failed, _, one, two, three] = namespace.pods([
            ("source", 1),
            ("target", 2),
            ("failed", 1),
            ("loaded", 2),
            ("one", 1),
            ("two", 2),
            ("three", 2),
        ]);
        let inject = |kind, pod, spec| namespace.inject_kind(kind, "lasting", &[pod], spec);
        let lasting = vec![
            inject("NetworkChaos", "source", delay(50, json!({}))),
            inject("PodChaos", "failed", json!({"action": "pod-failure"})),
            inject(
                "StressChaos",
                "loaded",
                json!({"stressors": {"cpu": {"workers": 1, "load": 1}}}),
            ),
            inject("DNSChaos", "loaded", json!({"action": "error"})),
            inject(
                "HTTPChaos",
                "loaded",
                json!({"target": "Request", "port": 8080, "abort": true}),
            ),
        ];
        let kill = |pod| {
            merged(
                named(&[pod]),
                json!({"action": "container-kill", "containerNames": ["app"]}),
            )
        };
        let schedule = json!({"schedule": "@every 1s", "type": "Workflow", "workflow": workflow(&json!([
            {"name": "all", "templateType": "Serial", "children": ["kill", "rest"]},
            {"name": "kill", "templateType": "PodChaos", "podChaos": kill("two")},
            {"name": "rest", "templateType": "Suspend", "deadline": "1h"},
        ]))});
        let steps = workflow(&json!([
            {"name": "all", "templateType": "Serial", "children": ["kill", PARK]},
            {"name": "kill", "templateType": "PodChaos", "podChaos": kill("three")},
            task(PARK, "sleep 3600"),
        ]));
        let others = vec![
            namespace.create("PodChaos", "kill", kill("one")),
            namespace.create("Schedule", "repeat", schedule),
            namespace.create("Workflow", "steps", steps),
        ];
        others[0].wait_for_phase("Finished");
        others[2].wait("its Task", |status| {
            status["steps"][2]["childUID"].is_string()
        });
        let struck = [one, two, three];
        for pod in &struck {
            eventually("a restart", || {
                check(pod.restarts(), |restarts| *restarts == [1])
            });
        }
        Self {
            namespace,
            source,
            target,
            struck,
            failed,
            lasting,
            others,
        }
    }

    /// What must be the same under every release.
    fn essence(&self) -> Vec<Value> {
        let of_object = |object: &Object| {
            let stored = object.get().unwrap();
            let status = &stored["status"];
            let steps = status["steps"].as_array().into_iter().flatten();
            let steps: Vec<_> = steps
                .map(|step| [&step["phase"], &step["childUID"]])
                .collect();
            json!([
                stored["spec"],
                status["injectedAt"],
                status["finishedAt"],
                status["time"],
                steps
            ])
        };
        self.lasting
            .iter()
            .chain(&self.others)
            .map(of_object)
            .collect()
    }

    #[track_caller]
    fn assert_undisturbed(&self, essence: &[Value]) {
        // Only a controller that is at work, and has reached both daemons, can do this.
        self.namespace
            .inject("proof", &["one", "two"], delay(1, json!({})))
            .remove();
        for chaos in &self.lasting {
            chaos.wait_for_phase("Running");
        }
        assert_delays(&self.source.ping(&self.target.address()), 50, 0);
        assert!(!self.failed.is_ready());
        assert_eq!(self.essence(), essence);
        assert!(self.struck.iter().all(|pod| pod.restarts() == [1]));
        assert_eq!(self.namespace.list("Pod").len(), 8, "the Task runs once");
    }
}

fn set_daemon_updates(kind: &str) {
    Object::new("faultline", "DaemonSet", "faultline-daemon")
        .patch(&json!({"spec": {"updateStrategy": {"type": kind}}}));
}

fn wait_for_daemons() {
    let status = [
        "rollout",
        "status",
        "-n",
        "faultline",
        "daemonset/faultline-daemon",
        "--timeout=2m",
    ];
    run("kubectl", &status, "").unwrap();
}

/// Makes the cluster one that the release took over from Chaos Mesh, whose other CRDs it left alone.
fn leave_io_and_time_chaos(namespace: &Namespace) -> IoAndTime {
    create_chaos_mesh_crd("IOChaos", "iochaos");
    create_chaos_mesh_crd("TimeChaos", "timechaos");
    // The release refuses new objects of these kinds. The upgrade puts the binding back.
    let unbind = [
        "delete",
        "validatingadmissionpolicybinding",
        "faultline-idle-objects",
    ];
    run("kubectl", &unbind, "").unwrap();
    IoAndTime::store(namespace, "target")
}

/// Runs the manual's commands for a Helm that has no `--take-ownership`.
fn hand_crds_to_helm() {
    let manual = include_str!("../../../docs/migration.md");
    let commands = manual
        .split("```")
        .find(|block| block.contains("meta.helm.sh/release-name"));
    run(
        "sh",
        &["-ec", commands.unwrap().trim_start_matches("sh")],
        "",
    )
    .unwrap();
}

#[test]
#[ignore = "make test-platforms runs it"]
fn faults_outlast_an_upgrade_and_a_rollback_and_end_with_an_uninstall() {
    let scene = Scene::start();
    let namespace = &scene.namespace;
    // The released CRDs store these, and today's refuse them.
    let invalid = [
        (
            "StressChaos",
            json!({"stressors": {"memory": {"workers": 1}}}),
        ),
        (
            "NetworkChaos",
            json!({"action": "partition", "externalTargets": ["10.0.0.256"]}),
        ),
    ]
    .map(|(kind, spec)| namespace.create(kind, "invalid", merged(named(&["target"]), spec)));
    scene.assert_undisturbed(&scene.essence());
    let essence = scene.essence();

    // Today's command line must work with a release that lacks some of its kinds.
    namespace.faultline("status", "").says(0, &["lasting"]);
    let left_by_chaos_mesh = leave_io_and_time_chaos(namespace);
    assert!(
        Release::install(CHART, &[])
            .unwrap_err()
            .contains("cannot be imported")
    );
    hand_crds_to_helm();

    set_daemon_updates("OnDelete");
    Release::install(CHART, &[]).unwrap();
    let image = &Pod::daemon(1).object.get().unwrap()["spec"]["containers"][0]["image"];
    assert_eq!(image, "localhost/faultline:released");
    scene.assert_undisturbed(&essence);
    let reject = json!({"action": "partition", "partitionBehavior": "reject"});
    let reject = namespace.create("NetworkChaos", "reject", merged(named(&["loaded"]), reject));
    reject.wait("a reason", |status| {
        status["message"]
            .to_string()
            .contains("older than the controller")
    });
    for chaos in invalid {
        chaos.pause(true);
        chaos.wait("the pause", |status| condition(status, "Paused").0);
        chaos.remove();
    }

    set_daemon_updates("RollingUpdate");
    wait_for_daemons();
    reject.wait_for_phase("Running");
    reject.remove();
    left_by_chaos_mesh.assert_adopted();
    scene.assert_undisturbed(&essence);
    namespace
        .faultline("status", "")
        .says(0, &["lasting", "repeat", "steps"]);

    helm(&["rollback", "faultline", "1", "--wait"]).unwrap();
    wait_for_daemons();
    scene.assert_undisturbed(&essence);

    Release::install(CHART, &[]).unwrap();
    wait_for_daemons();
    scene.assert_undisturbed(&essence);
    helm(&["uninstall", "faultline", "--wait"]).unwrap();
    assert_delays(&scene.source.ping(&scene.target.address()), 0, 0);
    eventually("the failed pod", || {
        check(scene.failed.is_ready(), |is_ready| *is_ready)
    });
    for chaos in &scene.lasting {
        chaos.delete();
        assert_eq!(chaos.get(), None);
    }
}
