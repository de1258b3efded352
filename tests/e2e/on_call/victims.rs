//! The Events on victims, and the author that they name.

use serde_json::json;

use super::{described, faultline_as_team, told_kinds};
use crate::examples::{deploy, wait_for_ready_pods};
use crate::harness::{Namespace, named};
use crate::network::delay;
use crate::tenancy::team::{as_team, grant, grant_experimenter, patch};
use crate::workflows::templates::workflow;

fn team() -> Namespace {
    let namespace = Namespace::new();
    grant_experimenter(&namespace, &namespace);
    grant(
        &namespace,
        &namespace,
        "--clusterrole=view",
        ("list", "pods"),
    );
    namespace
}

#[test]
fn a_killed_pods_deployment_names_the_workflow_and_its_author() {
    let namespace = team();
    deploy(&namespace, "web", 1);
    wait_for_ready_pods(&namespace, 1);
    let pod = namespace.list("Pod")[0]["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    let kill = json!({"action": "pod-kill", "mode": "one", "selector": {}});
    let steps = workflow(&json!([{"name": "kill", "templateType": "PodChaos", "podChaos": kill}]));
    faultline_as_team(
        &namespace,
        "run -f -",
        &namespace.manifest("Workflow", "drill", steps),
    )
    .says(0, &[]);

    let event = described(&namespace, "deployment/web", "ChaosKilled");
    for part in [
        &*pod,
        "deletes pods",
        "Started by ada",
        "the Workflow drill",
    ] {
        assert!(event.contains(part), "{part}: {event}");
    }
    assert_eq!(told_kinds(&namespace), ["Deployment"]);
    for subject in [format!("pod/{pod}"), "deploy web".into()] {
        faultline_as_team(&namespace, &format!("status {subject}"), "")
            .says(0, &["Killed by: PodChaos", &pod]);
    }
    faultline_as_team(&namespace, "status pod/other", "").says(2, &["has no pod/other"]);
}

#[test]
fn a_victim_is_told_when_its_experiment_vanishes() {
    let namespace = team();
    namespace.pods([("web", 1)]);
    let chaos = namespace.inject("slow", &["web"], delay(50, json!({"duration": "1h"})));
    let event = described(&namespace, "pod/web", "ChaosInjected");
    assert!(
        event.contains("delays packets by 50ms") && event.contains("It ends by 2"),
        "{event}"
    );
    let found = faultline_as_team(&namespace, "status pod/web -o json", "")
        .says(0, &[])
        .json();
    assert_eq!(found["faults"][0]["state"], "InForce");
    assert_eq!(found["faults"][0]["until"], chaos.status()["expiresAt"]);

    chaos.patch(&json!({"metadata": {"annotations": {"chaos-mesh.chaos-mesh.org/cleanFinalizer": "forced"}}}));
    chaos.remove();
    described(&namespace, "pod/web", "ChaosRecovered");
}

#[test]
fn only_the_creators_own_name_is_stored_as_the_author() {
    let namespace = team();
    let create = |name, author: Option<&str>| {
        let spec = json!({"schedule": "@every 1s", "type": "NetworkChaos", "networkChaos": delay(1, named(&["none"]))});
        let body = json!({"metadata": {"annotations": {"faultline/author": author}}, "spec": spec});
        let manifest = namespace.object("Schedule", name).manifest(body);
        as_team(&namespace, &["create", "-f", "-"], &manifest.to_string())
    };
    let sign = |name, author: Option<&str>| {
        let change = json!({"metadata": {"annotations": {"faultline/author": author}}});
        patch(&namespace, &format!("schedule/{name}"), &change)
    };
    assert!(
        create("forged", Some("grace"))
            .unwrap_err()
            .contains("must be your own name, ada")
    );
    create("signed", Some("ada")).unwrap();
    create("unsigned", None).unwrap();
    for (name, author) in [("signed", "grace"), ("unsigned", "ada")] {
        assert!(
            sign(name, Some(author))
                .unwrap_err()
                .contains("cannot be added or changed")
        );
    }

    let signed = namespace.object("Schedule", "signed");
    signed.wait("a run", |status| status["active"][0].is_object());
    // Someone else's edit leaves the author as it is.
    signed.pause(true);
    namespace.faultline("pause --all", "").says(0, &[]);
    let runs = namespace.list("NetworkChaos");
    for run in &runs {
        let is_signed = run["metadata"]["ownerReferences"][0]["name"] == "signed";
        assert_eq!(
            run["metadata"]["annotations"]["faultline/author"],
            json!(is_signed.then_some("ada"))
        );
    }
    sign("signed", None).unwrap();
}
