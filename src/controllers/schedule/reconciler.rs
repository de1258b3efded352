//! The I/O around one Schedule: it reads the children, decides, and carries out the decision.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::schedule::{SchedulePhase, ScheduleStatus};
use faultline_api::values::Time;
use faultline_api::{AUTHOR, UNTIL, object};
use faultline_client::Error;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;

use super::children_api::ChildrenApi;
use super::decide::{decide, reference};
use super::decision::Decision;
use super::input::Schedule;
use crate::controllers::context::Context;
use crate::runtime::events::Event;
use crate::runtime::reconcile::{Outcome, Reconciler, Requeue};
use crate::runtime::tracked::Tracked;
use crate::runtime::{clock, ownership};

pub struct ScheduleReconciler {
    context: Arc<Context>,
}

impl ScheduleReconciler {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context }
    }
}

impl Reconciler for ScheduleReconciler {
    type Status = ScheduleStatus;

    /// Waits use the monotonic clock, so this also bounds how late a step of the wall clock is
    /// seen.
    const RESYNC_PERIOD: Duration = Duration::from_mins(1);

    async fn reconcile(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
        stored: ScheduleStatus,
    ) -> Outcome {
        let metadata = &object.metadata;
        if metadata.deletion_timestamp.is_some()
            || !ownership::may_start(object, &self.context.cache.read())
        {
            return Outcome::idle();
        }
        let spec = object::spec(object).and_then(faultline_api::parse);
        let halt = self
            .context
            .halt_for(object, std::slice::from_ref(&tracked.resource.plural));
        let abort = object::abort_request(object);
        let schedule = Schedule {
            namespace: metadata.namespace.as_deref().unwrap_or_default(),
            name: metadata.name.as_deref().unwrap_or_default(),
            uid: metadata.uid.as_deref().unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            created: object::created_at(object),
            paused: object::is_paused(object) || is_past_its_end(object),
            abort: abort.as_deref(),
            halt: halt.as_deref(),
            spec: spec.as_ref(),
            stored: &stored,
            default_zone: self.context.default_zone,
        };
        let children = ChildrenApi {
            context: &self.context,
            schedule: &schedule,
        };
        match decide_and_act(&children, tracked, object).await {
            Ok(next_tick) => Outcome::new(Ok(Requeue::OnChange)).by(next_tick),
            Err(error) => Outcome::new(Err(error)),
        }
    }

    /// A Schedule does nothing between reconciles, so there is nothing to stop.
    async fn stop(&mut self, _: &mut Tracked, _: &Arc<DynamicObject>) -> Result<(), Error> {
        Ok(())
    }
}

/// A Workflow gives its Schedule an end, which holds even if the Workflow is not reconciled.
fn is_past_its_end(object: &DynamicObject) -> bool {
    object::annotated_time(object, UNTIL).is_some_and(|until| until <= clock::now())
}

/// Returns the time of the next tick.
async fn decide_and_act(
    children: &ChildrenApi<'_>,
    tracked: &mut Tracked,
    object: &DynamicObject,
) -> Result<Option<Time>, Error> {
    let cached = children.cached().await?;
    let listed;
    let mut decision = decide(children.schedule, &cached, clock::now());
    if decision.create.is_some() {
        // The cache may not have the last run yet, and a new run must not overlap it.
        listed = children.listed().await?;
        decision = decide(children.schedule, &listed, clock::now());
    }
    let next_tick = decision.status.next_schedule_time;
    act(children, tracked, object, decision).await?;
    Ok(next_tick)
}

async fn act(
    children: &ChildrenApi<'_>,
    tracked: &mut Tracked,
    object: &DynamicObject,
    mut decision: Decision<'_>,
) -> Result<(), Error> {
    let stored = children.schedule.stored;
    // A child that cannot be paused or created does not keep the status from being written.
    let mut result = Ok(());
    for (child, paused) in &decision.pauses {
        result = result.and(children.set_paused(child, *paused).await);
    }
    if let Some((kind, manifest)) = decision.create.take() {
        let mut manifest: DynamicObject = serde_json::from_value(manifest)?;
        if let Some(author) = object::author(object) {
            manifest
                .annotations_mut()
                .insert(AUTHOR.into(), author.into());
        }
        match children.create(kind, &manifest).await {
            Ok(child) => {
                let active = &mut decision.status.active;
                active.extend(child.map(|child| reference(&tracked.namespace, &child)));
                active.sort_by(|a, b| a.name.cmp(&b.name));
            }
            // An earlier attempt at this tick got through, and the next reconcile will find it.
            Err(error) if error.refusal() == Some(409) => return Err(error),
            Err(error) => {
                record_failed_creation(&mut decision, stored, &error, &manifest.name_any());
                result = Err(error);
            }
        }
    }
    // This goes first, because once the failure is stored nothing would suspend the Schedule.
    let mut suspended = None;
    if decision.suspend {
        suspended = Some(
            tracked
                .patch_spec(object, &json!({"suspend": true}))
                .await?,
        );
    }
    if decision.status != *stored {
        tracked
            .write_status(suspended.as_deref().unwrap_or(object), &decision.status)
            .await?;
        for event in decision.events {
            tracked.publish(object, event);
        }
    }
    result?;
    for child in decision.deletions {
        children.delete(child).await?;
    }
    Ok(())
}

/// Puts the error in the status, and leaves the tick due so that it is tried again.
fn record_failed_creation(
    decision: &mut Decision,
    stored: &ScheduleStatus,
    error: &Error,
    child_name: &str,
) {
    // The name changes with each tick. Without it, the same error causes no further Event.
    let cause = error.to_string().replace(child_name, "…");
    let message = format!("cannot create a run: {cause}");
    decision.events.retain(|event| event.reason != "Spawned");
    if message != stored.message {
        decision.events.push(Event::warning("Failed", &message));
    }
    let status = &mut decision.status;
    status.phase = Some(SchedulePhase::Failed);
    status.message = message;
    status.time = stored.time;
    status.last_schedule_time = stored.last_schedule_time;
    status.handled_until = stored.handled_until;
}
