use serde_json::json;

use super::*;

#[test]
fn what_could_not_run_is_refused_with_its_place() {
    let dag = |edges: &[(&str, &str)]| {
        let step = |(name, on): &(&str, &str)| {
            let depends_on: Vec<_> = on.split_whitespace().collect();
            json!({"name": name, "template": "wait", "dependsOn": depends_on})
        };
        let steps: Vec<Value> = edges.iter().map(step).collect();
        json!({"name": "main", "templateType": "DAG", "steps": steps})
    };
    let serial =
        |children: &[&str]| json!({"name": "main", "templateType": "Serial", "children": children});
    let kill = json!({"action": "pod-kill", "mode": "one", "selector": {}, "duration": "1s"});
    for (main, error) in [
        (
            dag(&[("z", "a"), ("a", "b"), ("b", "c"), ("c", "a")]),
            "templates[0].steps: dependsOn forms a cycle: a -> b -> c -> a",
        ),
        (
            dag(&[("a", "a")]),
            "templates[0].steps: dependsOn forms a cycle: a -> a",
        ),
        (
            dag(&[("a", "x")]),
            "templates[0].steps[0].dependsOn: there is no step named x",
        ),
        (
            dag(&[("a", ""), ("a", "")]),
            "templates[0].steps[1].name: an earlier step",
        ),
        (
            serial(&["wait", "loop"]),
            "templates[2].children[0]: templates form a cycle: main -> loop -> main",
        ),
        (
            serial(&["nothing"]),
            "templates[0].children[0]: there is no template named nothing",
        ),
        (
            serial(&["wait"; 200]),
            "templates[0].children[199]: a run may have at most 200 steps",
        ),
        (
            serial(&["large"; 3]),
            "templates[0].children[2]: the steps' templates come to over 2 MiB",
        ),
        (
            json!({"name": "main", "templateType": "JVMChaos"}),
            "templates[0].templateType: Faultline has no JVMChaos",
        ),
        (
            json!({"name": "main", "templateType": "Suspend", "children": ["wait"]}),
            "templates[0].children: does not belong",
        ),
        (
            json!({"name": "main", "templateType": "PodChaos", "podChaos": kill}),
            "templates[0].podChaos.duration: use the template's",
        ),
        (
            json!({
                "name": "main",
                "templateType": "Task",
                "task": {"container": {}},
                "conditionalBranches": [{"target": "wait", "expression": "1 % 2"}],
            }),
            "templates[0].conditionalBranches[0].expression: % is not supported",
        ),
    ] {
        let others = [
            json!({"name": "wait", "templateType": "Suspend", "deadline": "1s"}),
            json!({"name": "loop", "templateType": "Parallel", "children": ["main"]}),
            json!({
                "name": "large",
                "templateType": "Task",
                "task": {"container": {"image": "x".repeat(800_000)}},
            }),
        ];
        let found = Graph::parse(
            &json!({"entry": "main", "templates": [main, others[0], others[1], others[2]]}),
        )
        .unwrap_err()
        .to_string();
        assert!(found.starts_with(&format!("spec.{error}")), "{found}");
    }
}

#[test]
fn a_stray_field_is_dropped_with_a_warning_unless_the_fault_would_then_hit_more() {
    let delay =
        json!({"action": "delay", "mode": "one", "selector": {}, "delay": {"latency": "1s"}});
    let workflow = |change: &Value| {
        let spec = crate::testing::merged(&delay, change);
        let step = json!({"name": "slow", "templateType": "NetworkChaos", "networkChaos": spec});
        json!({"entry": "slow", "templates": [step]})
    };
    let stray = workflow(&json!({"delay": {"time": "5s"}}));
    let graph = Graph::parse(&stray).unwrap();
    assert!(matches!(&graph.steps[0].action, StepAction::Object(_, spec) if *spec == delay));
    let named = "spec.templates[0].networkChaos.delay.time: unknown field";
    assert!(
        graph.warnings[0].starts_with(&format!("ignored {named}")),
        "{:?}",
        graph.warnings
    );
    let errors = crate::validation::validate("Workflow", &stray).unwrap_err();
    assert!(errors[0].to_string().starts_with(named), "{errors:?}");

    for (change, field) in [
        (json!({"selector": {"app": "db"}}), "selector.app"),
        (
            json!({"selector": {"labels": {"app": "db"}}}),
            "selector.labels",
        ),
        (json!({"labelSelectors": {"app": "db"}}), "labelSelectors"),
        (
            json!({"targets": {"mode": "all", "selector": {}}}),
            "targets",
        ),
        (json!({"externalTarget": ["10.0.0.1"]}), "externalTarget"),
        (
            json!({"ports": [{"port": 53, "proto": "UDP"}]}),
            "ports[0].proto",
        ),
        (json!({"exemptKubeletProbe": true}), "exemptKubeletProbe"),
        (json!({"check": []}), "check"),
        (json!({"requireEfect": true}), "requireEfect"),
        (
            json!({"target": {"mode": "all", "selector": {"app": "db"}}}),
            "target.selector.app",
        ),
    ] {
        let error = Graph::parse(&workflow(&change)).unwrap_err().to_string();
        let place = format!("spec.templates[0].networkChaos.{field}: ");
        assert!(error.starts_with(&place), "{error}");
    }
}

#[test]
fn a_misspelt_filter_or_guard_of_any_kind_is_not_dropped() {
    let kill = json!({"action": "pod-kill", "mode": "one", "selector": {}});
    let abort =
        json!({"target": "Response", "port": 80, "abort": true, "mode": "one", "selector": {}});
    for (kind, block, spec, field) in [
        ("PodChaos", "podChaos", &kill, "respectDisruptionBudgets"),
        ("HTTPChaos", "httpChaos", &abort, "percentage"),
        ("HTTPChaos", "httpChaos", &abort, "cod"),
        ("HTTPChaos", "httpChaos", &abort, "headers"),
    ] {
        let spec = crate::testing::merged(spec, &json!({field: 1}));
        let step = json!({"name": "one", "templateType": kind, block: spec});
        let error = Graph::parse(&json!({"entry": "one", "templates": [step]})).unwrap_err();
        assert!(
            error
                .to_string()
                .contains(&format!("{field}: unknown field")),
            "{error}"
        );
    }
}
