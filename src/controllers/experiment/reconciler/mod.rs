//! The I/O around one experiment's controllers: observe, decide, act. It never waits for a node.

mod failed_pods;
mod phase_timer;
mod pod_requests;
mod predicate;
mod status_writer;
mod victim_notices;

use std::sync::Arc;
use std::time::Duration;

use faultline_api::kinds::{Kind, Spec};
use faultline_api::object::{self, is_annotated};
use faultline_api::status::{Channel, Record, Status};
use faultline_api::{CLEAN_FINALIZER, Invalid, UNTIL};
use faultline_client::Error;
use faultline_plan::failed_containers::Wait;
use faultline_plan::faults::{self, Dependencies};
use kube::api::DynamicObject;
use tokio::sync::watch;
use tokio::time::Instant;

use self::failed_pods::FailedPods;
use self::pod_requests::PodRequests;
use self::status_writer::{StatusWriter, Update, Written};
use self::victim_notices::VictimNotices;
use super::decide::{Decision, decide};
use super::input::{Experiment, Snapshot};
use super::records::{Actions, compaction};
use super::{checks, desired_phase, duration, migration};
use crate::controllers::context::Context;
use crate::controllers::needs;
use crate::daemons::{DesiredFaults, NodeFaults, Observation};
use crate::probes::RunningChecks;
use crate::runtime::fetcher::Fetcher;
use crate::runtime::health::PODS;
use crate::runtime::reconcile::{Outcome, Reconciler, Requeue};
use crate::runtime::resolver::Resolver;
use crate::runtime::tracked::{Tracked, has_finalizer};
use crate::runtime::{clock, ownership};

/// How often a failed pod is looked at while its containers stop or start.
const POD_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it withdraws the experiment's faults from the nodes, and leaves its failed pods to
/// `orphaned_pods`.
pub struct ExperimentReconciler {
    context: Arc<Context>,
    kind: &'static Kind,
    uid: String,
    desired_faults: DesiredFaults,
    pod_requests: PodRequests,
    failed_pods: FailedPods,
    /// How soon to reconcile again for the sake of the failed pods.
    pod_poll: Option<Duration>,
    fetcher: Fetcher,
    running_checks: RunningChecks<usize>,
    status_writer: StatusWriter,
    /// This is `None` if Events on victims are turned off.
    victim_notices: Option<VictimNotices>,
    /// A new leader sends nothing to the nodes while any experiment still holds one of these.
    startup_guard: Option<watch::Receiver<()>>,
}

impl Reconciler for ExperimentReconciler {
    type Status = Status;

    const RESYNC_PERIOD: Duration = Duration::from_mins(5);

    async fn reconcile(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
        packed: Status,
    ) -> Outcome {
        let started = Instant::now();
        let has_pods = self.context.health.was_listed(PODS);
        let stored = compaction::unpack(packed.clone(), &self.context.cache.read().cluster);

        let is_chaos_mesh_running = self.context.is_chaos_mesh_running();
        let is_left_to_chaos_mesh = is_chaos_mesh_running && migration::is_from_chaos_mesh(&stored);
        // These two forms of the status name their pods only through the cache.
        let needs_pod_cache =
            !packed.experiment.record_groups.is_empty() || migration::is_from_chaos_mesh(&stored);

        if is_left_to_chaos_mesh
            || (needs_pod_cache && !has_pods)
            || !ownership::may_start(object, &self.context.cache.read())
        {
            self.startup_guard = None;
            return Outcome::idle();
        }
        let spec = object::spec(object).and_then(self.kind.parse);
        let halt = self
            .context
            .halt_for(object, &needs::of_experiment(self.kind, spec.as_ref().ok()));
        let refusal = spec
            .as_ref()
            .ok()
            .and_then(|spec| self.context.safety.refusal(spec, &tracked.namespace));
        let abort = ownership::requested_abort(object, &self.context.cache.read());
        let experiment = Experiment {
            abort: abort.as_deref(),
            halt: halt.as_deref(),
            refusal: refusal.as_deref(),
            ..read(object, spec.as_ref(), &stored)
        };

        self.observe(&experiment).await;
        let is_handing_over = self.context.prober.is_handing_over();
        let decision = self.decide(&experiment, is_handing_over);
        let has_new_results = self
            .act(&experiment, &decision.status, decision.actions)
            .await;

        let notice_due = self.victim_notices.as_mut().and_then(|notices| {
            notices.update(
                object,
                &experiment,
                &decision.status,
                &self.context.cache.read(),
            )
        });

        // Chaos Mesh uses the same finalizer, and would add it again each time that we removed it.
        let is_shared = is_chaos_mesh_running && experiment.has_finalizer && !experiment.deleting;
        let update = Update {
            experiment: &experiment,
            packed: &packed,
            status: decision.status,
            finalizer: decision.finalizer || is_shared,
            events: decision.events,
            started,
        };
        let written = self.status_writer.write(tracked, object, update).await;
        if is_handing_over && matches!(written, Ok(Written::Something | Written::Nothing)) {
            self.running_checks.confirm_handover();
        }
        self.outcome(written, has_new_results)
            .by(decision.wake_at)
            .by(notice_due)
            .within(self.pod_poll)
    }

    async fn stop(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
    ) -> Result<(), Error> {
        self.desired_faults.set(NodeFaults::new());
        self.context.failed_pods.lock().remove(&self.uid);
        self.running_checks = RunningChecks::default();
        if let Some(notices) = &mut self.victim_notices {
            notices.end();
        }
        self.startup_guard = None;
        if object.metadata.deletion_timestamp.is_some() || self.context.uninstalling {
            tracked.set_finalizer(object, false).await?;
        }
        Ok(())
    }
}

impl Drop for ExperimentReconciler {
    fn drop(&mut self) {
        self.context.failed_pods.lock().remove(&self.uid);
    }
}

impl ExperimentReconciler {
    pub fn new(
        context: Arc<Context>,
        kind: &'static Kind,
        tracked: &Tracked,
        startup_guard: Option<watch::Receiver<()>>,
    ) -> Self {
        let trigger = context.triggers.register(&tracked.uid);
        let resolver = Resolver::new(context.target_lookups.clone(), &tracked.namespace, trigger);
        Self {
            desired_faults: context
                .daemons
                .desired_faults(&tracked.uid, &tracked.namespace),
            failed_pods: FailedPods::new(context.daemons.clone(), &tracked.uid),
            pod_poll: None,
            victim_notices: (context.victim_events.clone())
                .map(|events| VictimNotices::new(events, kind.name)),
            context,
            kind,
            uid: tracked.uid.clone(),
            pod_requests: PodRequests::default(),
            fetcher: Fetcher::new(resolver),
            running_checks: RunningChecks::default(),
            status_writer: StatusWriter::default(),
            startup_guard,
        }
    }

    /// Says which changes should trigger a reconcile, runs the checks, and fetches what the cache
    /// does not hold.
    async fn observe(&mut self, experiment: &Experiment<'_>) {
        let context = &self.context;
        let expired = duration::has_expired(experiment, clock::now());
        let is_running = experiment.stored.finished_at.is_none()
            && experiment.abort.is_none()
            && desired_phase::stop_reason(experiment, experiment.stored, expired).is_none();
        let dependencies = match experiment.spec {
            Ok(spec) if is_running => {
                faults::of(spec).dependencies(experiment.namespace, &context.cache.read().cluster)
            }
            _ => Dependencies::default(),
        };
        let predicate = predicate::of(experiment, is_running, &dependencies);
        context.triggers.set_predicate(experiment.uid, predicate);

        self.run_checks(experiment, is_running);
        let context = &self.context;
        let stored = experiment.stored;
        let is_in_force = stored
            .records()
            .iter()
            .any(|record| record.may_be_in_force(false));
        let hosts = is_in_force.then_some(&stored.resolved_hosts);
        self.fetcher
            .fetch(&dependencies, hosts, &context.client, experiment.namespace)
            .await;
    }

    fn run_checks(&mut self, experiment: &Experiment, is_running: bool) {
        let must_run = checks::must_run(experiment, is_running);
        let wanted: Vec<_> = experiment
            .checks()
            .iter()
            .enumerate()
            .filter(|_| must_run)
            .collect();
        let running = &mut self.running_checks;
        running.set_desired(
            &wanted,
            &self.context.prober,
            experiment.namespace,
            experiment.uid,
        );
        let judges = checks::judges(experiment).zip(&experiment.stored.checks);
        for (index, (judge, summary)) in judges.enumerate() {
            running.probe_since(&index, judge.probe_since(summary, clock::now()));
            if checks::is_excused(experiment, judge.check) {
                running.clear_failure(&index);
            }
        }
    }

    fn decide(&mut self, experiment: &Experiment, is_handing_over: bool) -> Decision {
        let context = &self.context;
        let cache = context.cache.read();
        let now = clock::now();
        if !experiment.is_one_shot() {
            let last_done = |record: &Record| self.pod_requests.last_done(record);
            self.failed_pods
                .update(experiment.stored.records(), &cache.cluster, last_done, now);
        }
        let cannot_see_restart = context.health.first_lost([PODS]).is_some();
        let wait = if experiment.deleting || context.uninstalling || cannot_see_restart {
            Wait::ForKills
        } else {
            Wait::ForRestart
        };
        let observe = |record: &Record| match record.via {
            Some(Channel::Daemon) => {
                context
                    .daemons
                    .observe(&record.node, experiment.uid, &record.target())
            }
            _ => Observation {
                state: self.pod_requests.observe(
                    &cache.cluster,
                    record,
                    experiment.is_one_shot(),
                    |done| {
                        self.failed_pods
                            .observe(record, &cache.cluster, done, wait, now)
                    },
                ),
                ..Observation::default()
            },
        };
        let checks = 0..experiment.checks().len();
        let health: Vec<_> = checks
            .clone()
            .map(|index| self.running_checks.health(&index))
            .collect();
        let probes: Vec<_> = checks
            .map(|index| self.running_checks.probes(&index))
            .collect();
        let snapshot = Snapshot {
            now,
            cluster: &cache.cluster,
            has_all_pods: context.health.was_listed(PODS),
            fetched: &self.fetcher.latest,
            health: &health,
            probes: &probes,
            is_handing_over,
            lease: context.lease,
            safety: &context.safety,
            namespace: &context.namespace,
            chaos_mesh_status: context.chaos_mesh_status,
            has_daemon: &|node| context.daemons.has_daemon(node),
            observe: &observe,
        };
        decide(experiment, &snapshot)
    }

    /// Hands the node faults to the daemons' sessions, and sends the pod requests.
    /// Returns whether the next reconcile has a new result to record.
    async fn act(
        &mut self,
        experiment: &Experiment<'_>,
        status: &Status,
        mut actions: Actions,
    ) -> bool {
        let context = &self.context;
        let failed_pods = status
            .records()
            .iter()
            .filter(|record| record.via == Some(Channel::ApiServer))
            .filter(|record| record.may_be_in_force(experiment.is_one_shot()))
            .map(|record| record.pod_uid.clone())
            .collect();
        context
            .failed_pods
            .lock()
            .insert(self.uid.clone(), failed_pods);
        let is_waiting = self.failed_pods.add_kills(
            status.records(),
            &context.cache.read().cluster,
            clock::now(),
            &mut actions.nodes,
        );
        self.pod_poll = is_waiting.then_some(POD_POLL_INTERVAL);
        self.desired_faults.set(actions.nodes);
        self.startup_guard = None;

        let requests = &mut self.pod_requests;
        requests.forget_others(status.records());
        let forgot_a_failure =
            requests.keep_due(&context.cache.read().cluster, &self.uid, &mut actions.pods);
        let has_new_results = requests
            .perform(&context.client, &self.uid, actions.pods)
            .await;
        forgot_a_failure || has_new_results
    }

    fn outcome(&self, written: Result<Written, Error>, has_new_results: bool) -> Outcome {
        let written = match written {
            Ok(written) => written,
            Err(error) => return Outcome::new(Err(error)),
        };
        let outcome = if has_new_results {
            Outcome::new(Ok(Requeue::Now))
        } else if self.pod_requests.has_failures() {
            Outcome::new(Ok(Requeue::WithBackoff))
        } else if written == Written::Something {
            Outcome::new(Ok(Requeue::Now))
        } else {
            Outcome::idle().within(self.fetcher.refresh())
        };
        match written {
            Written::Postponed(wait) => outcome.within(Some(wait)),
            Written::Something | Written::Nothing => outcome,
        }
    }
}

/// What the object itself says about the experiment.
fn read<'a>(
    object: &'a DynamicObject,
    spec: Result<&'a Spec, &'a Invalid>,
    stored: &'a Status,
) -> Experiment<'a> {
    let metadata = &object.metadata;
    Experiment {
        uid: metadata.uid.as_deref().unwrap_or_default(),
        namespace: metadata.namespace.as_deref().unwrap_or_default(),
        generation: metadata.generation.unwrap_or_default(),
        created: object::created_at(object),
        until: object::annotated_time(object, UNTIL),
        deleting: metadata.deletion_timestamp.is_some(),
        forced: is_annotated(object, CLEAN_FINALIZER, "forced"),
        paused: object::is_paused(object),
        abort: None,
        halt: None,
        refusal: None,
        has_finalizer: has_finalizer(object),
        spec,
        stored,
    }
}
