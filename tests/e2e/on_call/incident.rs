//! Someone leaves a partition running in another namespace, and the victim's team is paged.

use serde_json::{Value, json};

use super::{described, faultline_as_team};
use crate::examples::{deploy, wait_for_ready_pods};
use crate::harness::cli::{PROGRAM, faultline};
use crate::harness::{Namespace, Object, Pod, assert_delays, leader, metrics, replace_leader, run};
use crate::tenancy::team::{as_team, grant};

fn within(namespace: &Namespace, label: Value) -> Value {
    let mut selection = json!({"mode": "all", "selector": {"namespaces": [namespace.name]}});
    selection["selector"]["labelSelectors"] = label;
    selection
}

/// Creates the experiment as grace, who signs it.
fn leave_a_partition(chaos: &Namespace, shop: &Namespace) -> Object {
    let mut spec = within(shop, json!({"app": "web"}));
    spec["action"] = "partition".into();
    spec["target"] = within(shop, json!({"name": "db"}));
    let forgotten = chaos.object("NetworkChaos", "forgotten");
    let signed = json!({"metadata": {"annotations": {"faultline/author": "grace"}}, "spec": spec});
    let create = [
        "--as=grace",
        "--as-group=system:masters",
        "create",
        "-f",
        "-",
    ];
    chaos
        .kubectl(&create, &forgotten.manifest(signed).to_string())
        .unwrap();
    forgotten.wait_for_phase("Running");
    forgotten
}

/// Runs a kubectl command from a message, with the team's rights.
fn paste(team: &Namespace, command: &str) -> Result<String, String> {
    let words: Vec<&str> = command
        .strip_prefix("kubectl ")
        .unwrap()
        .split(' ')
        .collect();
    as_team(team, &words, "")
}

/// Answers `halt --lift` on a terminal, and returns what it printed.
fn lift_on_terminal(answer: &str) -> String {
    let command = format!("'{PROGRAM}' halt --lift; echo exit $?");
    run("script", &["-qec", &command, "/dev/null"], answer).unwrap()
}

/// Asserts that the metrics show a fault with no end in the namespace.
fn assert_alert_can_name(shop: &Namespace) {
    let path = format!(
        "/api/v1/namespaces/faultline/pods/{}:10080/proxy/metrics",
        leader()
    );
    let scraped = run("kubectl", &["get", "--raw", &path], "").unwrap();
    let target = format!("target_namespace=\"{}\"", shop.name);
    let endless = [
        "faultline_fault_start_time_seconds",
        &target,
        "has_end=\"false\"",
    ];
    assert!(metrics::sum(&scraped, &endless) > 0.0, "{scraped}");
}

struct LiftOnDrop;

impl Drop for LiftOnDrop {
    fn drop(&mut self) {
        Object::new("faultline", "ConfigMap", "faultline-halt").delete();
    }
}

#[test]
fn a_team_with_rights_in_its_namespace_alone_finds_the_cause_and_stops_it_for_good() {
    let shop = Namespace::exclusive();
    let chaos = shop.sibling();
    let _lift = LiftOnDrop;
    deploy(&shop, "web", 1);
    wait_for_ready_pods(&shop, 1);
    let name = shop.list("Pod")[0]["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    let web = Pod::when_ready(shop.object("Pod", &name));
    let [db] = shop.pods([("db", 2)]);
    grant(
        &shop,
        &shop,
        "--clusterrole=admin",
        ("create", "configmaps"),
    );
    let forgotten = leave_a_partition(&chaos, &shop);
    assert!(web.ping(&db.address()).replies.is_empty());
    assert!(as_team(&shop, &["get", "networkchaos", "-A"], "").is_err());

    // Both ends name the cause.
    let experiment = format!("NetworkChaos {}/forgotten", chaos.name);
    let [event, _] = [&*name, "db"].map(|pod| {
        let event = described(&shop, &format!("pod/{pod}"), "ChaosInjected");
        for part in [
            &*experiment,
            "drops all packets",
            "no end time",
            "Started by grace",
        ] {
            assert!(event.contains(part), "{part}: {event}");
        }
        event
    });
    for subject in [format!("pod/{name}"), "deployment/web".into()] {
        faultline_as_team(&shop, &format!("status {subject}"), "").says(
            0,
            &[
                &format!("In force: {experiment}"),
                "started by grace",
                &name,
            ],
        );
    }
    faultline_as_team(&shop, "status", "").says(2, &["disrupted from elsewhere", &experiment]);
    faultline_as_team(&shop, "abort --all", "").says(2, &["create configmap faultline-shield"]);
    assert_alert_can_name(&shop);

    // An administrator's halt would bring it back, and says so.
    faultline(&["halt"], "").says(0, &[]);
    described(&shop, &format!("pod/{name}"), "ChaosPaused");
    faultline_as_team(&shop, "status deployment/web", "").says(0, &["Paused, and may resume"]);
    let declined = lift_on_terminal("n\n");
    for part in [
        "networkchaos/forgotten",
        "no limit",
        "by grace",
        "stays on",
        "exit 1",
    ] {
        assert!(declined.contains(part), "{part}: {declined}");
    }
    assert!(lift_on_terminal("y\n").contains("exit 0"));
    forgotten.wait_for_phase("Running");

    // The team may not run the Event's first command, and may run its second.
    let commands: Vec<&str> = event.split('`').skip(1).step_by(2).collect();
    assert!(paste(&shop, commands[0]).unwrap_err().contains("Forbidden"));
    paste(&shop, commands[1]).unwrap();
    let status = forgotten.wait_for_phase("Finished");
    assert_eq!(status["verdict"], "Aborted");
    assert_delays(&web.ping(&db.address()), 0, 0);
    described(&shop, &format!("pod/{name}"), "ChaosRecovered");
    faultline_as_team(&shop, "status deployment/web", "").says(0, &["has no known fault in force"]);

    // The shield holds against a new experiment, under a new leader.
    replace_leader();
    let mut kill = within(&shop, json!({}));
    kill["action"] = "pod-kill".into();
    chaos
        .faultline(
            "preview -f -",
            &chaos.manifest("PodChaos", "kill", kill.clone()),
        )
        .says(1, &["would be refused", "is shielded"]);
    let cause = chaos
        .create("PodChaos", "kill", kill)
        .wait_for_phase("Failed")["cause"]
        .take();
    assert_eq!(cause, status["cause"]);

    // Nothing brings either back.
    as_team(&shop, &["delete", "configmap", "faultline-shield"], "").unwrap();
    faultline(&["halt"], "").says(0, &[]);
    let lifted = faultline(&["halt", "--lift"], "").says(0, &[]);
    assert!(!lifted.err.contains(&chaos.name), "{lifted:?}");
    chaos
        .faultline("resume forgotten", "")
        .says(0, &["over for good"]);
    assert_delays(&web.ping(&db.address()), 0, 0);
    assert!(web.is_ready() && db.is_ready());
}
