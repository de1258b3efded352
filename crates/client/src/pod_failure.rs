//! All of pod-failure's calls to the API server. `faultline_plan::pod_failure` makes the patches.

use faultline_plan::pod_failure;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::Value;

use crate::pod_request::{Outcome, PodRequest};
use crate::request::{Error, request};

/// A patch can conflict several times, since the kubelet updates a pod as its containers stop.
const ATTEMPTS: usize = 5;

/// Swaps the pod's images on behalf of `holder`, once a dry run shows that the swap would hold.
pub async fn fail(api: &Api<Pod>, target: &PodRequest, holder: &str) -> Result<Outcome, Error> {
    edit(api, target, DryRun::First, |pod| {
        pod_failure::fail(pod, holder)
    })
    .await
}

/// Removes `holder` from the pod, and puts its images back if no other holder is left.
pub async fn restore(api: &Api<Pod>, target: &PodRequest, holder: &str) -> Result<Outcome, Error> {
    // A swap that timed out, or that an earlier leader sent, may still be on its way.
    // With nothing to restore, the fence changes the pod's version so that such a swap conflicts.
    let restore_or_fence =
        |pod: &Pod| pod_failure::restore(pod, holder).or_else(|| Some(pod_failure::fence(pod)));
    edit(api, target, DryRun::Skip, restore_or_fence).await?;
    edit(api, target, DryRun::Skip, pod_failure::remove_fence).await
}

#[derive(Clone, Copy, PartialEq)]
enum DryRun {
    First,
    Skip,
}

/// Reads the pod and patches that version of it, starting again after a conflict.
async fn edit(
    api: &Api<Pod>,
    target: &PodRequest,
    dry_run: DryRun,
    patch_for: impl Fn(&Pod) -> Option<Value>,
) -> Result<Outcome, Error> {
    let mut attempt = 1;
    loop {
        let pod = request(api.get(&target.name)).await?;
        if pod.metadata.uid.as_ref() != Some(&target.uid) {
            return Ok(Outcome::Gone);
        }
        let Some(patch) = patch_for(&pod) else {
            return Ok(Outcome::Done);
        };
        match apply(api, &target.name, dry_run, &Patch::Strategic(patch)).await {
            Err(error) if error.is_stale() && attempt < ATTEMPTS => attempt += 1,
            result => return result,
        }
    }
}

async fn apply(
    api: &Api<Pod>,
    name: &str,
    dry_run: DryRun,
    patch: &Patch<Value>,
) -> Result<Outcome, Error> {
    if dry_run == DryRun::First {
        let patched = request(api.patch(name, &PatchParams::default().dry_run(), patch)).await?;
        if let Some(error) = pod_failure::dry_run_refusal(&patched) {
            return Ok(Outcome::Failed {
                error,
                may_have_acted: false,
            });
        }
    }
    request(api.patch(name, &PatchParams::default(), patch)).await?;
    Ok(Outcome::Done)
}
