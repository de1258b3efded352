//! Decodes one object of a list or a watch, so that a failure concerns that object alone.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::trim;

/// The decoder's message may quote a value, which can be of any length.
const MAX_CAUSE_CHARS: usize = 200;

/// An object that cannot be decoded, even after trimming.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{namespace}/{name} cannot be read: {cause}")]
pub struct Unreadable {
    pub namespace: String,
    pub name: String,
    pub cause: String,
}

/// The fields that identify a version of an object. The API server has validated them all.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
}

impl Identity {
    pub fn of(json: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_slice::<Object>(json)
            .map_or_else(|_| Self::default(), |object| object.metadata)
    }
}

pub(crate) fn decode<K: DeserializeOwned>(path: &str, json: &[u8]) -> Result<K, Unreadable> {
    let decoded = trim::object(path, json).and_then(|trimmed| serde_json::from_slice(&trimmed));
    decoded.map_err(|error| {
        let identity = Identity::of(json);
        Unreadable {
            namespace: identity.namespace,
            name: identity.name,
            cause: error.to_string().chars().take(MAX_CAUSE_CHARS).collect(),
        }
    })
}

#[cfg(test)]
mod tests {
    use faultline_api::object;
    use faultline_api::testing::{merged, released_objects};
    use faultline_plan::cluster::pod::Pod;
    use k8s_openapi::api::core::v1;
    use kube::api::DynamicObject;
    use serde_json::{Value, json};

    use super::*;

    const PODS: &str = "/api/v1/pods";
    const WORKFLOWS: &str = "/apis/chaos-mesh.org/v1alpha1/workflows";
    const FAR: &str = "9999-12-31T23:59:59Z";

    fn decoded<K: DeserializeOwned>(path: &str, object: &Value) -> Result<K, Unreadable> {
        decode(path, &trim::rename_reserved_key(object.to_string().into()))
    }

    fn odd_metadata() -> Value {
        let deep = (0..130).fold(json!({}), |inner, _| json!({"f:a": inner}));
        let entry = json!({"time": FAR, "fieldsV1": deep});
        json!({"namespace": "shop", "name": "odd", "managedFields": [entry]})
    }

    #[test]
    fn nothing_in_a_field_that_is_not_used_fails_an_object() {
        let status = json!({"startTime": FAR, "conditions": [{"lastTransitionTime": FAR}]});
        let object = json!({"metadata": odd_metadata(), "status": status});
        decoded::<v1::Pod>(PODS, &object).unwrap();
        decoded::<v1::Service>("/api/v1/services", &object).unwrap();
        decoded::<DynamicObject>(WORKFLOWS, &object).unwrap();
    }

    #[test]
    fn what_still_cannot_be_read_is_named_and_not_quoted() {
        let container = json!({"env": [{"name": "PASSWORD", "value": "secret"}]});
        let spec = json!({"containers": [container], "nodeName": 7});
        let error = decoded::<v1::Pod>(PODS, &json!({"metadata": odd_metadata(), "spec": spec}));
        let error = error.unwrap_err().to_string();
        assert!(error.starts_with("shop/odd cannot be read: "), "{error}");
        assert!(!error.contains("secret"), "{error}");
    }

    #[test]
    fn a_spec_over_the_size_limit_is_replaced_by_the_reason() {
        let spec = json!({"templates": vec![json!({"a": 1}); 30_000]});
        let workflow = decoded(WORKFLOWS, &json!({"metadata": {}, "spec": spec})).unwrap();
        let refusal = object::spec(&workflow).unwrap_err();
        assert!(refusal.problem.contains("the limit is 16 MiB"), "{refusal}");
    }

    #[test]
    fn a_spec_with_the_key_that_the_decoder_reserves_is_refused() {
        let spec = json!({"templates": {"$serde_json::private::RawValue": "[]"}});
        let workflow = decoded(WORKFLOWS, &json!({"metadata": {}, "spec": spec})).unwrap();
        let refusal = object::spec(&workflow).err().map(|refusal| refusal.problem);
        assert!(refusal.unwrap().contains("is reserved"));
    }

    #[test]
    fn trimming_a_pod_loses_nothing_that_the_cache_keeps() {
        let mut objects = released_objects().unwrap().into_iter();
        let stored = objects.find(|object| object["kind"] == "Pod").unwrap();
        let sidecar = json!({
            "name": "proxy",
            "image": "proxy:1",
            "restartPolicy": "Always",
            "ports": [{"name": "admin", "containerPort": 1}],
            "livenessProbe": {"httpGet": {"port": "admin"}},
            "readinessProbe": {"tcpSocket": {"port": 2}},
            "startupProbe": {"grpc": {"port": 3}},
            "resources": {"limits": {"ephemeral-storage": "10Mi"}},
        });
        let running = json!({"name": "proxy", "containerID": "a://b", "state": {"running": {}}});
        let more = json!({
            "spec": {"hostNetwork": true, "initContainers": [sidecar]},
            "status": {"nominatedNodeName": "n", "initContainerStatuses": [running]},
        });
        let whole = merged(&stored, &more);
        assert_eq!(
            Pod::from(decoded::<v1::Pod>(PODS, &whole).unwrap()),
            Pod::from(v1::Pod::deserialize(&whole).unwrap())
        );
    }
}
