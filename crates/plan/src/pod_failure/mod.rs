//! Every decision about pod-failure, which swaps a pod's images for one that cannot be pulled.
//! `faultline_client::pod_failure` sends the patches that are made here.
//!
//! One annotation keeps the true images and the experiments that want the pod failed. It is written
//! in the same patch as the swap, so experiments may overlap and end in any order.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use k8s_openapi::api::core::v1::{Container, Pod};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const ANNOTATION: &str = "faultline/pod-failure";
const FENCE: &str = "faultline/fence";
/// The image that replaces the true ones. Pulling it fails without any registry, and that leaves
/// even a pod with no probes unready.
const PLACEHOLDER: &str = "localhost/faultline/pod-failure:unpullable";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Undo {
    /// The UIDs of the experiments that want the pod failed.
    pub holders: BTreeSet<String>,
    /// The true images, by container name.
    images: BTreeMap<String, String>,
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
    /// Whether the kubelet has stopped the containers and reported the pod unready.
    pub is_down: bool,
}

/// The UIDs of the pods that each experiment will restore by itself, by the experiment's UID.
pub type TrackedPods = HashMap<String, HashSet<String>>;

impl Failure {
    /// Reads the pod's metadata and spec. The caller sets `is_down` from its status.
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let undo = Undo::of(pod)?;
        Some(Self {
            holders: undo.holders.into_iter().collect(),
            images_swapped: is_swapped(pod),
            is_down: false,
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

/// Returns why a pod with this `restartPolicy` must not be failed, or `None` if it may be.
pub(crate) fn refusal(restart_policy: &str) -> Option<String> {
    // Even under OnFailure, a container that exits cleanly on SIGTERM completes the pod.
    (restart_policy != "Always").then(|| {
        format!(
            "the pod has restartPolicy {restart_policy}, so pod-failure could end it for good; \
             use pod-kill"
        )
    })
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

fn is_swapped(pod: &Pod) -> bool {
    containers(pod).all(|(_, container)| has_placeholder(container))
}

/// Returns the patch that adds `holder` and fails the pod, or `None` if both are already done.
pub fn fail(pod: &Pod, holder: &str) -> Option<Value> {
    let mut undo = Undo::of(pod).unwrap_or_default();
    if !undo.holders.insert(holder.to_owned()) && is_swapped(pod) {
        return None;
    }
    // An image set while the pod was failed is the one that its owner now wants.
    for (_, container) in containers(pod).filter(|(_, container)| !has_placeholder(container)) {
        undo.images.insert(
            container.name.clone(),
            container.image.clone().unwrap_or_default(),
        );
    }
    Some(patch(pod, Some(&undo), |_| Some(PLACEHOLDER)))
}

/// Returns the patch that removes `holder`, and restores the pod if that was its last holder.
pub fn restore(pod: &Pod, holder: &str) -> Option<Value> {
    let mut undo = Undo::of(pod)?;
    undo.holders.take(holder)?;
    if !undo.holders.is_empty() {
        return Some(patch(pod, Some(&undo), |_| None));
    }
    Some(patch(pod, None, |container| {
        undo.images
            .get(&container.name)
            .filter(|_| has_placeholder(container))
            .map(String::as_str)
    }))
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
mod tests {
    use super::*;

    fn pod() -> Pod {
        let spec = json!({
            "containers": [{"name": "app", "image": "app:1"}],
            "initContainers": [{"name": "init", "image": "init:1"}],
        });
        serde_json::from_value(json!({
            "metadata": {"uid": "u", "resourceVersion": "1", "annotations": {}},
            "spec": spec,
        }))
        .unwrap()
    }

    /// A merge patch does what the strategic one would, if each list that it names is complete.
    fn apply(pod: &mut Pod, patch: Option<Value>) {
        let patched = faultline_api::testing::merged(&json!(pod), &patch.expect("a patch"));
        *pod = serde_json::from_value(patched).unwrap();
    }

    #[test]
    fn overlapping_failures_restore_the_true_images_whichever_ends_last() {
        for [first, last] in [["a", "b"], ["b", "a"]] {
            let mut pod = pod();
            for holder in ["a", "b"] {
                let patch = fail(&pod, holder);
                apply(&mut pod, patch);
                assert_eq!(fail(&pod, holder), None);
            }
            let patch = restore(&pod, first);
            apply(&mut pod, patch);
            assert!(is_swapped(&pod));
            assert_eq!(restore(&pod, first), None);
            let patch = restore(&pod, last);
            apply(&mut pod, patch);
            assert_eq!(pod, self::pod());
        }
    }

    #[test]
    fn an_image_that_someone_set_meanwhile_is_kept() {
        for failed_again in [false, true] {
            let mut pod = pod();
            let patch = fail(&pod, "a");
            apply(&mut pod, patch);
            pod.spec.as_mut().unwrap().containers[0].image = Some("app:2".into());
            if failed_again {
                let patch = fail(&pod, "a");
                apply(&mut pod, patch);
            }
            let patch = restore(&pod, "a");
            apply(&mut pod, patch);
            let images: Vec<_> = containers(&pod)
                .map(|(_, container)| container.image.clone().unwrap())
                .collect();
            assert_eq!(images, ["app:2", "init:1"]);
        }
    }

    #[test]
    fn a_pod_that_a_released_build_failed_is_restored_to_its_true_images() {
        let mut objects = faultline_api::testing::released_objects().unwrap();
        objects.retain(|object| object["metadata"]["annotations"][ANNOTATION].is_string());
        assert!(!objects.is_empty(), "no failed pod is stored");
        for object in objects {
            // The expected images are read without `Undo`, which is the type under test.
            let annotation = object["metadata"]["annotations"][ANNOTATION].as_str();
            let stored: Value = annotation.unwrap().parse().unwrap();
            let mut pod: Pod = serde_json::from_value(object).unwrap();
            assert!(is_swapped(&pod));
            for holder in Failure::of(&pod).unwrap().holders {
                let patch = restore(&pod, &holder);
                apply(&mut pod, patch);
            }
            let images: BTreeMap<_, _> = containers(&pod)
                .map(|(_, container)| (&container.name, &container.image))
                .collect();
            assert_eq!(json!(images), stored["images"]);
            assert!(!containers(&pod).any(|(_, container)| has_placeholder(container)));
            assert_eq!(Failure::of(&pod), None);
        }
    }

    #[test]
    fn the_stored_form_of_the_undo_data_still_reads() {
        let undo: Undo =
            serde_json::from_str(r#"{"holders":["a"],"images":{"app":"app:1"}}"#).unwrap();
        assert_eq!(
            (undo.holders.len(), undo.images["app"].as_str()),
            (1, "app:1")
        );
    }
}
