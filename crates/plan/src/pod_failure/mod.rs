//! The patches of pod-failure, which swaps a pod's images for one that cannot be pulled.
//! `faultline_client::pod_failure` sends them, and `failed_containers` follows their effect.
//!
//! One annotation keeps the true images and the experiments that want the pod failed. It is written
//! in the same patch as the swap, so experiments may overlap and end in any order.
//! Each experiment also records the images in its status, since anyone may remove an annotation.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) const ANNOTATION: &str = "faultline/pod-failure";
const FENCE: &str = "faultline/fence";
/// The image that replaces the true ones. Pulling it fails without any registry, and that leaves
/// even a pod with no probes unready.
pub(crate) const PLACEHOLDER: &str = "localhost/faultline/pod-failure:unpullable";

/// Images by container name.
pub type Images = BTreeMap<String, String>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Undo {
    /// The UIDs of the experiments that want the pod failed.
    pub holders: BTreeSet<String>,
    images: Images,
}

impl Undo {
    pub fn of(pod: &Pod) -> Option<Self> {
        serde_json::from_str(pod.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()
    }
}

/// What the cache keeps of a pod that carries the annotation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The UIDs of the experiments that want the pod failed.
    pub holders: Vec<String>,
    pub images_swapped: bool,
    pub running: Vec<RunningContainer>,
}

/// A container that the kubelet reports as running. Init containers are included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunningContainer {
    pub name: String,
    pub id: String,
    pub is_sidecar: bool,
}

/// The UIDs of the pods that each experiment will restore by itself, by the experiment's UID.
pub type TrackedPods = HashMap<String, HashSet<String>>;

impl Failure {
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let undo = Undo::of(pod)?;
        Some(Self {
            holders: undo.holders.into_iter().collect(),
            images_swapped: is_swapped(pod),
            running: running_containers(pod),
        })
    }

    /// Whether the images are swapped on behalf of this experiment.
    pub fn is_applied_for(&self, experiment_uid: &str) -> bool {
        self.images_swapped && self.holders.iter().any(|holder| holder == experiment_uid)
    }

    /// Returns the holders that will never restore this pod, because their experiment is gone or
    /// has no record of the pod.
    pub fn orphaned_holders(&self, pod_uid: &str, tracked: &TrackedPods) -> Vec<String> {
        let is_tracked = |holder: &str| {
            tracked
                .get(holder)
                .is_some_and(|pods| pods.contains(pod_uid))
        };
        self.holders
            .iter()
            .filter(|holder| !is_tracked(holder))
            .cloned()
            .collect()
    }
}

fn running_containers(pod: &Pod) -> Vec<RunningContainer> {
    let sidecars: HashSet<&String> = containers(pod)
        .filter(|(list, container)| {
            *list == "initContainers" && container.restart_policy.as_deref() == Some("Always")
        })
        .map(|(_, container)| &container.name)
        .collect();
    let running = |status: &ContainerStatus| {
        status.state.as_ref()?.running.as_ref()?;
        Some(RunningContainer {
            name: status.name.clone(),
            id: status.container_id.clone()?,
            is_sidecar: sidecars.contains(&status.name),
        })
    };
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
    lists.flatten().flatten().filter_map(running).collect()
}

/// Returns why the pod must not be failed, or `None` if it may be.
pub(crate) fn refusal(pod: &Pod) -> Option<String> {
    let is_initialized = pod
        .status
        .as_ref()
        .is_some_and(|status| status.phase.as_deref() == Some("Running"));
    // A container's own policy overrides the pod's. That of a finished init container is spent.
    let of_containers = containers(pod)
        .filter(|(list, _)| *list == "containers" || !is_initialized)
        .filter_map(|(_, container)| {
            Some((Some(&container.name), container.restart_policy.as_deref()?))
        });
    let of_pod = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.restart_policy.as_deref());
    // Even under OnFailure, a container that exits cleanly on SIGTERM is not started again.
    let (container, policy) = std::iter::once((None, of_pod.unwrap_or_default()))
        .chain(of_containers)
        .find(|(_, policy)| *policy != "Always")?;
    let owner = container.map_or_else(|| "the pod".into(), |name| format!("the container {name}"));
    Some(format!(
        "{owner} has restartPolicy {policy}, so pod-failure could end it for good; use pod-kill"
    ))
}

/// Returns the true image of each container, as far as the pod and `recorded` tell.
///
/// An image that was set while the pod was failed is the one that its owner now wants.
pub(crate) fn true_images(pod: &Pod, recorded: &Images) -> Images {
    let annotated = Undo::of(pod).unwrap_or_default().images;
    let true_image = |(_, container): (_, &Container)| {
        let name = &container.name;
        let mut known = container
            .image
            .iter()
            .chain(annotated.get(name))
            .chain(recorded.get(name));
        Some((
            name.clone(),
            known.find(|image| *image != PLACEHOLDER)?.clone(),
        ))
    };
    containers(pod).filter_map(true_image).collect()
}

/// Returns the true images, or an error if one of them is lost.
fn all_true_images(pod: &Pod, recorded: &Images) -> Result<Images, String> {
    let images = true_images(pod, recorded);
    match containers(pod).find(|(_, container)| !images.contains_key(&container.name)) {
        None => Ok(images),
        Some((_, container)) => Err(format!(
            "the true image of the container {} is not known: set it, or delete the pod",
            container.name
        )),
    }
}

/// Returns why a swap must not be sent, given the pod that its dry run returned.
///
/// A placeholder that a webhook has rewritten would be mistaken for a true image, and would never
/// be restored.
pub fn dry_run_refusal(patched: &Pod) -> Option<String> {
    (!is_swapped(patched))
        .then(|| format!("an admission webhook rewrites the image {PLACEHOLDER}: exempt it there"))
}

/// Returns every container of the pod, with the name of its list in the spec.
fn containers(pod: &Pod) -> impl Iterator<Item = (&'static str, &Container)> {
    pod.spec.iter().flat_map(|spec| {
        let init = spec
            .init_containers
            .iter()
            .flatten()
            .map(|container| ("initContainers", container));
        spec.containers
            .iter()
            .map(|container| ("containers", container))
            .chain(init)
    })
}

fn has_placeholder(container: &Container) -> bool {
    container.image.as_deref() == Some(PLACEHOLDER)
}

pub fn is_swapped(pod: &Pod) -> bool {
    containers(pod).all(|(_, container)| has_placeholder(container))
}

/// Returns the patch that adds `holder` and fails the pod, or `None` if both are already done.
pub fn fail(pod: &Pod, holder: &str, recorded: &Images) -> Result<Option<Value>, String> {
    let mut undo = Undo::of(pod).unwrap_or_default();
    if !undo.holders.insert(holder.to_owned()) && is_swapped(pod) {
        return Ok(None);
    }
    undo.images = all_true_images(pod, recorded)?;
    Ok(Some(patch(pod, Some(&undo), |_| Some(PLACEHOLDER))))
}

/// Returns the patch that removes `holders`, and restores the pod if no other holder is left.
pub fn restore(pod: &Pod, holders: &[String], recorded: &Images) -> Result<Option<Value>, String> {
    let mut undo = Undo::of(pod).unwrap_or_default();
    let before = undo.holders.len();
    for holder in holders {
        undo.holders.remove(holder);
    }
    let was_held = undo.holders.len() < before;
    if !undo.holders.is_empty() {
        return Ok(was_held.then(|| patch(pod, Some(&undo), |_| None)));
    }
    // With no holder on the pod, its annotation may have been removed while it was failed.
    let is_recorded = |(_, container): (_, &Container)| {
        has_placeholder(container) && recorded.contains_key(&container.name)
    };
    if !was_held && !containers(pod).any(is_recorded) {
        return Ok(None);
    }
    let images = all_true_images(pod, recorded)?;
    Ok(Some(patch(pod, None, |container| {
        has_placeholder(container).then(|| &*images[&container.name])
    })))
}

/// Returns a patch that only changes the pod's resource version, so that any earlier patch that is
/// still in flight conflicts.
pub fn fence(pod: &Pod) -> Value {
    json!({
        "metadata": {
            "uid": pod.metadata.uid,
            "resourceVersion": pod.metadata.resource_version,
            "annotations": {FENCE: pod.metadata.resource_version},
        },
    })
}

pub fn remove_fence(pod: &Pod) -> Option<Value> {
    pod.metadata.annotations.as_ref()?.get(FENCE)?;
    Some(json!({"metadata": {"uid": pod.metadata.uid, "annotations": {FENCE: null}}}))
}

/// Builds a strategic merge patch that applies only to this version of this pod.
fn patch<'a>(
    pod: &Pod,
    undo: Option<&Undo>,
    image_for: impl Fn(&Container) -> Option<&'a str>,
) -> Value {
    let mut lists: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for (list, container) in containers(pod) {
        if let Some(image) = image_for(container) {
            lists
                .entry(list)
                .or_default()
                .push(json!({"name": container.name, "image": image}));
        }
    }
    let annotations = json!({ANNOTATION: undo.map(|undo| json!(undo).to_string())});
    let meta = &pod.metadata;
    json!({
        "metadata": {
            "uid": meta.uid,
            "resourceVersion": meta.resource_version,
            "annotations": annotations,
        },
        "spec": lists,
    })
}

#[cfg(test)]
mod tests;
