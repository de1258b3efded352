//! The runs that a Schedule creates: their state, name and manifest.

use faultline_api::kinds::Kind;
use faultline_api::object::{created_at, is_annotated};
use faultline_api::schedule::{self, IGNORES_PAUSE, MANAGED_BY, SCHEDULED_AT, ScheduledKind};
use faultline_api::status::Phase;
use faultline_api::values::Time;
use faultline_api::{GROUP, PAUSED_BY_SCHEDULE, VERSION, truncate_name};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::runtime::partial_status::Ending;
use crate::runtime::tracked::has_finalizer;
use crate::runtime::{ownership, partial_status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The run is starting, running, paused or recovering.
    Busy,
    /// The run has nothing in force, and is waiting for a target that it can inject.
    Stalled,
    Finished,
}

impl State {
    /// A run whose status cannot be read counts as busy, so that no other run overlaps it.
    /// Its own reconcile loop reports the error.
    fn of(kind: ScheduledKind, object: &DynamicObject) -> Self {
        let is_starting = Kind::named(kind.name).is_some()
            && matches!(
                partial_status::phase(object),
                Ok(Some(Phase::Pending | Phase::Injecting))
            );
        match partial_status::finished_at(object) {
            Ok(Some(_)) => Self::Finished,
            // An experiment has the finalizer exactly while a fault may be in force.
            Ok(None) if is_starting && !has_finalizer(object) => Self::Stalled,
            Ok(None) | Err(_) => Self::Busy,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(
    clippy::struct_excessive_bools,
    reason = "each is a separate fact about the object"
)]
pub struct Child {
    pub kind: &'static str,
    pub name: String,
    pub uid: String,
    pub version: String,
    /// This is false for a child of an earlier Schedule with the same name.
    pub is_own: bool,
    pub tick: Time,
    pub created: Time,
    pub state: State,
    /// How the run ended, once it has.
    pub ending: Option<Ending>,
    pub deleting: bool,
    pub paused_by_schedule: bool,
    pub ignores_pause: bool,
}

impl Child {
    /// Returns `None` unless a Schedule of this name owns the object.
    pub fn of(
        kind: ScheduledKind,
        object: &DynamicObject,
        schedule_name: &str,
        schedule_uid: &str,
    ) -> Option<Self> {
        let owner = ownership::parent(object)
            .filter(|owner| owner.kind == schedule::KIND && owner.name == schedule_name)?;

        Some(Self {
            kind: kind.name,
            name: object.name_any(),
            uid: object.uid()?,
            version: object.resource_version()?,
            is_own: owner.uid == schedule_uid,
            // The annotation can be edited, and a tick in the future would stop the Schedule.
            tick: (object
                .annotations()
                .get(SCHEDULED_AT)
                .and_then(|tick| tick.clone().try_into().ok()))
            .filter(|tick: &Time| tick.since(created_at(object)).as_secs() < 60)
            .unwrap_or_else(|| created_at(object)),
            created: created_at(object),
            state: State::of(kind, object),
            ending: partial_status::ending(object).ok().flatten(),
            deleting: object.metadata.deletion_timestamp.is_some(),
            paused_by_schedule: is_annotated(object, PAUSED_BY_SCHEDULE, "true"),
            ignores_pause: is_annotated(object, IGNORES_PAUSE, "true"),
        })
    }
}

pub fn label(schedule_name: &str) -> &str {
    truncate_name(schedule_name, 63)
}

/// A run's name is the same for every try at one tick, and differs for a Schedule that was created
/// again. It is short enough for a label.
pub fn name(schedule_name: &str, schedule_uid: &str, tick: Time) -> String {
    format!(
        "{}-{}-{}",
        truncate_name(schedule_name, 43),
        tick.second(),
        truncate_name(schedule_uid, 8)
    )
}

/// Returns the tick that a run's name holds. A triggered run's name has none.
pub fn tick_in(name: &str) -> Option<Time> {
    Time::from_second(name.rsplit('-').nth(1)?.parse().ok()?)
}

pub fn manifest(
    schedule_name: &str,
    schedule_uid: &str,
    tick: Time,
    kind: ScheduledKind,
    spec: &Value,
) -> Value {
    let api_version = format!("{GROUP}/{VERSION}");
    json!({
        "apiVersion": api_version,
        "kind": kind.name,
        "metadata": {
            "name": name(schedule_name, schedule_uid, tick),
            "labels": {MANAGED_BY: label(schedule_name)},
            "annotations": {SCHEDULED_AT: tick},
            "ownerReferences": [{
                "apiVersion": api_version,
                "kind": schedule::KIND,
                "name": schedule_name,
                "uid": schedule_uid,
                "controller": true,
                "blockOwnerDeletion": true,
            }],
        },
        "spec": spec,
    })
}
