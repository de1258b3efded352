//! An object may use only a Secret that its author may read.

use serde_json::{Value, json};

use super::assert_denied;
use super::team::{apply, grant_experimenter, grant_keys};
use crate::harness::{Namespace, merged, named};

#[test]
fn a_check_needs_the_right_to_read_its_secret_wherever_it_is_nested() {
    let team = Namespace::new();
    grant_experimenter(&team, &team);
    let http = |name| {
        let secret = json!({"name": name, "headers": {"Authorization": "token"}});
        json!({"http": {"url": "http://absent.invalid", "secret": secret, "criteria": {"statusCode": "200"}}})
    };
    let secret = json!({"name": "keys", "caKey": "ca"});
    let query = json!({"url": "https://absent.invalid", "query": "up", "operator": ">", "threshold": 0, "secret": secret});
    let prometheus = json!({"type": "Prometheus", "prometheus": query});
    let kill = |checks: Value| {
        merged(
            named(&["a"]),
            json!({"action": "pod-kill", "checks": checks}),
        )
    };
    let step = json!({"name": "kill", "template": "kill", "cleanedUpWhen": http("keys")});
    let workflow = json!({"entry": "main", "templates": [
        {"name": "main", "templateType": "DAG", "steps": [step]},
        {"name": "kill", "templateType": "PodChaos", "podChaos": kill(json!([]))},
    ]});
    let objects = [
        ("StatusCheck", prometheus.clone()),
        ("PodChaos", kill(json!([http("keys"), prometheus]))),
        (
            "Schedule",
            json!({"schedule": "@yearly", "type": "Workflow", "workflow": workflow}),
        ),
        ("Workflow", workflow),
    ];
    for (kind, spec) in &objects {
        assert_denied(
            apply(&team, kind, "x", spec),
            "ada may not read the Secret keys",
        );
    }
    grant_keys(&team);
    for (kind, spec) in &objects {
        apply(&team, kind, "x", spec).unwrap();
    }
    let two = kill(json!([http("keys"), http("other")]));
    assert_denied(
        apply(&team, "PodChaos", "y", &two),
        "may not read the Secret keys, other",
    );
}
