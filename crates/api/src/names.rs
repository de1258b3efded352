//! The names that Faultline reads and writes in a cluster.

use kube_core::{ApiResource, GroupVersionKind};

pub const GROUP: &str = "chaos-mesh.org";

pub const VERSION: &str = "v1alpha1";

pub const FINALIZER: &str = "chaos-mesh/records";

/// `"true"` pauses an experiment or a Schedule.
pub const PAUSE: &str = "experiment.chaos-mesh.org/pause";

/// `"true"` on a child while its Schedule or Workflow is paused, so that the user's own pause is left alone.
pub const PAUSED_BY_SCHEDULE: &str = "faultline/paused-by-schedule";

/// `"forced"` lets a deletion finish without waiting for recovery.
pub const CLEAN_FINALIZER: &str = "chaos-mesh.chaos-mesh.org/cleanFinalizer";

/// While a ConfigMap of this name is in Faultline's namespace, nothing is in force.
pub const HALT: &str = "faultline-halt";

/// Of any of our kinds.
pub fn resource(kind: &str) -> ApiResource {
    let plural = kind.to_lowercase() + if kind.ends_with("Chaos") { "" } else { "s" };
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, VERSION, kind), &plural)
}

/// The start of a name, still fit to be a name or a label's value.
pub fn truncate_name(name: &str, length: usize) -> &str {
    name.get(..length)
        .unwrap_or(name)
        .trim_end_matches(['-', '.'])
}
