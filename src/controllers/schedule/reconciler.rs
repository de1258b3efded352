//! The I/O around one Schedule.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::schedule::{MANAGED_BY, SchedulePhase, ScheduleStatus, ScheduledKind};
use faultline_api::values::Time;
use faultline_api::{PAUSED_BY_SCHEDULE, object};
use faultline_client::{Error, request};
use kube::api::{
    DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::child::{self, Child, State};
use super::decide::{Decision, Schedule, decide, reference};
use crate::controllers::Context;
use crate::runtime::backoff::Backoff;
use crate::runtime::events::Event;
use crate::runtime::metrics::{self, Busy, METRICS};
use crate::runtime::tracked::Tracked;
use crate::runtime::{clock, ownership};

/// Sleeping is on the monotonic clock, so this also bounds how late a step of the wall clock is seen.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

struct Shell {
    context: Arc<Context>,
    tracked: Tracked,
}

pub async fn run(context: Arc<Context>, tracked: Tracked, wake: Arc<Notify>) {
    let mut shell = Shell {
        context: context.clone(),
        tracked,
    };
    let mut backoff = Backoff::default();
    loop {
        let Some(object) = shell.tracked.latest(&context.cache.read()) else {
            return;
        };
        let mut busy = Some(Busy::new());
        let pause = match shell.pass(&object).await {
            Ok(next) => {
                backoff.reset();
                next.map_or(LONGEST_SLEEP, |next| {
                    (next.since(clock::now()) + Duration::from_millis(1)).min(LONGEST_SLEEP)
                })
            }
            Err(error) => {
                if !error.is_stale() {
                    METRICS
                        .errors
                        .get_or_create(&metrics::kind(faultline_api::schedule::KIND))
                        .inc();
                    tracing::warn!(namespace = shell.tracked.namespace, name = shell.tracked.name, %error, "cannot run a Schedule");
                }
                backoff.next()
            }
        };
        busy.take_if(|_| !backoff.is_retrying());
        _ = timeout(pause, wake.notified()).await;
    }
}

impl Shell {
    /// Returns the next tick.
    async fn pass(&mut self, object: &DynamicObject) -> Result<Option<Time>, Error> {
        if object.metadata.deletion_timestamp.is_some()
            || !ownership::may_start(object, &self.context.cache.read())
        {
            return Ok(None);
        }
        let stored: ScheduleStatus = match object::status(object) {
            Ok(stored) => stored,
            Err(error) => {
                let message = format!(
                    "nothing runs, since the status cannot be read: {error}; delete the Schedule and create it again"
                );
                Event::warning("Failed", message).publish(
                    &self.context.client,
                    &self.tracked.resource,
                    object,
                );
                return Ok(None);
            }
        };
        let (spec, meta) = (faultline_api::parse(&object.data["spec"]), &object.metadata);
        let halt = self.context.halt();
        let until = object
            .annotations()
            .get(faultline_api::schedule::UNTIL)
            .and_then(|until| Time::try_from(until.clone()).ok());
        let schedule = Schedule {
            namespace: meta.namespace.as_deref().unwrap_or_default(),
            name: meta.name.as_deref().unwrap_or_default(),
            uid: meta.uid.as_deref().unwrap_or_default(),
            generation: meta.generation.unwrap_or_default(),
            created: object::created_at(object),
            paused: object::is_paused(object) || until.is_some_and(|until| until <= clock::now()),
            halt: halt.as_deref(),
            spec: spec.as_ref(),
            stored: &stored,
            default_zone: self.context.default_zone,
        };

        let watched = self.confirmed(self.watched_children(), &stored).await?;
        let listed;
        let mut decision = decide(&schedule, &watched, clock::now());
        if decision.create.is_some() {
            // The watch may not show the last run yet, and a new one must not overlap it.
            listed = self
                .confirmed(self.listed_children().await?, &stored)
                .await?;
            decision = decide(&schedule, &listed, clock::now());
        }
        let next = decision.status.next_schedule_time;
        self.carry_out(object, &stored, decision)
            .await
            .map(|()| next)
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.context.client.clone(),
            &self.tracked.namespace,
            &faultline_api::resource(kind),
        )
    }

    fn watched_children(&self) -> Vec<Child> {
        let (
            cache,
            Tracked {
                namespace,
                name,
                uid,
                ..
            },
        ) = (self.context.cache.read(), &self.tracked);
        let of_kind = |kind: ScheduledKind| {
            let objects = cache
                .objects
                .get(kind.name)
                .into_iter()
                .flat_map(|store| store.within(namespace));
            objects.filter_map(move |(_, object)| Child::of(kind, object, name, uid))
        };
        ScheduledKind::all().flat_map(of_kind).collect()
    }

    async fn listed_children(&self) -> Result<Vec<Child>, Error> {
        let Tracked { name, uid, .. } = &self.tracked;
        let labelled =
            ListParams::default().labels(&format!("{MANAGED_BY}={}", child::label(name)));
        let mut children = Vec::new();
        for kind in ScheduledKind::all() {
            let objects = request(self.api(kind.name).list(&labelled)).await?;
            children.extend(
                objects
                    .iter()
                    .filter_map(|object| Child::of(kind, object, name, uid)),
            );
        }
        Ok(children)
    }

    /// Adds the children in the status that seem to have gone and have not. One that left the status
    /// too early would be taken for a stray.
    async fn confirmed(
        &self,
        mut children: Vec<Child>,
        stored: &ScheduleStatus,
    ) -> Result<Vec<Child>, Error> {
        for listed in &stored.active {
            let is_missing =
                |_: &ScheduledKind| !children.iter().any(|child| child.uid == listed.uid);
            let Some(kind) = ScheduledKind::named(&listed.kind).filter(is_missing) else {
                continue;
            };
            let found = request(self.api(kind.name).get_opt(&listed.name)).await?;
            let found = found
                .and_then(|object| Child::of(kind, &object, &self.tracked.name, &self.tracked.uid));
            children.extend(found.filter(|child| child.uid == listed.uid));
        }
        Ok(children)
    }

    async fn carry_out(
        &mut self,
        object: &DynamicObject,
        stored: &ScheduleStatus,
        decision: Decision<'_>,
    ) -> Result<(), Error> {
        let Decision {
            pauses,
            create,
            mut status,
            mut events,
            deletions,
        } = decision;
        let mut result = Ok(());
        for (child, paused) in pauses {
            let patch = json!({"metadata": {"uid": child.uid, "annotations": {PAUSED_BY_SCHEDULE: paused.then_some("true")}}});
            result = result.and(
                request(self.api(child.kind).patch(
                    &child.name,
                    &PatchParams::default(),
                    &Patch::Merge(patch),
                ))
                .await
                .map(drop),
            );
        }
        if let Some((kind, manifest)) = create {
            let manifest = serde_json::from_value(manifest)
                .map_err(|error| Error::Transport(kube::Error::SerdeError(error).into()))?;
            match request(
                self.api(kind.name)
                    .create(&PostParams::default(), &manifest),
            )
            .await
            {
                Ok(created) => {
                    let child = Child::of(kind, &created, &self.tracked.name, &self.tracked.uid);
                    status
                        .active
                        .extend(child.map(|child| reference(&self.tracked.namespace, &child)));
                    status.active.sort_by(|a, b| a.name.cmp(&b.name));
                }
                // An earlier try at this tick got through, and the next pass will find it.
                Err(error) if error.refusal() == Some(409) => return Err(error),
                Err(error) => {
                    let message = format!(
                        "cannot create a run: {}",
                        error
                            .to_string()
                            .replace(&manifest.metadata.name.unwrap_or_default(), "…")
                    );
                    events = Vec::from_iter(
                        (message != stored.message).then(|| Event::warning("Failed", &message)),
                    );
                    let ScheduleStatus {
                        time,
                        last_schedule_time,
                        handled_until,
                        ..
                    } = *stored;
                    status = ScheduleStatus {
                        phase: Some(SchedulePhase::Failed),
                        message,
                        time,
                        last_schedule_time,
                        handled_until,
                        ..status
                    };
                    result = Err(error);
                }
            }
        }
        if status != *stored {
            self.tracked.write_status(object, &status).await?;
            for event in events {
                event.publish(&self.context.client, &self.tracked.resource, object);
            }
        }
        result?;
        for child in deletions {
            // A stalled child that has changed may have found its pod.
            let resource_version = (child.state == State::Stalled).then(|| child.version.clone());
            let options = DeleteParams::default().preconditions(Preconditions {
                uid: Some(child.uid.clone()),
                resource_version,
            });
            request(self.api(child.kind).delete_opt(&child.name, &options)).await?;
        }
        Ok(())
    }
}
