//! Kills, fails and restores pods through the API server. Every action is safe to repeat.

use faultline_plan::faults::PodAction;
use faultline_plan::pod_failure;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::request::{Error, request};

/// The kubelet updates a pod several times as its containers stop.
const ATTEMPTS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRequest {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub action: PodAction,
}

impl PodRequest {
    pub fn new((namespace, name): (&str, &str), uid: &str, action: PodAction) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
            action,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// No pod has the UID any more.
    Gone,
    Failed {
        error: String,
        may_have_acted: bool,
    },
}

pub async fn perform(client: &Client, experiment_uid: &str, order: &PodRequest) -> Outcome {
    let api = Api::<Pod>::namespaced(client.clone(), &order.namespace);
    let result = match order.action {
        PodAction::Delete {
            grace_seconds,
            evict: false,
        } => delete(&api, order, grace_seconds).await,
        PodAction::Delete {
            grace_seconds,
            evict: true,
        } => evict(&api, order, grace_seconds).await,
        PodAction::Fail => edit(&api, order, |pod| pod_failure::fail(pod, experiment_uid)).await,
        PodAction::Restore => restore(&api, order, experiment_uid).await,
    };
    match result {
        Ok(outcome) => outcome,
        Err(error) if error.refusal() == Some(404) => Outcome::Gone,
        Err(error) => Outcome::Failed {
            may_have_acted: error.refusal().is_none(),
            error: error.to_string(),
        },
    }
}

async fn delete(api: &Api<Pod>, order: &PodRequest, grace_seconds: u32) -> Result<Outcome, Error> {
    let this_pod = Preconditions {
        uid: Some(order.uid.clone()),
        resource_version: None,
    };
    let options = DeleteParams::default()
        .grace_period(grace_seconds)
        .preconditions(this_pod);
    match request(api.delete(&order.name, &options)).await {
        Err(error) if error.is_stale() => Ok(Outcome::Gone),
        result => result.map(|_| Outcome::Done),
    }
}

async fn evict(api: &Api<Pod>, order: &PodRequest, grace_seconds: u32) -> Result<Outcome, Error> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": order.name},
        "deleteOptions": {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": order.uid}},
    });
    let evicted = request(api.create_subresource::<_, Value>(
        "eviction",
        &order.name,
        &PostParams::default(),
        &eviction,
    ))
    .await;
    let Err(error) = evicted else {
        return Ok(Outcome::Done);
    };
    // A budget is consulted before the UID is, and a conflict may be over either.
    if error.refusal().is_some()
        && request(api.get(&order.name)).await?.metadata.uid.as_ref() != Some(&order.uid)
    {
        return Ok(Outcome::Gone);
    }
    let Error::Refused(status) = &error else {
        return Err(error);
    };
    match status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .find(|cause| cause.reason == "DisruptionBudget")
    {
        Some(cause) => Ok(Outcome::Failed {
            error: format!("not evicted: {}", cause.message),
            may_have_acted: false,
        }),
        None => Err(error),
    }
}

/// A swap that timed out, or that a deposed leader sent, may not have landed yet.
async fn restore(api: &Api<Pod>, order: &PodRequest, holder: &str) -> Result<Outcome, Error> {
    edit(api, order, |pod| {
        pod_failure::restore(pod, holder).or_else(|| Some(pod_failure::fence(pod)))
    })
    .await?;
    edit(api, order, pod_failure::remove_fence).await
}

async fn edit(
    api: &Api<Pod>,
    order: &PodRequest,
    patch_for: impl Fn(&Pod) -> Option<Value>,
) -> Result<Outcome, Error> {
    let mut attempt = 1;
    loop {
        let pod = request(api.get(&order.name)).await?;
        if pod.metadata.uid.as_ref() != Some(&order.uid) {
            return Ok(Outcome::Gone);
        }
        let Some(patch) = patch_for(&pod) else {
            return Ok(Outcome::Done);
        };
        match apply(api, order, &Patch::Strategic(patch)).await {
            Err(error) if error.is_stale() && attempt < ATTEMPTS => attempt += 1,
            result => return result,
        }
    }
}

async fn apply(api: &Api<Pod>, order: &PodRequest, patch: &Patch<Value>) -> Result<Outcome, Error> {
    // A placeholder that a webhook had rewritten would pass for a true image, and never be restored.
    let rehearsal = PatchParams::default().dry_run();
    if order.action == PodAction::Fail
        && !pod_failure::is_swapped(&request(api.patch(&order.name, &rehearsal, patch)).await?)
    {
        let error = format!(
            "an admission webhook rewrites the image {}: exempt it there",
            pod_failure::PLACEHOLDER
        );
        return Ok(Outcome::Failed {
            error,
            may_have_acted: false,
        });
    }
    request(api.patch(&order.name, &PatchParams::default(), patch))
        .await
        .map(|_| Outcome::Done)
}
