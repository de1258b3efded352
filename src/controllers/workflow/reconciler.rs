//! The I/O around one Workflow. Objects follow the stored steps, so intent always comes first.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::graph::{Graph, StepAction};
use faultline_api::object::{self, is_annotated};
use faultline_api::workflow::{self, ABORT, StepPhase, StepStatus, WorkflowStatus};
use faultline_api::{CLEAN_FINALIZER, FINALIZER, Invalid};
use faultline_client::Error;
use faultline_plan::history;
use kube::ResourceExt;
use kube::api::DynamicObject;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::children::Child;
use super::nodes::Nodes;
use super::{CheckRole, ChildState, Snapshot, Workflow, engine, evidence, infix, summary};
use crate::controllers::Context;
use crate::probes::RunningChecks;
use crate::runtime::backoff::Backoff;
use crate::runtime::events::Event;
use crate::runtime::metrics::{self, Busy, METRICS};
use crate::runtime::tracked::Tracked;
use crate::runtime::triggers::Change;
use crate::runtime::{clock, ownership};

const RESYNC_PERIOD: Duration = Duration::from_mins(1);

struct Shell {
    context: Arc<Context>,
    tracked: Tracked,
    running_checks: RunningChecks<(usize, CheckRole)>,
    nodes: Nodes,
}

pub async fn run(context: Arc<Context>, tracked: Tracked, wake: Arc<Notify>) {
    // The pods of its Tasks.
    let (namespace, part) = (tracked.namespace.clone(), infix(&tracked.uid));
    context.triggers.set_predicate(&tracked.uid, move |change| matches!(change, Change::Pod(pod) if *pod.namespace == namespace && pod.name.contains(&part[1..])));
    let mut shell = Shell {
        context: context.clone(),
        tracked,
        running_checks: RunningChecks::default(),
        nodes: Nodes::default(),
    };
    // The spec cannot change.
    let (mut parsed, mut backoff) = (None, Backoff::default());
    loop {
        let Some(object) = shell.tracked.latest(&context.cache.read()) else {
            return;
        };
        let mut busy = Some(Busy::new());
        let graph = parsed.get_or_insert_with(|| Graph::parse(&object.data["spec"]));
        let pause = shell.pass(&object, graph.as_ref()).await.inspect(|_| backoff.reset()).unwrap_or_else(|error| {
            if !error.is_stale() {
                METRICS.errors.get_or_create(&metrics::kind(workflow::KIND)).inc();
                tracing::warn!(namespace = shell.tracked.namespace, name = shell.tracked.name, %error, "cannot run a Workflow");
            }
            backoff.next()
        });
        busy.take_if(|_| !backoff.is_retrying());
        _ = timeout(pause, wake.notified()).await;
    }
}

impl Shell {
    /// Returns how long to wait for the next one.
    async fn pass(
        &mut self,
        object: &Arc<DynamicObject>,
        graph: Result<&Graph, &Invalid>,
    ) -> Result<Duration, Error> {
        if !ownership::may_start(object, &self.context.cache.read()) {
            return Ok(RESYNC_PERIOD);
        }
        // A status that we cannot read may be a newer release's, and is left whole.
        let Ok(stored) = object::status::<WorkflowStatus>(object) else {
            return self
                .store(object, None, false)
                .await
                .map(|()| RESYNC_PERIOD);
        };
        let (status, pause, trouble) = match graph {
            _ if stored.phase.is_none()
                && !stored.entry_node.is_empty()
                && !self.context.cache.read().chaos_mesh_controllers.is_empty() =>
            {
                return Ok(RESYNC_PERIOD);
            }
            _ if stored.phase.is_none() && !stored.entry_node.is_empty() => (
                summary::inherited(&stored, clock::now()),
                RESYNC_PERIOD,
                Ok(()),
            ),
            Err(invalid) if stored.finished_at.is_none() => (
                summary::refused(&stored, invalid.to_string(), clock::now()),
                RESYNC_PERIOD,
                Ok(()),
            ),
            Err(_) => (stored.clone(), RESYNC_PERIOD, Ok(())),
            Ok(graph) => self.advance(object, graph, &stored).await,
        };
        let is_forced = object.metadata.deletion_timestamp.is_some()
            && is_annotated(object, CLEAN_FINALIZER, "forced");
        let holds = status.finished_at.is_none() && !is_forced && !self.context.uninstalling;
        self.store(
            object,
            Some(&status).filter(|status| **status != stored),
            holds,
        )
        .await?;
        if status.finished_at != stored.finished_at {
            let event = if status.cause.is_empty() {
                Event::normal("WorkflowAccomplished", "it has ended")
            } else {
                Event::warning("Failed", &status.cause)
            };
            event.publish(&self.context.client, &self.tracked.resource, object);
        }
        trouble.map(|()| {
            if status == stored {
                pause
            } else {
                Duration::ZERO
            }
        })
    }

    /// Returns the next status, how long it may wait, and an error that held up some step.
    async fn advance(
        &mut self,
        object: &DynamicObject,
        graph: &Graph,
        stored: &WorkflowStatus,
    ) -> (WorkflowStatus, Duration, Result<(), Error>) {
        let asked = [
            (
                object.metadata.deletion_timestamp.is_some(),
                "it was deleted",
            ),
            (
                is_annotated(object, ABORT, "true"),
                "it was aborted by annotation",
            ),
        ];
        let abort = summary::abort(graph, stored).or(asked
            .into_iter()
            .find(|(applies, _)| *applies)
            .map(|(_, why)| why.into()));
        let is_paused = object::is_paused(object);
        let Tracked {
            name,
            namespace,
            uid,
            ..
        } = &self.tracked;
        let paused = is_paused || self.context.halt().is_some();
        let mut workflow = Workflow {
            name,
            namespace,
            uid,
            graph,
            paused,
            abort: abort.as_deref(),
            now: clock::now(),
        };

        let (mut child_states, mut trouble) = (vec![ChildState::Absent; graph.steps.len()], Ok(()));
        for (index, step) in stored
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.start_time.is_some())
        {
            let Some(child) = Child::of(&self.context, &workflow, &stored.steps, index) else {
                continue;
            };
            // One step's trouble holds up no other. Until it is known, its object counts as unchanged.
            child_states[index] = child.tend(is_paused).await.unwrap_or_else(|error| {
                let lacks = Some(format!("its object cannot be reached: {error}"))
                    .filter(|_| step.ready_time.is_none());
                trouble = Err(error);
                ChildState::Working {
                    uid: step.child_uid.clone(),
                    is_injected: false,
                    lacks,
                }
            });
        }
        if stored.finished_at.is_some() {
            return (stored.clone(), RESYNC_PERIOD, trouble);
        }
        workflow.now = clock::now();
        let health = |index, role| self.running_checks.health(&(index, role));
        let mut outcome = engine::advance(
            &workflow,
            &stored.steps,
            &Snapshot {
                child_states: &child_states,
                health: &health,
            },
        );
        self.keep_evidence(&workflow, &mut outcome.steps);
        // A step that has not started may have seen its precondition pass and fail again, and goes on waiting.
        for (index, _) in outcome
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.phase == StepPhase::Pending)
        {
            self.running_checks
                .forgive(&(index, CheckRole::Precondition));
        }
        self.running_checks
            .keep(&outcome.checks, &self.context.prober, namespace, uid);
        let status = summary::of(&workflow, stored, outcome.steps);
        // Before the status, so that they are complete when it says that the Workflow is.
        let shown = self
            .nodes
            .write(&self.context.client, &workflow, &status.steps)
            .await;
        let pause = outcome.wake_at.map_or(RESYNC_PERIOD, |time| {
            (time.since(clock::now()) + Duration::from_millis(1)).min(RESYNC_PERIOD)
        });
        (status, pause, trouble.and(shown))
    }

    fn keep_evidence(&self, workflow: &Workflow, steps: &mut [StepStatus]) {
        let (cache, most) = (self.context.cache.read(), evidence::allowance(steps.len()));
        for (index, step) in steps.iter_mut().enumerate() {
            for role in [
                CheckRole::Precondition,
                CheckRole::ReadyWhen,
                CheckRole::CleanedUpWhen,
            ] {
                history::record_changes(
                    &mut step.check_results,
                    role.field(),
                    &self.running_checks.probe_results(&(index, role)),
                    most,
                );
            }
            if let StepAction::Object(kind, _) = workflow.graph.steps[index].action
                && let Some(object) =
                    cache.object(kind, workflow.namespace, &workflow.name_of(index))
                && object.metadata.uid.as_ref() == Some(&step.child_uid)
            {
                for (kind, object) in ownership::children(object, &cache).chain([(kind, &**object)])
                {
                    evidence::keep(step, kind, object, most);
                }
            }
        }
    }

    /// The finalizer goes on before the status that needs it, and comes off after.
    async fn store(
        &mut self,
        object: &Arc<DynamicObject>,
        status: Option<&WorkflowStatus>,
        holds: bool,
    ) -> Result<(), Error> {
        let (mut latest, has_finalizer) = (
            object.clone(),
            object
                .finalizers()
                .iter()
                .any(|finalizer| finalizer == FINALIZER),
        );
        if holds && !has_finalizer && object.metadata.deletion_timestamp.is_none() {
            latest = self.tracked.set_finalizer(&latest, FINALIZER, true).await?;
        }
        if let Some(status) = status {
            latest = self.tracked.write_status(&latest, status).await?;
        }
        if !holds && has_finalizer {
            self.tracked
                .set_finalizer(&latest, FINALIZER, false)
                .await?;
        }
        Ok(())
    }
}
