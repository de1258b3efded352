//! The names, specs and steps that the scenarios share.

use faultline_api::testing::merged;
use serde_json::{Value, json};

use crate::script::{Name, Step};

pub type NamedScript = (&'static str, Vec<(u64, Step)>);

pub const NETWORK: Name = ("networkchaos", "x");
pub const POD: Name = ("podchaos", "x");
pub const OTHER_POD: Name = ("podchaos", "y");
pub const SCHEDULE: Name = ("schedules", "x");
pub const STATUS_CHECK: Name = ("statuschecks", "x");
pub const WORKFLOW: Name = ("workflows", "x");

pub fn spec(action: &str, more: &Value) -> Value {
    merged(
        &json!({"action": action, "mode": "all", "selector": {"labelSelectors": {"app": "web"}}}),
        more,
    )
}

pub fn partition(more: &Value) -> Step {
    Step::Create(NETWORK, spec("partition", more))
}

pub fn pod_failure(name: Name, more: &Value) -> Step {
    Step::Create(name, spec("pod-failure", more))
}
