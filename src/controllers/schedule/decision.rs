//! What one reconcile of a Schedule must do.

use faultline_api::schedule::{ScheduleStatus, ScheduledKind};
use serde_json::Value;

use super::child::Child;
use crate::runtime::events::Event;

/// The reconciler carries out a decision in the order of these fields.
pub struct Decision<'a> {
    /// The children to pause (`true`) or to resume (`false`).
    pub pauses: Vec<(&'a Child, bool)>,
    /// The kind and the manifest of a child to create, which must then be added to `status.active`.
    pub create: Option<(ScheduledKind, Value)>,
    /// Whether to set `spec.suspend`, because a run did not pass.
    pub suspend: bool,
    pub status: ScheduleStatus,
    pub events: Vec<Event>,
    /// These are deleted only after the status is stored, because until then a child is the only
    /// proof that its tick has run.
    pub deletions: Vec<&'a Child>,
}
