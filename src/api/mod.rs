//! The custom resources: their schemas, and their specs as parsed values.
//!
//! Most rules are stated twice, on the same type: in CEL, so that `kubectl apply` refuses a bad
//! spec, and in Rust, for what CEL cannot see and for objects stored under other rules.

pub mod check;
pub mod dns_chaos;
pub mod experiment;
pub mod expression;
pub mod http_chaos;
pub mod network_chaos;
pub mod pod_chaos;
pub mod schedule;
pub mod schema;
pub mod selector;
pub mod status;
pub mod status_check;
pub mod stress_chaos;
pub mod timetable;
pub mod validation;
pub mod values;
pub mod workflow;

use kube::api::{ApiResource, GroupVersionKind};
use serde::de::DeserializeOwned;
use serde_json::Value;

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
pub fn shortened(name: &str, length: usize) -> &str {
    name.get(..length)
        .unwrap_or(name)
        .trim_end_matches(['-', '.'])
}

/// What is wrong with a spec, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec{path}: {problem}")]
pub struct Invalid {
    /// Empty, or starting with a dot.
    pub path: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: &str, problem: impl Into<String>) -> Self {
        Self {
            path: String::new(),
            problem: problem.into(),
        }
        .under(field)
    }

    #[must_use]
    pub fn under(mut self, field: &str) -> Self {
        if field.starts_with('[') {
            self.path.insert_str(0, field);
        } else if !matches!(field, "" | ".") {
            self.path = format!(".{field}{}", self.path);
        }
        self
    }
}

pub fn ensure(holds: bool, field: &str, problem: &str) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err(Invalid::new(field, problem))
    }
}

pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| Invalid::new(&error.path().to_string(), error.inner().to_string()))
}
