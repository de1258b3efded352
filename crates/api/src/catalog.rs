//! Every kind that Faultline defines, and its CustomResourceDefinition.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::Value;

use crate::crd::root;
use crate::kinds::KINDS;
use crate::{schedule, status_check, workflow};

/// Returns the name of every kind that users create.
pub fn names() -> impl Iterator<Item = &'static str> {
    KINDS
        .iter()
        .map(|kind| kind.name)
        .chain([schedule::KIND, workflow::KIND, status_check::KIND])
}

/// Returns the CustomResourceDefinition of every kind, including those that are not experiments.
pub fn crds() -> impl Iterator<Item = Value> {
    KINDS
        .iter()
        .map(|kind| kind.crd)
        .chain([
            status_check::crd,
            workflow::crd,
            workflow::node_crd,
            schedule::crd,
        ])
        .map(|crd| crd())
}

static SPEC_SCHEMAS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let entry = |crd: Value| {
        (
            crd["spec"]["names"]["kind"]
                .as_str()
                .unwrap_or_default()
                .into(),
            root(&crd)["properties"]["spec"].clone(),
        )
    };
    crds().map(entry).collect()
});

/// Returns the schema of a kind's spec, or null for an unknown kind.
pub fn spec_schema(kind: &str) -> &'static Value {
    SPEC_SCHEMAS.get(kind).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule;
    use crate::schema::properties;

    fn assert_bounded(path: &str, schema: &Value) {
        let is_bounded = match schema["type"].as_str() {
            Some("string") | None => schema.get("maxLength").or(schema.get("enum")).is_some(),
            Some("array") => schema.get("maxItems").is_some(),
            Some("object") => schema
                .get("properties")
                .or(schema.get("maxProperties"))
                .is_some(),
            _ => true,
        };
        assert!(is_bounded, "{path} has no size limit");
        let inner = ["items", "additionalProperties"]
            .into_iter()
            .filter_map(|key| Some((key, schema.get(key)?)));
        for (field, schema) in properties(schema)
            .map(|(field, schema)| (field.as_str(), schema))
            .chain(inner)
        {
            assert_bounded(&format!("{path}.{field}"), schema);
        }
    }

    #[test]
    fn every_field_has_a_size_limit() {
        // A Schedule holds the spec of every kind.
        assert_bounded("spec", &root(&schedule::crd())["properties"]["spec"]);
    }

    fn undescribed(path: &str, schema: &Value) -> Vec<String> {
        let of_field = |(field, inner): (&String, &Value)| {
            let path = format!("{path}.{field}");
            let own = inner["description"]
                .as_str()
                .is_none_or(str::is_empty)
                .then(|| path.clone());
            own.into_iter()
                .chain(undescribed(&path, inner.get("items").unwrap_or(inner)))
        };
        properties(schema).flat_map(of_field).collect()
    }

    #[test]
    fn no_description_has_a_line_break() {
        fn check(value: &Value) {
            if let Some(description) = value["description"].as_str() {
                let is_one_line = !description.contains('\n') && !description.contains("  ");
                assert!(is_one_line, "{description:?}");
            }
            value
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.values())
                .for_each(check);
        }
        crds().for_each(|crd| check(root(&crd)));
    }

    #[test]
    fn kubectl_explain_describes_every_field() {
        for crd in crds() {
            assert_eq!(
                undescribed("", root(&crd)),
                [""; 0],
                "in {}",
                crd["metadata"]["name"]
            );
        }
    }
}
