//! What a team with rights in its own namespace can and cannot do.

mod secrets;
pub mod team;

use serde_json::{Value, json};

use self::team::{apply, as_team, grant, grant_experimenter, grant_keys, grant_own_role, patch};
use crate::checks::pod_is_ready;
use crate::harness::{Namespace, PAUSE, assert_delays, eventually, merged, named};
use crate::network::delay;
use crate::workflows::templates::{task, workflow};

fn scheduled(spec: &Value) -> Value {
    json!({"schedule": "@yearly", "type": "NetworkChaos", "networkChaos": spec})
}

#[track_caller]
fn assert_denied(result: Result<String, String>, reason: &str) {
    let error = result.expect_err(reason);
    assert!(error.contains(reason), "expected {reason:?} in {error}");
}

#[test]
fn a_team_can_aim_only_where_it_may_create_that_kind() {
    let team = Namespace::new();
    let other = team.sibling();
    let [own] = team.pods([("own", 1)]);
    let [foreign] = other.pods([("foreign", 2)]);
    grant_experimenter(&team, &team);
    let slow = delay(50, named(&["own"]));
    let routes = [
        json!({"selector": {"namespaces": [team.name, other.name]}}),
        json!({"selector": {"namespaces": [team.name], "pods": {&other.name: ["foreign"]}}}),
        json!({"target": {"mode": "all", "selector": {"namespaces": [other.name]}}}),
        json!({"target": {"mode": "all", "selector": {"pods": {&other.name: ["foreign"]}}}}),
    ]
    .map(|route| merged(slow.clone(), route));
    apply(&team, "Schedule", "own", &scheduled(&slow)).unwrap();
    let reason = format!(
        "ada may not create networkchaos in namespace {}",
        other.name
    );
    for spec in &routes {
        assert_denied(apply(&team, "NetworkChaos", "x", spec), &reason);
        assert_denied(apply(&team, "Schedule", "x", &scheduled(spec)), &reason);
        assert_denied(apply(&team, "Schedule", "own", &scheduled(spec)), &reason);
    }
    let kill =
        json!({"action": "pod-kill", "mode": "all", "selector": {"namespaces": [other.name]}});
    assert_denied(
        apply(&team, "PodChaos", "x", &kill),
        "ada may not create podchaos in namespace",
    );
    for (kind, spec) in [
        (
            "StressChaos",
            json!({"action": null, "stressngStressors": "--cpu 1"}),
        ),
        ("DNSChaos", json!({"action": "error"})),
        (
            "IOChaos",
            json!({"action": "fault", "errno": 5, "volumePath": "/"}),
        ),
        ("TimeChaos", json!({"action": null, "timeOffset": "1h"})),
        (
            "HTTPChaos",
            json!({"action": null, "target": "Request", "port": 80}),
        ),
    ] {
        assert_denied(
            apply(&team, kind, "x", &merged(kill.clone(), spec)),
            &format!("may not create {} in", kind.to_lowercase()),
        );
    }

    apply(&team, "NetworkChaos", "own", &slow).unwrap();
    team.object("NetworkChaos", "own").wait_for_phase("Running");
    assert_delays(&own.ping(&foreign.address()), 50, 0);
    grant_experimenter(&team, &other);
    apply(&team, "NetworkChaos", "x", &routes[1]).unwrap();
    team.object("NetworkChaos", "x").wait_for_phase("Running");
    assert_delays(&own.ping(&foreign.address()), 50, 50);
}

#[test]
fn a_schedule_grants_nothing_that_its_author_lacks() {
    let team = Namespace::new();
    grant_own_role(&team, "schedules", "schedules");
    let reason = format!("ada may not create networkchaos in namespace {}", team.name);
    assert_denied(
        apply(&team, "Schedule", "x", &scheduled(&delay(1, named(&["a"])))),
        &reason,
    );
}

/// Applies the templates as a Workflow, and then as a Schedule of that Workflow.
fn apply_templates(team: &Namespace, templates: &Value) -> [Result<String, String>; 2] {
    let name = format!("x{}", fastrand::u32(..));
    let spec = workflow(templates);
    [
        apply(team, "Workflow", &name, &spec),
        apply(
            team,
            "Schedule",
            &name,
            &json!({"schedule": "@yearly", "type": "Workflow", "workflow": spec}),
        ),
    ]
}

#[test]
fn a_workflow_grants_nothing_that_its_author_lacks() {
    let team = Namespace::new();
    grant_experimenter(&team, &team);
    let near = delay(1, named(&["a"]));
    let far = delay(
        1,
        json!({"mode": "all", "selector": {"namespaces": ["elsewhere"]}}),
    );
    let fault =
        |spec: &Value| json!({"name": "a", "templateType": "NetworkChaos", "networkChaos": spec});
    let repeated =
        |spec| json!({"name": "b", "templateType": "Schedule", "schedule": scheduled(spec)});
    let mut hidden = far.clone();
    hidden["selector"]["pods"] = json!({&team.name: null});
    let denied_elsewhere = "ada may not create networkchaos in namespace elsewhere";
    for (templates, reason) in [
        (json!([fault(&far)]), denied_elsewhere),
        (json!([fault(&near), repeated(&far)]), denied_elsewhere),
        (
            json!([fault(&merged(
                near.clone(),
                json!({"target": {"mode": "all", "selector": {"pods": {"elsewhere": ["a"]}}}})
            ))]),
            denied_elsewhere,
        ),
        (json!([fault(&hidden)]), denied_elsewhere),
        (
            json!([task("a", "true")]),
            "ada may not create pods in namespace",
        ),
    ] {
        for result in apply_templates(&team, &templates) {
            assert_denied(result, reason);
        }
    }
    team.kubectl(
        &["create", "role", "pods", "--verb=create", "--resource=pods"],
        "",
    )
    .unwrap();
    grant(&team, &team, "--role=pods", ("create", "pods"));
    for result in apply_templates(
        &team,
        &json!([fault(&near), repeated(&near), task("c", "true")]),
    ) {
        result.unwrap();
    }
    assert_denied(
        apply(&team, "WorkflowNode", "forged", &json!({})),
        "Only Faultline's controller may write",
    );
    let node = eventually("a node", || {
        team.list("WorkflowNode").pop().ok_or_else(String::new)
    });
    let node = format!(
        "workflownode/{}",
        node["metadata"]["name"].as_str().unwrap()
    );
    assert_denied(
        patch(&team, &node, &json!({"status": {"conditions": []}})),
        "Only Faultline's controller may write",
    );
}

#[test]
fn a_check_counts_only_pods_that_its_author_may_list() {
    let team = Namespace::new();
    let other = team.sibling();
    grant_experimenter(&team, &team);
    let check = merged(
        pod_is_ready("a"),
        json!({"kubernetes": {"namespace": other.name}}),
    );
    let checked = merged(delay(1, named(&["a"])), json!({"checks": [check]}));
    let graph = |field: &str| {
        json!([
            {
                "name": "a",
                "templateType": "DAG",
                "steps": [
                    {"name": "b", "template": "b", "readyWhen": "Finished"},
                    {"name": "c", "template": "b", field: check},
                ],
            },
        ])
    };
    let routes = || {
        let nested = [
            graph("precondition"),
            graph("readyWhen"),
            graph("cleanedUpWhen"),
            json!([{"name": "a", "templateType": "StatusCheck", "statusCheck": check}]),
            json!([{"name": "a", "templateType": "NetworkChaos", "networkChaos": checked}]),
            json!([{"name": "a", "templateType": "Schedule", "schedule": scheduled(&checked)}]),
        ];
        let direct = [
            apply(&team, "StatusCheck", "x", &check),
            apply(&team, "NetworkChaos", "x", &checked),
            apply(&team, "Schedule", "x", &scheduled(&checked)),
        ];
        nested
            .into_iter()
            .flat_map(|templates| apply_templates(&team, &templates))
            .chain(direct)
    };
    for result in routes() {
        assert_denied(
            result,
            &format!("ada may not list pods in namespace {}", other.name),
        );
    }
    other
        .kubectl(
            &["create", "role", "pods", "--verb=list", "--resource=pods"],
            "",
        )
        .unwrap();
    grant(&team, &other, "--role=pods", ("list", "pods"));
    for result in routes() {
        result.unwrap();
    }
}

#[test]
fn what_reaches_further_can_be_paused_and_deleted_but_not_edited() {
    let team = Namespace::new();
    grant_experimenter(&team, &team);
    let far = delay(
        1,
        json!({"mode": "all", "selector": {"namespaces": ["elsewhere"]}, "duration": "1m"}),
    );
    team.create("NetworkChaos", "far", far.clone());
    team.create("Schedule", "far", scheduled(&far));
    for (object, edit) in [
        ("networkchaos/far", json!({"duration": "1h"})),
        ("networkchaos/far", json!({"duration": null})),
        (
            "schedule/far",
            json!({"schedule": "@hourly", "suspend": true}),
        ),
    ] {
        assert_denied(
            patch(&team, object, &json!({"spec": edit})),
            "in namespace elsewhere",
        );
    }
    patch(&team, "schedule/far", &json!({"spec": {"suspend": true}})).unwrap();
    for object in ["networkchaos/far", "schedule/far"] {
        patch(
            &team,
            object,
            &json!({"metadata": {"annotations": {PAUSE: "true"}}}),
        )
        .unwrap();
        as_team(&team, &["delete", object], "").unwrap();
    }
}

#[test]
fn nobody_but_the_controller_writes_a_status() {
    let team = Namespace::new();
    grant_own_role(&team, "*", "podchaos");
    let slow = delay(1, named(&["a"]));
    team.create("Schedule", "x", scheduled(&slow));
    let chaos = team.create("NetworkChaos", "x", slow);
    chaos.wait_for_phase("Pending");
    let forged = json!({"status": {"message": "forged"}});
    for object in ["networkchaos/x", "schedule/x"] {
        let arguments = [
            "patch",
            object,
            "--subresource=status",
            "--type=merge",
            "--patch",
            &forged.to_string(),
        ];
        assert_denied(
            as_team(&team, &arguments, ""),
            "Only Faultline's controller may write a status",
        );
    }
    patch(&team, "networkchaos/x", &forged).unwrap();
    assert_ne!(chaos.status()["message"], "forged");
}

#[test]
fn rights_are_checked_in_twenty_other_namespaces_and_more_are_refused_as_too_many() {
    let team = Namespace::new();
    grant_experimenter(&team, &team);
    let others: Vec<Namespace> = (0..20).map(|_| team.sibling()).collect();
    let mut names: Vec<&str> = others.iter().map(|other| &*other.name).collect();
    let apply_targeting = |names: &[&str]| {
        let group = json!({"mode": "one", "selector": {"namespaces": names}});
        apply(
            &team,
            "NetworkChaos",
            &format!("x{}", names.len()),
            &delay(1, merged(group.clone(), json!({"target": group}))),
        )
    };
    others[..19]
        .iter()
        .for_each(|other| grant_experimenter(&team, other));
    assert_denied(
        apply_targeting(&names),
        &format!("in namespace {}", names[19]),
    );
    grant_experimenter(&team, &others[19]);
    apply_targeting(&names).unwrap();
    names.push("one-more");
    assert_denied(apply_targeting(&names), "at most 20 other namespaces");
}

#[test]
fn a_viewer_reads_and_changes_nothing() {
    let team = Namespace::new();
    grant(
        &team,
        &team,
        "--clusterrole=faultline-viewer",
        ("list", "podchaos"),
    );
    team.create("NetworkChaos", "seen", delay(1, named(&["a"])));
    assert!(
        as_team(&team, &["get", "chaos"], "")
            .unwrap()
            .contains("seen")
    );
    assert_denied(
        as_team(&team, &["delete", "networkchaos/seen"], ""),
        "cannot delete",
    );
}

#[test]
fn tls_takes_only_a_secret_of_the_same_namespace_that_the_author_may_read() {
    let team = Namespace::new();
    grant_experimenter(&team, &team);
    let spec = |namespace: &str| {
        let tls = json!({
            "secretName": "keys",
            "secretNamespace": namespace,
            "certName": "crt",
            "keyName": "key",
        });
        merged(
            named(&["a"]),
            json!({"target": "Request", "port": 443, "abort": true, "tls": tls}),
        )
    };
    let schedule =
        json!({"schedule": "@yearly", "type": "HTTPChaos", "httpChaos": spec(&team.name)});
    assert_denied(
        apply(&team, "HTTPChaos", "x", &spec("faultline")),
        "tls.secretNamespace must be",
    );
    assert_denied(
        apply(&team, "HTTPChaos", "x", &spec(&team.name)),
        "ada may not read the Secret keys",
    );
    assert_denied(
        apply(&team, "Schedule", "x", &schedule),
        "ada may not read the Secret keys",
    );
    grant_keys(&team);
    apply(&team, "HTTPChaos", "x", &spec(&team.name)).unwrap();
}
