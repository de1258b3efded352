//! The `preview`, `status`, `doctor` and `completion` subcommands.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::examples::{FOLDER, deploy, wait_for_ready_pods};
use crate::harness::cli::{PROGRAM, faultline};
use crate::harness::{
    Namespace, Object, Release, check, eventually, merged, named, run, sandbox_state,
};
use crate::network::delay;

#[test]
fn preview_shows_the_blast_radius_and_changes_nothing() {
    let namespace = Namespace::new();
    let name = &namespace.name;
    let web = json!({"app": "web"});
    deploy(&namespace, "web", 3);
    namespace.custom_pods([(
        "host",
        1,
        json!({
            "hostNetwork": true,
            "containers": [{"name": "app", "image": "sandbox.local/workload:1"}],
        }),
    )]);
    namespace.create(
        "Service",
        "front",
        json!({"selector": web, "ports": [{"port": 80}]}),
    );
    let budget = namespace.create(
        "PodDisruptionBudget",
        "floor",
        json!({"selector": {"matchLabels": web}, "minAvailable": 2}),
    );
    wait_for_ready_pods(&namespace, 4);
    budget.wait("to allow one", |status| status["disruptionsAllowed"] == 1);

    let kill = json!({
        "action": "pod-kill",
        "mode": "random-max-percent",
        "value": "50",
        "selector": {"labelSelectors": web},
    });
    let schedule = namespace.manifest(
        "Schedule",
        "kills",
        json!({"schedule": "@every 1s", "type": "PodChaos", "podChaos": kill}),
    );
    eventually("the Service's backends", || {
        check(namespace.faultline("preview -f -", &schedule).out, |out| {
            out.contains("of 3 backends")
        })
    });
    namespace.faultline("preview -f -", &schedule).says(
        0,
        &[
            "each run of schedule/kills",
            "selector: would take up to 2 of 3 candidates",
            &format!("workloads Deployment {name}/web (3)"),
            "nodes node",
            &format!("Services {name}/front (up to 2 of 3 backends)"),
            &format!("budgets {name}/floor (up to 2 pods, and it allows 1)"),
        ],
    );
    namespace
        .faultline(&format!("preview -f {FOLDER}/game-day.yaml"), "")
        .says(
            1,
            &[
                "step main/kill-web of workflow/game-day",
                "matches labelSelectors",
            ],
        );
    let on_host = namespace.manifest("NetworkChaos", "slow", delay(1, named(&["host"])));
    let found = namespace
        .faultline("preview -o json -f -", &on_host)
        .says(1, &["hostNetwork"])
        .json();
    assert_eq!(
        found["experiments"][0]["groups"][0]["candidates"],
        json!([format!("{name}/host")])
    );
    assert!(
        ["Schedule", "Workflow", "NetworkChaos"]
            .iter()
            .all(|kind| namespace.list(kind).is_empty())
    );
}

#[test]
fn preview_names_the_limit_that_the_controller_then_names() {
    let namespace = Namespace::exclusive();
    namespace.pods([("a", 1), ("b", 2)]);
    let _release = Release::with_flags(
        &namespace,
        &["--set=safety.maxTargets=1,safety.maxDuration=1m"],
    );
    for (name, duration, limit) in [
        ("many", "1m", "safety.maxTargets"),
        ("long", "2m", "safety.maxDuration"),
    ] {
        let spec = delay(1, merged(named(&["a", "b"]), json!({"duration": duration})));
        let found = namespace
            .faultline(
                "preview -o json -f -",
                &namespace.manifest("NetworkChaos", name, spec.clone()),
            )
            .says(1, &[limit])
            .json();
        assert_eq!(
            found["experiments"][0]["refusal"],
            namespace
                .create("NetworkChaos", name, spec)
                .wait_for_phase("Failed")["message"]
        );
    }
}

#[test]
fn status_shows_what_is_in_force_for_how_long_and_why_the_rest_is_not() {
    let namespace = Namespace::new();
    let name = &namespace.name;
    namespace
        .faultline("status", "")
        .says(0, &[&format!("Nothing is running in namespace {name}")]);
    namespace.custom_pods([
        ("web", 1, json!({})),
        ("job", 2, json!({"restartPolicy": "Never"})),
    ]);
    namespace.inject("x", &["web"], delay(1, json!({"duration": "2h30s"})));
    namespace
        .create(
            "PodChaos",
            "x",
            merged(named(&["job"]), json!({"action": "pod-failure"})),
        )
        .wait_for_phase("Injecting");
    namespace
        .create(
            "PodChaos",
            "over",
            merged(
                named(&["none"]),
                json!({"action": "pod-failure", "duration": "0s"}),
            ),
        )
        .wait_for_phase("Failed");

    let shown = namespace.faultline("status", "").says(
        0,
        &[
            "networkchaos/x delay Running 1/1 2h00m",
            "podchaos/x pod-failure Injecting 0/1 no limit",
            &format!("{name}/web node1 Injected"),
            &format!("{name}/job node2 Not Injected the pod has restartPolicy Never"),
        ],
    );
    assert!(!shown.out.contains("over"));
    namespace
        .faultline("status --all -A", "")
        .says(0, &[&format!("{name} podchaos/over")]);
    namespace
        .faultline("status x", "")
        .says(2, &["x could be podchaos/x or networkchaos/x"]);
    namespace
        .faultline("status y", "")
        .says(2, &["has no experiment, Schedule or Workflow named y"]);
    let yaml: Value =
        serde_saphyr::from_str(&namespace.faultline("status networkchaos/x -o yaml", "").out)
            .unwrap();
    assert_eq!(yaml["items"][0]["status"]["phase"], "Running");
}

#[test]
fn doctor_finds_a_sound_install_and_proves_it_with_packets() {
    let namespace = Namespace::exclusive();
    namespace.faultline("doctor --probe", "").says(
        0,
        &[
            "OK Controllers 2 of 2 are ready",
            "OK Tenancy",
            "OK node1, node2 the kernel can carry every fault",
            "OK Delay 100 ms took the round trip from node",
            "OK Incoming delay 100 ms took",
            "OK Partition no packet came back",
            "OK Service 100 ms took a request",
            "OK HTTP on a server",
            "OK HTTP on a client",
            "OK DNS a lookup got",
            "OK Recovery",
        ],
    );
    eventually("its pods to go", || {
        check(
            ["Pod", "Service", "NetworkChaos", "HTTPChaos", "DNSChaos"]
                .map(|kind| namespace.list(kind))
                .concat(),
            Vec::is_empty,
        )
    });
}

#[test]
fn doctor_tells_a_virtual_node_from_one_that_the_daemon_was_kept_off() {
    let namespace = Namespace::exclusive();
    let wait_for_finding = |code, level: &str, fix: &str| {
        eventually("a finding about node2", || {
            check(faultline(&["doctor", "-o", "json"], ""), |output| {
                output.code == code
                    && output.json().as_array().unwrap().iter().any(|finding| {
                        finding["subject"] == "node2"
                            && finding["level"] == level
                            && finding["fix"].to_string().contains(fix)
                    })
            })
        })
    };
    let set_compute_type = |value: Value| {
        let labels = json!({"eks.amazonaws.com/compute-type": value});
        Object::new("", "Node", "node2").patch(&json!({"metadata": {"labels": labels}}));
    };
    set_compute_type("fargate".into());
    wait_for_finding(0, "Warning", "ordinary nodes");
    let _release = Release::with_flags(
        &namespace,
        &["--set=daemon.nodeSelector.kubernetes\\.io/hostname=node1"],
    );
    set_compute_type(Value::Null);
    wait_for_finding(1, "Problem", "daemon.nodeSelector");
}

#[test]
fn it_works_as_a_kubectl_plugin_completes_in_bash_and_colours_a_terminal() {
    let folder = sandbox_state().join("plugins");
    std::fs::create_dir_all(&folder).unwrap();
    _ = symlink(PROGRAM, folder.join("kubectl-faultline"));
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let output = Command::new("kubectl")
        .args(["faultline", "status", "-n", "kube-public"])
        .env("PATH", path)
        .output()
        .unwrap();
    assert!(
        output
            .stdout
            .starts_with(b"Nothing is running in namespace kube-public"),
        "{output:?}"
    );

    let script = faultline(&["completion", "bash"], "").out
        + "COMP_WORDS=(faultline run --requ); COMP_CWORD=2; \
           _faultline faultline --requ run; echo $COMPREPLY";
    assert_eq!(run("bash", &[], &script).unwrap(), "--require-effect\n");

    let on_terminal = |setting: &str| {
        run(
            "script",
            &[
                "-qec",
                &format!("{setting} '{PROGRAM}' validate -f '{FOLDER}/delay.yaml'"),
                "/dev/null",
            ],
            "",
        )
        .unwrap()
    };
    assert!(
        on_terminal("NO_COLOR=").contains("\x1b[32mValid")
            && !on_terminal("NO_COLOR=1").contains('\x1b')
    );
}
