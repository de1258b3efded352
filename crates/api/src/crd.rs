//! Builds a CustomResourceDefinition around the schemas of a spec and a status.

use serde_json::{Value, json};

use crate::schema::RULES;
use crate::{GROUP, VERSION};

/// Returns the schema of a whole object from its CustomResourceDefinition.
pub fn root(crd: &Value) -> &Value {
    &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

/// Builds a printer column. One with a priority above 0 is shown only by `-o wide`.
pub(crate) fn column(name: &str, kind: &str, path: &str, priority: u8) -> Value {
    let mut column = json!({"name": name, "type": kind, "jsonPath": path});
    if priority > 0 {
        column["priority"] = priority.into();
    }
    column
}

pub(crate) fn crd(
    kind: &str,
    spec: &Value,
    status: &Value,
    rules: &[Value],
    columns: &[Value],
) -> Value {
    let plural = crate::resource(kind).plural;
    let mut root = json!({
        "type": "object",
        "description": spec["description"],
        "required": ["spec"],
        "properties": {"spec": spec, "status": status},
    });
    if !rules.is_empty() {
        root[RULES] = rules.into();
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{GROUP}"),
            // These annotations keep Helm and Argo CD from deleting the CRD, which would delete
            // every object of its kind.
            "annotations": {
                "helm.sh/resource-policy": "keep",
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            },
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": format!("{kind}List"),
                "plural": plural,
                "singular": kind.to_lowercase(),
                "categories": ["chaos"],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })
}
