use serde_json::{Value, json};

use super::*;
use crate::testing::{add_pod, pod};

fn cluster() -> ClusterState {
    let mut cluster = ClusterState::default();
    for (name, change) in [
        (
            "a",
            json!({
                "metadata": {
                    "labels": {"app": "cart", "tier": "web"},
                    "annotations": {"url": "https://a b"},
                },
            }),
        ),
        (
            "b",
            json!({
                "metadata": {"labels": {"app": "cart"}},
                "spec": {"nodeName": "n2", "serviceAccountName": "db"},
            }),
        ),
        (
            "c",
            json!({"spec": {"nodeName": "n3"}, "status": {"phase": "Pending"}}),
        ),
        (
            "done",
            json!({"metadata": {"labels": {"app": "job"}}, "status": {"phase": "Succeeded"}}),
        ),
        (
            "protected",
            json!({"metadata": {"annotations": {"faultline/protected": "true"}}}),
        ),
        (
            "leaving",
            json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
        ),
        (
            "other",
            json!({"metadata": {"namespace": "bank", "labels": {"app": "cart"}}}),
        ),
        (
            "ours",
            json!({"metadata": {"namespace": "faultline", "labels":
            {"app.kubernetes.io/name": "faultline", "app.kubernetes.io/component": "daemon"}}}),
        ),
    ] {
        add_pod(&mut cluster, pod(name, &change));
    }
    for namespace in ["archive", "bank", "faultline", "shop", "void"] {
        cluster.opted_in.put("", namespace, false);
    }
    cluster.nodes.put(
        "",
        "n2",
        Some([("zone".to_owned(), "east".to_owned())].into()).into(),
    );
    cluster
}

fn search(selector: &Value) -> String {
    let selector = &faultline_api::parse(selector).unwrap();
    let search = Search {
        selector,
        namespace: "shop",
        containers: &[],
        started_only: false,
        own_namespace: "faultline",
        opted_in_only: false,
    };
    match search.run(&cluster()) {
        Ok(pods) => pods
            .iter()
            .inspect(|pod| assert!(may_match(selector, pod)))
            .map(|pod| &*pod.name)
            .collect::<Vec<_>>()
            .join(" "),
        Err(why) => why,
    }
}

#[test]
fn every_field_narrows_the_search() {
    let expression = |operator, values: &[&str]| {
        json!({
            "expressionSelectors": [{"key": "app", "operator": operator, "values": values}],
        })
    };
    for (selector, expected) in [
        (json!({}), "a b c"),
        (
            json!({"namespaces": ["shop", "bank", "shop"], "labelSelectors": {"app": "cart"}}),
            "other a b",
        ),
        (
            json!({"labelSelectors": {"app": "cart", "tier": "web"}}),
            "a",
        ),
        (expression("In", &["cart", "x"]), "a b"),
        (expression("NotIn", &["cart"]), "c"),
        (expression("Exists", &[]), "a b"),
        (expression("DoesNotExist", &[]), "c"),
        (json!({"annotationSelectors": {"url": "https://a b"}}), "a"),
        (
            json!({
                "fieldSelectors": {
                    "spec.serviceAccountName": "db",
                    "spec.nodeName": "n2",
                    "metadata.name": "b",
                },
            }),
            "b",
        ),
        (
            json!({"fieldSelectors": {"status.podIP": pod("c", &json!({})).ips[0].to_string()}}),
            "c",
        ),
        (json!({"podPhaseSelectors": ["Pending", "Unknown"]}), "c"),
        (json!({"podPhaseSelectors": ["!Pending"]}), "a b"),
        (
            json!({"nodes": ["n3"], "nodeSelectors": {"zone": "east"}}),
            "b c",
        ),
        (
            json!({
                "pods": {"bank": ["other", "other", "x"]},
                "labelSelectors": {"no": "pe"},
                "nodes": ["n3"],
            }),
            "other",
        ),
    ] {
        assert_eq!(search(&selector), expected, "{selector}");
    }
}

#[test]
fn an_empty_result_says_why() {
    for (selector, expected) in [
        (json!({"namespaces": ["void"]}), "there is no pod in void"),
        (
            json!({"namespaces": ["shpo"]}),
            "there is no namespace shpo; did you mean shop?",
        ),
        (
            json!({"namespaces": ["*"]}),
            faultline_api::selector::NO_WILDCARD,
        ),
        (
            json!({"labelSelectors": {"app": "carrt"}}),
            "no pod in shop matches labelSelectors (app=carrt); did you mean app=cart?",
        ),
        (
            json!({"labelSelectors": {"name": "cart"}}),
            "no pod in shop matches labelSelectors (name=cart); did you mean app=cart?",
        ),
        (
            json!({"podPhaseSelectors": ["Unknown"]}),
            "no pod in shop matches podPhaseSelectors (Unknown); they are Pending, Running, Succeeded",
        ),
        (
            json!({"pods": {"archive": ["x"]}}),
            "there is no pod named archive/x",
        ),
        (
            json!({"labelSelectors": {"app": "x"}}),
            "no pod in shop matches labelSelectors (app=x); their values of app are cart, job",
        ),
        (
            json!({"labelSelectors": {"app": "job"}}),
            "no pod in shop that matches the rest of the selector is neither completed nor \
             terminating",
        ),
        (
            json!({"namespaces": ["faultline"]}),
            "no pod in faultline is other than Faultline's own",
        ),
    ] {
        assert_eq!(search(&selector), expected, "{selector}");
    }
}
