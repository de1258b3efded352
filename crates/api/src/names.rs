//! The names that Faultline reads and writes in a cluster.

use kube_core::{ApiResource, GroupVersionKind};

pub const GROUP: &str = "chaos-mesh.org";

pub const VERSION: &str = "v1alpha1";

pub const FINALIZER: &str = "chaos-mesh/records";

/// The annotation that pauses an experiment or a Schedule when it is `"true"`.
pub const PAUSE: &str = "experiment.chaos-mesh.org/pause";

/// The annotation that is `"true"` on a child while its Schedule or Workflow is paused. It is
/// separate from `PAUSE` so that a user's own pause is never overwritten.
pub const PAUSED_BY_SCHEDULE: &str = "faultline/paused-by-schedule";
/// The annotation with which a Workflow ends a step's object. It holds a time, at which an
/// experiment or a StatusCheck ends, and from which a Schedule counts as paused.
pub const UNTIL: &str = "faultline/until";

/// The annotation that ends an object for good. Its value is `"true"` or a reason.
pub const ABORT: &str = "faultline/abort";

/// The annotation with the name of the user who created an object, or its Schedule or Workflow.
/// An admission policy refuses any other value.
pub const AUTHOR: &str = "faultline/author";

/// The annotation that lets a deletion finish without waiting for recovery when it is `"forced"`.
pub const CLEAN_FINALIZER: &str = "chaos-mesh.chaos-mesh.org/cleanFinalizer";

/// While a ConfigMap with this name exists in Faultline's namespace, no fault is in force.
pub const HALT: &str = "faultline-halt";

/// The words by which a status says that the emergency stop holds its object.
pub const HALT_IS_ON: &str = "the emergency stop is on";

/// While a ConfigMap with this name exists in a namespace, no fault is in force on its pods.
pub const SHIELD: &str = "faultline-shield";

/// Returns the API resource of any of Faultline's kinds.
pub fn resource(kind: &str) -> ApiResource {
    let plural = kind.to_lowercase() + if kind.ends_with("Chaos") { "" } else { "s" };
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, VERSION, kind), &plural)
}

/// Whether the API server accepts this as the name of a pod or a custom resource.
pub fn is_object_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// Shortens a name to at most `length` bytes, so that it is still a valid name or label value.
pub fn truncate_name(name: &str, length: usize) -> &str {
    name.get(..length)
        .unwrap_or(name)
        .trim_end_matches(['-', '.'])
}
