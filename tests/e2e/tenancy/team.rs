//! Grants rights to a team, and makes requests as one of its members.

use serde_json::{Value, json};

use crate::harness::{Namespace, eventually};

/// Runs kubectl as a member of the group that is named after the namespace.
pub fn as_team(namespace: &Namespace, arguments: &[&str], input: &str) -> Result<String, String> {
    namespace.kubectl(
        &[&["--as=ada", "--as-group", &namespace.name], arguments].concat(),
        input,
    )
}

pub fn apply(
    namespace: &Namespace,
    kind: &str,
    name: &str,
    spec: &Value,
) -> Result<String, String> {
    // Client-side apply would drop a null.
    let verb = if spec.to_string().contains(":null") {
        "create"
    } else {
        "apply"
    };
    as_team(
        namespace,
        &[verb, "-f", "-"],
        &namespace
            .object(kind, name)
            .manifest(json!({"spec": spec}))
            .to_string(),
    )
}

pub fn patch(namespace: &Namespace, object: &str, patch: &Value) -> Result<String, String> {
    as_team(
        namespace,
        &[
            "patch",
            object,
            "--type=merge",
            "--patch",
            &patch.to_string(),
        ],
        "",
    )
}

/// Binds `role` to `team` in `namespace`, and waits until the team may use the verb on the
/// resource.
pub fn grant(team: &Namespace, namespace: &Namespace, role: &str, (verb, resource): (&str, &str)) {
    namespace
        .kubectl(
            &[
                "create",
                "rolebinding",
                &format!("for-{}", resource.replace('/', "-")),
                role,
                "--group",
                &team.name,
            ],
            "",
        )
        .unwrap();
    eventually("the rights", || {
        as_team(
            team,
            &[
                "auth",
                "can-i",
                verb,
                resource,
                "--namespace",
                &namespace.name,
            ],
            "",
        )
    });
}

pub fn grant_experimenter(team: &Namespace, namespace: &Namespace) {
    grant(
        team,
        namespace,
        "--clusterrole=faultline-experimenter",
        ("create", "networkchaos"),
    );
}

pub fn grant_own_role(team: &Namespace, resources: &str, resource_to_check: &str) {
    team.object("Role", "own").create(json!({
        "rules": [{"apiGroups": ["chaos-mesh.org"], "resources": [resources], "verbs": ["*"]}],
    }));
    grant(team, team, "--role=own", ("create", resource_to_check));
}

/// Lets the team's user read its Secret `keys`, and no other.
pub fn grant_keys(team: &Namespace) {
    let role = [
        "create",
        "role",
        "keys",
        "--verb=get",
        "--resource=secrets",
        "--resource-name=keys",
    ];
    team.kubectl(&role, "").unwrap();
    grant(team, team, "--role=keys", ("get", "secrets/keys"));
}
