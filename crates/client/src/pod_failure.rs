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

/// Swaps the pod's images on behalf of `holder`, once dry runs show that the swap would hold and
/// could be undone.
pub async fn fail(api: &Api<Pod>, target: &PodRequest, holder: &str) -> Result<Outcome, Error> {
    edit(api, target, |pod| async move {
        let patch = match pod_failure::fail(&pod, holder, &target.images) {
            Ok(Some(patch)) => patch,
            Ok(None) => return Ok(Outcome::Done),
            Err(error) => return Ok(Outcome::untouched(error)),
        };
        // Admission cannot be asked about the restore before the swap. The nearest question is
        // whether it accepts any update of the pod with its true images.
        if !pod_failure::is_swapped(&pod) {
            match send(api, target, DryRun::Yes, &pod_failure::fence(&pod)).await {
                Err(error) if is_denied(&error) => {
                    return Ok(Outcome::untouched(format!(
                        "its restore would be denied: {error}"
                    )));
                }
                result => drop(result?),
            }
        }
        let patched = send(api, target, DryRun::Yes, &patch).await?;
        if let Some(error) = pod_failure::dry_run_refusal(&patched) {
            return Ok(Outcome::untouched(error));
        }
        send(api, target, DryRun::No, &patch)
            .await
            .map(|_| Outcome::Done)
    })
    .await
}

/// Removes `holders` from the pod, and puts its images back if no other holder is left.
pub async fn restore(
    api: &Api<Pod>,
    target: &PodRequest,
    holders: &[String],
) -> Result<Outcome, Error> {
    let restored = edit(api, target, |pod| async move {
        match pod_failure::restore(&pod, holders, &target.images) {
            Ok(Some(patch)) => send(api, target, DryRun::No, &patch)
                .await
                .map(|_| Outcome::Done),
            // A swap that timed out, or that an earlier leader sent, may still be on its way.
            // The fence changes the pod's version so that such a swap conflicts.
            Ok(None) => send_if_admitted(api, target, Some(pod_failure::fence(&pod))).await,
            Err(error) => Ok(Outcome::untouched(error)),
        }
    })
    .await?;
    if restored != Outcome::Done {
        return Ok(restored);
    }
    edit(api, target, |pod| {
        send_if_admitted(api, target, pod_failure::remove_fence(&pod))
    })
    .await
}

/// Whether admission has rejected a request, which it would do again.
fn is_denied(error: &Error) -> bool {
    matches!(error.refusal(), Some(400 | 403 | 422))
}

/// Reads the pod and has `change` patch that version of it, starting again after a conflict.
async fn edit<Changed: Future<Output = Result<Outcome, Error>>>(
    api: &Api<Pod>,
    target: &PodRequest,
    change: impl Fn(Pod) -> Changed,
) -> Result<Outcome, Error> {
    let mut attempt = 1;
    loop {
        let pod = request(api.get(&target.name)).await?;
        if pod.metadata.uid.as_ref() != Some(&target.uid) {
            return Ok(Outcome::Gone);
        }
        match change(pod).await {
            Err(error) if error.is_stale() && attempt < ATTEMPTS => attempt += 1,
            result => return result,
        }
    }
}

#[derive(PartialEq)]
enum DryRun {
    Yes,
    No,
}

async fn send(
    api: &Api<Pod>,
    target: &PodRequest,
    dry_run: DryRun,
    patch: &Value,
) -> Result<Pod, Error> {
    let params = PatchParams {
        dry_run: dry_run == DryRun::Yes,
        ..PatchParams::default()
    };
    request(api.patch(&target.name, &params, &Patch::Strategic(patch))).await
}

/// Sends a patch of the fence. A pod that was refused because admission denies its updates denies
/// this one too, and must not hold up the end of the experiment.
async fn send_if_admitted(
    api: &Api<Pod>,
    target: &PodRequest,
    patch: Option<Value>,
) -> Result<Outcome, Error> {
    if let Some(patch) = patch
        && let Err(error) = send(api, target, DryRun::No, &patch).await
        && !is_denied(&error)
    {
        return Err(error);
    }
    Ok(Outcome::Done)
}
