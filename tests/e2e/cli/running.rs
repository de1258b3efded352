//! The `run` subcommand, and the reports on what it ran.

use std::fs;

use faultline_probe::Echoes;
use serde_json::{Value, json};

use crate::checks::pod_is_ready;
use crate::harness::cli::{CliOutput, faultline};
use crate::harness::{Namespace, PING, assert_delays, merged, named, sandbox_state, signal};
use crate::network::delay;
use crate::workflows::templates::{kill, slow, task, workflow};

fn slow_web(namespace: &Namespace, more: Value) -> String {
    namespace.manifest(
        "NetworkChaos",
        "slow",
        delay(50, merged(named(&["web"]), more)),
    )
}

fn scratch_path(namespace: &Namespace, ending: &str) -> String {
    sandbox_state()
        .join(format!("{}.{ending}", namespace.name))
        .display()
        .to_string()
}

#[test]
fn a_command_runs_under_the_fault_and_its_exit_code_is_returned() {
    let namespace = Namespace::new();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let manifest = slow_web(&namespace, json!({}));
    let junit = scratch_path(&namespace, "xml");
    let probe = format!(
        "kubectl -n {} exec web -- probe udp {} {}",
        namespace.name,
        db.address(),
        json!(PING)
    );
    let output = namespace
        .faultline(&format!("run -f - --require-effect -- {probe}"), &manifest)
        .says(0, &["Running: 1 of 1 pod injected", "packets matched"]);
    assert_delays(
        &serde_json::from_str::<Echoes>(output.out.lines().next().unwrap()).unwrap(),
        50,
        0,
    );
    assert_delays(&web.ping(&db.address()), 0, 0);

    // The first run left a finished experiment of the same name, which must not block this run.
    faultline(
        &[
            "run",
            "-n",
            &namespace.name,
            "-f",
            "-",
            "--junit",
            &junit,
            "--",
            "sh",
            "-c",
            "exit 7",
        ],
        &manifest,
    )
    .says(7, &["Failed the command exited with 7"]);
    let junit = fs::read_to_string(junit).unwrap();
    assert!(
        junit.contains(r#"tests="2" failures="1""#)
            && junit.contains(r#"<failure message="it exited with 7">"#),
        "{junit}"
    );

    namespace
        .faultline("run -f - -- no-such-program", &manifest)
        .says(2, &["cannot run no-such-program"]);
    assert_eq!(namespace.list("NetworkChaos"), [Value::Null; 0]);
}

#[test]
fn a_run_that_proves_nothing_fails() {
    let namespace = Namespace::new();
    namespace.pods([("web", 1)]);
    let silent = slow_web(
        &namespace,
        json!({"externalTargets": ["192.0.2.1"], "duration": "5s"}),
    );
    namespace
        .faultline("run -f -", &silent)
        .says(0, &["Warning no packet has matched"]);
    namespace
        .faultline("run -f - --require-effect", &silent)
        .says(1, &["Failed networkchaos/slow: no packet matched"]);
    let wait = format!(
        "kubectl -n {} wait networkchaos/slow --for=jsonpath={{.status.phase}}=Finished",
        namespace.name
    );
    namespace
        .faultline(&format!("run -f - -- {wait}"), &silent)
        .says(1, &["it was not in force for all of the command"]);

    let aimless = slow_web(&namespace, named(&["absent"]));
    namespace
        .faultline("run -f - --duration 3s", &aimless)
        .says(1, &["Failed networkchaos/slow: nothing was injected"]);
    let output = namespace
        .faultline("run -f - --start-timeout 3s -o json -- echo ran", &aimless)
        .says(1, &["had not taken effect after 3s"]);
    assert_eq!(
        (
            &output.json()["passed"],
            namespace.list("NetworkChaos").len()
        ),
        (&json!(false), 0)
    );
}

#[test]
fn a_run_that_is_paused_is_given_up_and_its_commands_output_stays_out_of_the_json() {
    let namespace = Namespace::new();
    namespace.pods([("web", 1)]);
    let manifest = slow_web(&namespace, json!({}));
    let output = namespace
        .faultline("run -f - -o json -- echo noise", &manifest)
        .says(0, &["noise"]);
    assert_eq!(output.json()["commandExitCode"], 0);

    let chaos = namespace.object("NetworkChaos", "slow");
    chaos.remove();
    let running = namespace.start_faultline("run -f -", &manifest);
    chaos.wait_for_phase("Running");
    chaos.pause(true);
    CliOutput::wait_for(running).says(1, &["Aborted networkchaos/slow: paused"]);
    assert_eq!(chaos.get(), None);
}

#[test]
fn an_interrupt_recovers_first() {
    let namespace = Namespace::new();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    for (name, code, command) in [("INT", 130, ""), ("TERM", 143, " -- sleep 1000")] {
        let manifest = slow_web(&namespace, json!({}));
        let running = namespace.start_faultline(&format!("run -f -{command}"), &manifest);
        let chaos = namespace.object("NetworkChaos", "slow");
        chaos.wait_for_phase("Running");
        assert_eq!(chaos.get().unwrap()["spec"]["duration"], "10m");
        assert_delays(&web.ping(&db.address()), 50, 0);
        namespace
            .faultline("run -f -", &manifest)
            .says(2, &["networkchaos/slow exists and has not finished"]);

        signal(running.id(), name);
        CliOutput::wait_for(running).says(code, &["Aborted networkchaos/slow: it was interrupted"]);
        assert_eq!(chaos.get(), None);
        assert_delays(&web.ping(&db.address()), 0, 0);
    }
}

#[test]
fn a_workflow_exits_by_its_verdict_and_is_reported_with_or_without_the_cluster() {
    let namespace = Namespace::new();
    namespace.pods([("web", 1), ("victim", 2)]);
    let steps = json!([
        {
            "name": "<b>slow</b>",
            "template": "slow",
            "readyWhen": "Injected",
            "precondition": pod_is_ready("web"),
        },
        {"name": "kill", "template": "kill", "dependsOn": ["<b>slow</b>"]},
        {"name": "verify", "template": "verify", "dependsOn": ["kill"]},
    ]);
    let templates = json!([
        {"name": "main", "templateType": "DAG", "steps": steps},
        slow("slow", 50, None),
        kill("victim"),
        task("verify", "exit 4"),
    ]);
    let [junit, page] = ["xml", "html"].map(|ending| scratch_path(&namespace, ending));
    let output = namespace.faultline(
        &format!("run -f - --junit {junit} --report {page}"),
        &namespace.manifest("Workflow", "day", workflow(&templates)),
    );
    output.says(
        1,
        &[
            "main/kill Passed",
            "Failed workflow/day: main/verify: it exited with 4",
        ],
    );
    assert!(
        fs::read_to_string(junit)
            .unwrap()
            .contains(r#"tests="4" failures="2""#)
    );

    let live = namespace
        .faultline("report day", "")
        .says(
            0,
            &[
                "&lt;b&gt;slow&lt;/b&gt;",
                "/victim",
                "struck",
                "precondition",
                "passing",
                "<svg",
            ],
        )
        .out;
    assert!(!live.contains("<b>") && !live.contains("http://") && !live.contains("https://"));
    assert_eq!(fs::read_to_string(page).unwrap(), live);
    let saved = namespace
        .kubectl(&["get", "workflow", "day", "-oyaml"], "")
        .unwrap();
    assert_eq!(
        faultline(&["report", "--kubeconfig=/dev/null", "-f", "-"], &saved)
            .says(0, &[])
            .out,
        live
    );
    namespace
        .faultline("report wf/day -o markdown", "")
        .says(0, &["# Failed: Workflow day", "n1 --> n2"]);
    namespace.faultline("status workflow day", "").says(
        0,
        &[
            "├─ kill PodChaos Passed",
            "└─ verify Task Failed it exited with 4",
        ],
    );
}
