//! An admission policy for one test's namespace.

use serde_json::{Value, json};

use super::namespace::Namespace;
use super::sandbox::run;

/// Dropping this removes the policy.
pub struct Policy(String);

impl Policy {
    /// Denies each update of `resource` in the namespace for which `allowed` is false. It takes
    /// effect within a few seconds.
    pub fn new(namespace: &Namespace, resource: &str, allowed: &str, message: &str) -> Self {
        let name = &namespace.name;
        let object = |kind: &str, spec: Value| {
            json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": kind,
                "metadata": {"name": name},
                "spec": spec,
            })
        };
        let rule = json!({
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "operations": ["UPDATE"],
            "resources": [resource],
        });
        let policy = json!({
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
                "resourceRules": [rule],
            },
            "validations": [{"expression": allowed, "message": message}],
        });
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        let items = [
            object("ValidatingAdmissionPolicy", policy),
            object("ValidatingAdmissionPolicyBinding", binding),
        ];
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        run("kubectl", &["create", "-f-"], &list).unwrap();
        Self(list)
    }
}

impl Drop for Policy {
    fn drop(&mut self) {
        _ = run("kubectl", &["delete", "-f-"], &self.0);
    }
}
