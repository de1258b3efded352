//! Kills, fails and restores pods through the API server. Every action is safe to repeat.

use faultline_plan::faults::PodAction;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::pod_failure;
use crate::request::{Error, request};

pub use crate::pod_request::{Outcome, PodRequest};

pub async fn perform(client: &Client, experiment_uid: &str, target: &PodRequest) -> Outcome {
    let api = Api::<Pod>::namespaced(client.clone(), &target.namespace);
    let result = match target.action {
        PodAction::Delete {
            grace_seconds,
            evict: false,
        } => delete(&api, target, grace_seconds).await,
        PodAction::Delete {
            grace_seconds,
            evict: true,
        } => evict(&api, target, grace_seconds).await,
        PodAction::Fail => pod_failure::fail(&api, target, experiment_uid).await,
        PodAction::Restore => pod_failure::restore(&api, target, &[experiment_uid.into()]).await,
    };
    // An admission webhook that is down gives a 500 too. If the pod stands after that answer,
    // whatever removes it later is not this request.
    if let Err(Error::Refused(status)) = &result
        && status.code == 500
        && matches!(target.action, PodAction::Delete { .. })
        && let Ok(pod) = request(api.get(&target.name)).await
        && pod.metadata.uid.as_ref() == Some(&target.uid)
        && pod.metadata.deletion_timestamp.is_none()
    {
        return Outcome::untouched(Error::Refused(status.clone()).to_string());
    }
    outcome(result)
}

/// Ends the pod-failures of all these experiments on one pod, in one patch.
pub async fn restore(client: &Client, experiment_uids: &[String], target: &PodRequest) -> Outcome {
    let api = Api::<Pod>::namespaced(client.clone(), &target.namespace);
    outcome(pod_failure::restore(&api, target, experiment_uids).await)
}

fn outcome(result: Result<Outcome, Error>) -> Outcome {
    match result {
        Ok(outcome) => outcome,
        Err(error) if error.refusal() == Some(404) => Outcome::Gone,
        Err(error) => Outcome::Failed {
            may_have_acted: error.refusal().is_none(),
            error: error.to_string(),
        },
    }
}

async fn delete(api: &Api<Pod>, target: &PodRequest, grace_seconds: u32) -> Result<Outcome, Error> {
    let this_pod = Preconditions {
        uid: Some(target.uid.clone()),
        resource_version: None,
    };
    let options = DeleteParams::default()
        .grace_period(grace_seconds)
        .preconditions(this_pod);
    match request(api.delete(&target.name, &options)).await {
        Err(error) if error.is_stale() => Ok(Outcome::Gone),
        result => result.map(|_| Outcome::Done),
    }
}

async fn evict(api: &Api<Pod>, target: &PodRequest, grace_seconds: u32) -> Result<Outcome, Error> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": target.name},
        "deleteOptions": {
            "gracePeriodSeconds": grace_seconds,
            "preconditions": {"uid": target.uid},
        },
    });
    let evicted = request(api.create_subresource::<_, Value>(
        "eviction",
        &target.name,
        &PostParams::default(),
        &eviction,
    ))
    .await;
    let Err(error) = evicted else {
        return Ok(Outcome::Done);
    };
    // The API server checks a disruption budget before the UID precondition, and either can cause a
    // conflict. Reading the pod tells whether it has been replaced.
    if error.refusal().is_some()
        && request(api.get(&target.name)).await?.metadata.uid.as_ref() != Some(&target.uid)
    {
        return Ok(Outcome::Gone);
    }
    let Error::Refused(status) = &error else {
        return Err(error);
    };
    // This refusal has the code 500, and nothing but its text tells it from a failure.
    if status.message.contains("more than one PodDisruptionBudget") {
        return Ok(Outcome::untouched(error.to_string()));
    }
    match status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .find(|cause| cause.reason == "DisruptionBudget")
    {
        Some(cause) => Ok(Outcome::untouched(format!(
            "not evicted: {}",
            cause.message
        ))),
        None => Err(error),
    }
}
