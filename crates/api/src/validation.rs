//! Validates a spec without a cluster, as a cluster would: first against its schema, and then with
//! its parser.

use serde_json::Value;

use crate::graph::Graph;
use crate::schedule::{self, ScheduleSpec, ScheduledKind};
use crate::{Invalid, parse, size, step_spec, workflow};

/// Returns the spec's warnings. The error lists every schema error or, if there are none, the
/// parser's first error.
pub fn validate(kind: &str, spec: &Value) -> Result<Vec<String>, Vec<Invalid>> {
    size::check(size::of_value(spec)).map_err(|invalid| vec![invalid])?;
    let spec = step_spec::conform(kind, spec)?;
    if kind == workflow::KIND {
        return workflow_warnings(&spec);
    }
    let alone = |invalid| vec![invalid];
    let mut warnings = step_spec::warnings(kind, &spec).map_err(alone)?;
    if kind == schedule::KIND {
        let schedule: ScheduleSpec = parse(&spec).map_err(alone)?;
        let (kind, template) = schedule.template().map_err(alone)?;
        if kind.name == workflow::KIND {
            let under = |invalid: Invalid| invalid.under(kind.template_field);
            warnings.extend(
                workflow_warnings(template)
                    .map_err(|all| all.into_iter().map(under).collect::<Vec<_>>())?,
            );
        }
    }
    Ok(warnings)
}

fn workflow_warnings(spec: &Value) -> Result<Vec<String>, Vec<Invalid>> {
    let graph = Graph::parse(spec).map_err(|invalid| vec![invalid])?;
    // A cluster runs the Workflow without them, but its author still wants to know.
    if !graph.stray_fields.is_empty() {
        return Err(graph.stray_fields);
    }
    let differences = graph.differences_from_chaos_mesh();
    Ok([graph.warnings, differences].concat())
}

/// Returns the kind and the spec of a Schedule's children, if that spec is valid.
pub fn schedule_template(schedule: &ScheduleSpec) -> Result<(ScheduledKind, &Value), Invalid> {
    let (kind, template) = schedule.template()?;
    if kind.name == workflow::KIND {
        Graph::parse(template).map_err(|invalid| invalid.under(kind.template_field))?;
    }
    Ok((kind, template))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::merged;

    #[test]
    fn a_step_whose_failure_skips_what_chaos_mesh_would_run_is_pointed_out() {
        let task = json!({"name": "try", "templateType": "Task", "task": {"container": {}}});
        let branch =
            |text| json!({"conditionalBranches": [{"target": "wait", "expression": text}]});
        for (children, change, differs) in [
            (["try", "wait"], json!({}), true),
            (["try", "wait"], branch("exitCode == 0"), true),
            (["try", "wait"], branch(""), false),
            (["try", "wait"], json!({"continueOnFailure": true}), false),
            (["try", "wait"], json!({"continueOnFailure": false}), false),
            (["wait", "try"], json!({}), false),
        ] {
            let spec = json!({"entry": "main", "templates": [
                {"name": "main", "templateType": "Serial", "children": children},
                {"name": "wait", "templateType": "Suspend", "deadline": "1s"},
                merged(&task, &change),
            ]});
            let scheduled = json!({"schedule": "@hourly", "type": "Workflow", "workflow": spec});
            for (kind, spec) in [("Workflow", &spec), ("Schedule", &scheduled)] {
                let warnings = validate(kind, spec).unwrap().join("\n");
                assert_eq!(warnings.contains("try: if it exits"), differs, "{spec}");
            }
        }
    }

    #[test]
    fn the_zero_values_that_go_clients_send_mean_the_default() {
        let kill = json!({"action": "pod-kill", "mode": "one", "selector": {}});
        let schedule = json!({
            "schedule": "@hourly",
            "type": "PodChaos",
            "concurrencyPolicy": "",
            "startingDeadlineSeconds": null,
            "podChaos": kill,
        });
        let http = json!({"url": "http://shop", "criteria": {"statusCode": "200"}});
        let check = json!({"type": "", "http": http});
        let workflow = json!({"entry": "both", "templates": [
            {"name": "both", "templateType": "Parallel", "children": ["repeat", "check"]},
            {"name": "repeat", "templateType": "Schedule", "schedule": schedule},
            {"name": "check", "templateType": "StatusCheck", "statusCheck": check},
        ]});
        for (kind, spec) in [
            ("Schedule", schedule),
            ("StatusCheck", check),
            ("Workflow", workflow),
        ] {
            assert_eq!(validate(kind, &spec), Ok(Vec::new()), "{kind}");
        }
    }

    #[test]
    fn each_schema_error_names_its_field_and_its_fix() {
        let loss = json!({"action": "loss", "mode": "one", "selector": {}, "loss": {"loss": "1"}});
        for (change, expected) in [
            (
                json!({"loss": {"loss": 0.5}}),
                &["spec.loss.loss: must be a whole number or text: put it in quotes"][..],
            ),
            (
                json!({"mode": null, "durration": "1s"}),
                &[
                    "spec.durration: unknown field; did you mean duration?",
                    "spec.mode: is required, and must be one of one, all, fixed, fixed-percent, \
                     random-max-percent",
                ],
            ),
            (
                json!({"selector": {"namespaces": "shop"}}),
                &["spec.selector.namespaces: must be a list, such as [a, b]"],
            ),
            (
                json!({"selector": {"namespaces": ["a", "x".repeat(64)]}}),
                &["spec.selector.namespaces[1]: must have at most 63 characters"],
            ),
            (
                json!({"selector": {"matchLabels": {"app": "db"}, "namespace": "shop"}}),
                &[
                    "spec.selector.matchLabels: write labelSelectors, as in labelSelectors: {app: db}",
                    "spec.selector.namespace: write namespaces, as in namespaces: [shop]",
                ],
            ),
            (
                json!({"delay": {"latency": 100}}),
                &[
                    "spec.delay.latency: must be a number with a unit, such as 100ms or 1.5s, and at \
                   most 24h",
                ],
            ),
            (
                json!({"delay": {}}),
                &[
                    "spec.delay.latency: is required, and must be a number with a unit, such as 100ms \
                   or 1.5s, and at most 24h",
                ],
            ),
            (
                json!({"ports": [{}], "checks": [{"http": {"url": "http://a.b"}}]}),
                &[
                    "spec.checks[0].http.criteria: is required, and must have statusCode",
                    "spec.ports[0].port: is required. A port, or the first port of a range. A \
                     Service's port also matches the target port behind it.",
                ],
            ),
            (
                json!({"direction": "out"}),
                &["spec.direction: must be one of to, from, both"],
            ),
            (
                json!({"mode": "fixed"}),
                &["spec.value: mode fixed needs a value of at least 1, such as \"2\""],
            ),
        ] {
            let found = validate("NetworkChaos", &merged(&loss, &change)).unwrap_err();
            assert_eq!(
                found.iter().map(ToString::to_string).collect::<Vec<_>>(),
                expected
            );
        }
    }
}
