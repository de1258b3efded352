//! The I/O around one Workflow. A step's object is created or removed only after the step's new
//! phase has been stored, so a crash loses track of nothing.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::graph::{Graph, StepAction};
use faultline_api::object::{self, is_annotated};
use faultline_api::values::Time;
use faultline_api::workflow::{ABORT, StepPhase, StepStatus, WorkflowStatus};
use faultline_api::{CLEAN_FINALIZER, Invalid};
use faultline_client::Error;
use faultline_plan::history;
use kube::api::DynamicObject;

use super::children::Child;
use super::input::{CheckRole, ChildState, Snapshot, Workflow, infix};
use super::nodes::Nodes;
use super::{engine, evidence, summary};
use crate::controllers::context::Context;
use crate::probes::RunningChecks;
use crate::runtime::events::Event;
use crate::runtime::reconcile::{Outcome, Reconciler, Requeue};
use crate::runtime::tracked::{Tracked, has_finalizer};
use crate::runtime::triggers::Change;
use crate::runtime::{clock, ownership};

pub struct WorkflowReconciler {
    context: Arc<Context>,
    /// A Workflow's spec cannot change, so it is parsed once.
    graph: Option<Arc<Result<Graph, Invalid>>>,
    running_checks: RunningChecks<(usize, CheckRole)>,
    nodes: Nodes,
}

struct Progress {
    status: WorkflowStatus,
    wake_at: Option<Time>,
    /// An error that held up one step or its WorkflowNode. The status is still written.
    error: Option<Error>,
}

impl From<WorkflowStatus> for Progress {
    fn from(status: WorkflowStatus) -> Self {
        Self {
            status,
            wake_at: None,
            error: None,
        }
    }
}

impl Reconciler for WorkflowReconciler {
    type Status = WorkflowStatus;

    const RESYNC_PERIOD: Duration = Duration::from_mins(1);

    async fn reconcile(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
        stored: WorkflowStatus,
    ) -> Outcome {
        // Chaos Mesh writes an entry node and no phase.
        let is_from_chaos_mesh = stored.phase.is_none() && !stored.entry_node.is_empty();
        let is_left_to_chaos_mesh = is_from_chaos_mesh && self.context.is_chaos_mesh_running();
        if is_left_to_chaos_mesh || !ownership::may_start(object, &self.context.cache.read()) {
            return Outcome::idle();
        }
        let parse = || Arc::new(Graph::parse(&object.data["spec"]));
        let graph = self.graph.get_or_insert_with(parse).clone();
        let progress: Progress = match &*graph {
            _ if is_from_chaos_mesh => summary::from_chaos_mesh(&stored, clock::now()).into(),
            Ok(graph) => self.advance(tracked, object, graph, &stored).await,
            Err(_) if stored.finished_at.is_some() => stored.clone().into(),
            Err(invalid) => summary::refused(&stored, invalid.to_string(), clock::now()).into(),
        };
        let written = self.write(tracked, object, &stored, &progress.status).await;
        let result = written.and_then(|requeue| progress.error.map_or(Ok(requeue), Err));
        Outcome::new(result).by(progress.wake_at)
    }

    /// The steps' objects have deadlines and finalizers of their own.
    async fn stop(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
    ) -> Result<(), Error> {
        self.running_checks = RunningChecks::default();
        if has_finalizer(object) {
            tracked.set_finalizer(object, false).await?;
        }
        Ok(())
    }
}

impl WorkflowReconciler {
    pub fn new(context: Arc<Context>, tracked: &Tracked) -> Self {
        // The cache has no owner references for pods, so a Task's pod is recognised by its name.
        let namespace = tracked.namespace.clone();
        let infix = infix(&tracked.uid);
        let is_task_pod = move |change: Change| match change {
            Change::Pod(pod) => *pod.namespace == namespace && pod.name.contains(&infix[1..]),
            _ => false,
        };
        context.triggers.set_predicate(&tracked.uid, is_task_pod);
        Self {
            context,
            graph: None,
            running_checks: RunningChecks::default(),
            nodes: Nodes::default(),
        }
    }

    async fn advance(
        &mut self,
        tracked: &Tracked,
        object: &DynamicObject,
        graph: &Graph,
        stored: &WorkflowStatus,
    ) -> Progress {
        let abort = summary::abort(graph, stored).or_else(|| requested_abort(object));
        let is_paused = object::is_paused(object);
        let mut workflow = Workflow {
            name: &tracked.name,
            namespace: &tracked.namespace,
            uid: &tracked.uid,
            graph,
            paused: is_paused || self.context.halt().is_some(),
            abort: abort.as_deref(),
            now: clock::now(),
        };
        let (child_states, error) = self
            .reconcile_children(&workflow, &stored.steps, is_paused)
            .await;
        if stored.finished_at.is_some() {
            return Progress {
                error,
                ..stored.clone().into()
            };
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
        for (index, step) in outcome.steps.iter().enumerate() {
            // A precondition may pass and fail again before its step starts. The step then goes on
            // waiting for it.
            if step.phase == StepPhase::Pending {
                self.running_checks
                    .clear_failure(&(index, CheckRole::Precondition));
            }
        }
        self.running_checks.set_desired(
            &outcome.checks,
            &self.context.prober,
            workflow.namespace,
            workflow.uid,
        );

        let status = summary::of(&workflow, stored, outcome.steps);
        // The WorkflowNodes go first, so that they are complete when the status says Finished.
        let nodes_written = self
            .nodes
            .write(&self.context.client, &workflow, &status.steps)
            .await;
        Progress {
            status,
            wake_at: outcome.wake_at,
            error: error.or(nodes_written.err()),
        }
    }

    /// Returns the state of each step's object, and the last error.
    async fn reconcile_children(
        &self,
        workflow: &Workflow<'_>,
        steps: &[StepStatus],
        is_paused: bool,
    ) -> (Vec<ChildState>, Option<Error>) {
        let mut states = vec![ChildState::Absent; workflow.graph.steps.len()];
        let mut last_error = None;
        for (index, step) in steps.iter().enumerate() {
            if step.start_time.is_none() {
                continue;
            }
            let Some(child) = Child::of(&self.context, workflow, steps, index) else {
                continue;
            };
            // An error holds up no other step. Until it clears, this step counts as still working.
            states[index] = child.reconcile(is_paused).await.unwrap_or_else(|error| {
                let error_if_stopped = step
                    .ready_time
                    .is_none()
                    .then(|| format!("its object cannot be reached: {error}"));
                last_error = Some(error);
                ChildState::Working {
                    uid: step.child_uid.clone(),
                    is_injected: false,
                    error_if_stopped,
                }
            });
        }
        (states, last_error)
    }

    fn keep_evidence(&self, workflow: &Workflow, steps: &mut [StepStatus]) {
        let cache = self.context.cache.read();
        let limit = evidence::allowance(steps.len());
        for (index, step) in steps.iter_mut().enumerate() {
            for role in [
                CheckRole::Precondition,
                CheckRole::ReadyWhen,
                CheckRole::CleanedUpWhen,
            ] {
                let results = self.running_checks.probe_results(&(index, role));
                history::record_changes(&mut step.check_results, role.field(), &results, limit);
            }
            if let StepAction::Object(kind, _) = workflow.graph.steps[index].action
                && let Some(object) =
                    cache.object(kind, workflow.namespace, &workflow.name_of(index))
                && object.metadata.uid.as_ref() == Some(&step.child_uid)
            {
                for (run_kind, run) in ownership::children(object, &cache) {
                    evidence::keep(step, &run_kind, run, limit);
                }
                evidence::keep(step, kind, object, limit);
            }
        }
    }

    /// The finalizer is added before the status that needs it, and removed after the last status.
    async fn write(
        &self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
        stored: &WorkflowStatus,
        status: &WorkflowStatus,
    ) -> Result<Requeue, Error> {
        let is_deleting = object.metadata.deletion_timestamp.is_some();
        let is_forced = is_deleting && is_annotated(object, CLEAN_FINALIZER, "forced");
        let needs_finalizer =
            status.finished_at.is_none() && !is_forced && !self.context.uninstalling;

        let mut latest = object.clone();
        if needs_finalizer && !has_finalizer(object) && !is_deleting {
            latest = tracked.set_finalizer(&latest, true).await?;
        }
        if status != stored {
            latest = tracked.write_status(&latest, status).await?;
        }
        if !needs_finalizer && has_finalizer(object) {
            tracked.set_finalizer(&latest, false).await?;
        }
        if status.finished_at != stored.finished_at {
            let event = if status.cause.is_empty() {
                Event::normal("WorkflowAccomplished", "it has ended")
            } else {
                Event::warning("Failed", &status.cause)
            };
            tracked.publish(object, event);
        }
        Ok(if status == stored {
            Requeue::OnChange
        } else {
            Requeue::Now
        })
    }
}

/// Why a user has asked for the Workflow to be torn down, if one has.
fn requested_abort(object: &DynamicObject) -> Option<String> {
    if object.metadata.deletion_timestamp.is_some() {
        Some("it was deleted".into())
    } else {
        is_annotated(object, ABORT, "true").then(|| "it was aborted by annotation".into())
    }
}
