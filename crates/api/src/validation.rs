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
    warnings(kind, &spec).map_err(|invalid| vec![invalid])
}

fn warnings(kind: &str, spec: &Value) -> Result<Vec<String>, Invalid> {
    if kind == workflow::KIND {
        return Graph::parse(spec).map(|graph| graph.warnings);
    }
    let warnings = step_spec::warnings(kind, spec)?;
    if kind == schedule::KIND {
        schedule_template(&parse(spec)?)?;
    }
    Ok(warnings)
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
                    "spec.mode: is required: add it",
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
