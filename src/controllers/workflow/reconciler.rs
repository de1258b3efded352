//! The I/O around one Workflow. A step's object is created or removed only after the step's new
//! phase has been stored, so a crash loses track of nothing.
//!
//! A teardown is the exception: it starts nothing, so it goes on from memory while the status
//! cannot be stored.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::graph::Graph;
use faultline_api::object::{self, is_annotated};
use faultline_api::status::DELETED;
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use faultline_api::workflow::{ABORT, StepStatus, WorkflowStatus};
use faultline_api::{CLEAN_FINALIZER, Invalid};
use faultline_client::Error;
use tokio::time::Instant;

use kube::api::DynamicObject;

use super::branches::Branches;
use super::children::{self, Child};
use super::decide::decide;
use super::input::{CheckRole, ChildState, Workflow, infix};
use super::nodes::Nodes;
use super::{status_size, summary};
use crate::controllers::context::Context;
use crate::controllers::needs;
use crate::probes::RunningChecks;
use crate::runtime::cache::Cache;
use crate::runtime::events::Event;
use crate::runtime::reconcile::{Outcome, Reconciler, Requeue};
use crate::runtime::tracked::{Tracked, has_finalizer, is_newer};
use crate::runtime::triggers::{Change, PodKey, Predicate};
use crate::runtime::{clock, ownership};

/// How soon a teardown takes its next step while its writes fail, in place of the back-off.
const TEARDOWN_INTERVAL: Duration = Duration::from_millis(100);
/// A Workflow that cannot store its status for this long is aborted. It could start no more steps,
/// and would hold their faults for ever.
const MAX_WRITE_FAILURE: Duration = Duration::from_secs(30);

pub struct WorkflowReconciler {
    context: Arc<Context>,
    /// A Workflow's spec cannot change, so it is parsed once.
    graph: Option<Arc<Result<Graph, Invalid>>>,
    running_checks: RunningChecks<(usize, CheckRole)>,
    nodes: Nodes,
    branches: Branches,
    /// The watched resources that the steps need.
    needs: Vec<String>,
    /// When the status first failed to be stored, and the latest error.
    write_failure: Option<(Instant, String)>,
    /// The latest status of a teardown, if it could not be stored.
    unstored: Option<WorkflowStatus>,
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
        let is_handing_over = self.context.prober.is_handing_over();
        let graph = self.graph(object, &stored);
        let current = self.unstored.take().unwrap_or_else(|| stored.clone());
        let room = status_size::room(object);
        let mut progress: Progress = match &*graph {
            _ if is_from_chaos_mesh => summary::from_chaos_mesh(&stored, clock::now()).into(),
            Ok(graph)
                if stored.phase.is_none()
                    && let Some(why) = status_size::refusal(graph, room) =>
            {
                summary::refused(&stored, why, clock::now()).into()
            }
            Ok(graph) => match self.advance(tracked, object, graph, &current).await {
                Some(progress) => progress,
                None => return Outcome::new(Ok(Requeue::Now)),
            },
            Err(invalid) => {
                if let Err(error) = children::delete_all(&self.context, tracked).await {
                    return Outcome::new(Err(error));
                }
                match stored.finished_at {
                    Some(_) => stored.clone().into(),
                    None => summary::refused(&stored, invalid.to_string(), clock::now()).into(),
                }
            }
        };
        if progress.status != stored {
            status_size::fit(&mut progress.status, room);
        }
        let written = self.write(tracked, object, &stored, &progress.status).await;
        if is_handing_over && written.is_ok() {
            self.running_checks.confirm_handover();
        }
        let is_failing = written.as_ref().err().filter(|error| !error.is_stale());
        let since = self
            .write_failure
            .take()
            .map_or_else(Instant::now, |(since, _)| since);
        self.write_failure = is_failing.map(|error| (since, error.to_string()));
        let has_moved = progress.status != current;
        if is_failing.is_some() && progress.status.verdict == Some(Verdict::Aborted) {
            self.unstored = Some(progress.status);
        }
        let result = written.and_then(|requeue| progress.error.map_or(Ok(requeue), Err));
        let at_once = (has_moved && self.unstored.is_some()).then_some(TEARDOWN_INTERVAL);
        Outcome::new(result).by(progress.wake_at).within(at_once)
    }

    /// The steps' objects have finalizers of their own.
    async fn stop(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
    ) -> Result<(), Error> {
        self.running_checks = RunningChecks::default();
        self.branches = Branches::default();
        children::delete_all(&self.context, tracked).await?;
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
        let predicate = Predicate::new([PodKey::Namespace(&tracked.namespace)], is_task_pod);
        context.triggers.set_predicate(&tracked.uid, predicate);
        Self {
            context,
            graph: None,
            running_checks: RunningChecks::default(),
            nodes: Nodes::default(),
            branches: Branches::default(),
            needs: Vec::new(),
            write_failure: None,
            unstored: None,
        }
    }

    fn graph(
        &mut self,
        object: &DynamicObject,
        stored: &WorkflowStatus,
    ) -> Arc<Result<Graph, Invalid>> {
        let spec = object::spec(object);
        // The cache drops a large spec once the Workflow has finished, and so must this.
        self.graph
            .take_if(|_| spec.is_err() && stored.finished_at.is_some());
        let parse = || {
            let graph = spec.and_then(Graph::parse);
            self.needs = graph.as_ref().map(needs::of_workflow).unwrap_or_default();
            Arc::new(graph)
        };
        self.graph.get_or_insert_with(parse).clone()
    }

    /// Returns `None` if a user asked for a teardown meanwhile, which must not wait for the rest.
    async fn advance(
        &mut self,
        tracked: &Tracked,
        object: &DynamicObject,
        graph: &Graph,
        stored: &WorkflowStatus,
    ) -> Option<Progress> {
        let stuck = self
            .write_failure
            .as_ref()
            .filter(|(since, _)| since.elapsed() >= MAX_WRITE_FAILURE);
        let abort = summary::abort(graph, stored)
            .or_else(|| requested_abort(object, &self.context.cache.read()))
            .or_else(|| Some(format!("its status could not be stored: {}", stuck?.1)));
        let context = self.context.clone();
        let is_interrupted = || {
            let cache = context.cache.read();
            let latest = cache.object(&tracked.resource.kind, &tracked.namespace, &tracked.name);
            let newer = latest.filter(|latest| is_newer(latest, object));
            abort.is_none() && newer.is_some_and(|newer| requested_abort(newer, &cache).is_some())
        };
        // The steps' objects see the emergency stop themselves, but not what their Workflow needs.
        let is_paused =
            object::is_paused(object) || context.first_lost(object, &self.needs).is_some();
        let mut workflow = Workflow {
            name: &tracked.name,
            namespace: &tracked.namespace,
            uid: &tracked.uid,
            author: object::author(object),
            graph,
            paused: is_paused || context.halt().is_some(),
            abort: abort.as_deref(),
            now: clock::now(),
        };
        let (child_states, error) = self
            .reconcile_children(&workflow, &stored.steps, is_paused, &is_interrupted)
            .await?;
        if stored.finished_at.is_some() {
            self.running_checks = RunningChecks::default();
            return Some(Progress {
                error,
                ..stored.clone().into()
            });
        }

        workflow.now = clock::now();
        let (status, wake_at) = decide(
            &context,
            &mut self.running_checks,
            &workflow,
            stored,
            &child_states,
        );
        // The WorkflowNodes go first, so that they are complete when the status says Finished.
        // A teardown does not wait for them until its faults are over, and a deletion never does.
        let is_urgent = object.metadata.deletion_timestamp.is_some()
            || (abort.is_some() && status.finished_at.is_none());
        let nodes_written = self
            .nodes
            .write(&self.context.client, &workflow, &status.steps, || {
                is_urgent || is_interrupted()
            })
            .await;
        Some(Progress {
            status,
            wake_at,
            error: error.or(nodes_written.err()),
        })
    }

    /// Returns the state of each step's object, and the last error.
    async fn reconcile_children(
        &self,
        workflow: &Workflow<'_>,
        steps: &[StepStatus],
        is_paused: bool,
        is_interrupted: &impl Fn() -> bool,
    ) -> Option<(Vec<ChildState>, Option<Error>)> {
        let mut states = vec![ChildState::Absent; workflow.graph.steps.len()];
        let mut last_error = None;
        for (index, step) in steps.iter().enumerate() {
            if step.start_time.is_none() {
                continue;
            }
            let Some(child) = Child::of(&self.context, workflow, steps, index) else {
                continue;
            };
            if is_interrupted() {
                return None;
            }
            // An error holds up no other step. Until it clears, this step counts as still working.
            states[index] = child
                .reconcile(is_paused, &self.branches)
                .await
                .unwrap_or_else(|error| {
                    let error_if_stopped = (step.ready_time.is_none() && step.stop_time.is_none())
                        .then(|| format!("its object cannot be reached: {error}"));
                    last_error = Some(error);
                    ChildState::Working {
                        uid: step.child_uid.clone(),
                        is_injected: false,
                        error_if_stopped,
                    }
                });
        }
        Some((states, last_error))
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
            match tracked.write_status(&latest, status).await {
                Ok(written) => latest = written,
                // A status that the API server rejects must not block the object's deletion.
                Err(error)
                    if is_deleting
                        && !needs_finalizer
                        && has_finalizer(object)
                        && !error.is_stale() => {}
                Err(error) => return Err(error),
            }
        }
        if !needs_finalizer && has_finalizer(object) {
            tracked.set_finalizer(&latest, false).await?;
        }
        if status.finished_at != stored.finished_at {
            let event = if status.cause.is_empty() || status.verdict == Some(Verdict::Passed) {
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
fn requested_abort(object: &DynamicObject, cache: &Cache) -> Option<String> {
    if object.metadata.deletion_timestamp.is_some() {
        Some(DELETED.into())
    } else if is_annotated(object, ABORT, "true") {
        Some("it was aborted by annotation".into())
    } else {
        ownership::requested_abort(object, cache)
    }
}
