//! The I/O around one experiment's controllers: observe, decide, act. It never waits for a node.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::kinds::Kind;
use faultline_api::object::{self, is_annotated};
use faultline_api::status::{Channel, Phase, Record, Status};
use faultline_api::{CLEAN_FINALIZER, FINALIZER};
use faultline_plan::faults;
use kube::ResourceExt;
use kube::api::DynamicObject;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::decide::Decision;
use super::phase_timer::PhaseTimer;
use super::pod_requests::PodRequests;
use super::{
    Experiment, Snapshot, compaction, decide, desired_phase, duration, migration, predicate,
};
use crate::controllers::Context;
use crate::daemons::{DesiredFaults, Observation};
use crate::probes::RunningChecks;
use crate::runtime::backoff::Backoff;
use crate::runtime::events::Event;
use crate::runtime::fetcher::Fetcher;
use crate::runtime::metrics::{self, Busy, METRICS};
use crate::runtime::tracked::Tracked;
use crate::runtime::{clock, ownership};

/// Nothing should depend on this. It bounds the harm of a wake-up that was missed.
const RESYNC_PERIOD: Duration = Duration::from_mins(5);
/// The least time between passes that only a change elsewhere asked for.
const PACE: Duration = Duration::from_millis(2);
/// The least time between writes that only show progress, so that their number does not grow with the nodes.
const PROGRESS: Duration = Duration::from_millis(500);

struct Shell {
    context: Arc<Context>,
    kind: &'static Kind,
    tracked: Tracked,
    desired_faults: DesiredFaults,
    pod_requests: PodRequests,
    fetcher: Fetcher,
    running_checks: RunningChecks<usize>,
    backoff: Backoff,
    phase_timer: PhaseTimer,
    pass_started: Instant,
    last_write: Option<Instant>,
    /// During a pass, and until one has succeeded.
    busy: Option<Busy>,
    /// While any of these exists, nothing is sent to the nodes.
    unplaced: Option<watch::Receiver<()>>,
}

/// Runs until the object has gone, which withdraws whatever it still had in force.
pub async fn run(
    context: Arc<Context>,
    kind: &'static Kind,
    tracked: Tracked,
    wake: Arc<Notify>,
    unplaced: Option<watch::Receiver<()>>,
) {
    let desired_faults = context.nodes.desired_faults(&tracked.uid);
    let (pod_requests, fetcher, running_checks, backoff, phase_timer, last_write, busy) =
        Default::default();
    let (pass_started, context) = (Instant::now(), &context);
    let mut shell = Shell {
        context: context.clone(),
        kind,
        tracked,
        desired_faults,
        pod_requests,
        fetcher,
        running_checks,
        backoff,
        phase_timer,
        pass_started,
        last_write,
        busy,
        unplaced,
    };
    loop {
        let Some(object) = shell.tracked.latest(&context.cache.read()) else {
            break;
        };
        (shell.pass_started, shell.busy) = (Instant::now(), Some(Busy::new()));
        let pause = match object::status(&object) {
            Ok(packed) => shell.pass(&object, &packed).await,
            Err(error) => shell.stand_back(&object, &error).await,
        };
        shell.busy.take_if(|_| !shell.backoff.is_retrying());
        if !pause.is_zero()
            && timeout(pause, wake.notified()).await.is_ok()
            && shell.pass_started.elapsed() < PACE
        {
            sleep(PACE).await;
        }
    }
    context.failed_pods.lock().remove(&shell.tracked.uid);
}

impl Shell {
    /// Returns how long to wait for the next one.
    async fn pass(&mut self, object: &Arc<DynamicObject>, packed: &Status) -> Duration {
        let stored = &compaction::unpack(packed.clone(), &self.context.cache.read().cluster);
        if !ownership::may_start(object, &self.context.cache.read()) {
            self.unplaced = None;
            return RESYNC_PERIOD;
        }
        let spec = (self.kind.parse)(&object.data["spec"]);
        let (halt, has_rival) = (
            self.context.halt(),
            !self.context.cache.read().chaos_mesh_controllers.is_empty(),
        );
        if has_rival && migration::is_from_chaos_mesh(stored) {
            self.unplaced = None;
            return RESYNC_PERIOD;
        }
        let refusal = spec
            .as_ref()
            .ok()
            .and_then(|spec| self.context.safety.refusal(spec, &self.tracked.namespace));
        let experiment = Experiment {
            uid: object.metadata.uid.as_deref().unwrap_or_default(),
            namespace: object.metadata.namespace.as_deref().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            created: object::created_at(object),
            deleting: object.metadata.deletion_timestamp.is_some(),
            forced: is_annotated(object, CLEAN_FINALIZER, "forced"),
            paused: object::is_paused(object),
            halt: halt.as_deref(),
            refusal: refusal.as_deref(),
            has_finalizer: object
                .finalizers()
                .iter()
                .any(|finalizer| finalizer == FINALIZER),
            spec: spec.as_ref(),
            stored,
        };
        self.gather(&experiment).await;
        let Decision {
            status,
            finalizer,
            mut orders,
            events,
            wake_at,
        } = self.decide(&experiment);

        let in_force = status.records().iter().filter(|record| {
            record.via == Some(Channel::ApiServer)
                && record.may_be_in_force(experiment.is_one_shot())
        });
        self.context.failed_pods.lock().insert(
            experiment.uid.into(),
            in_force.map(|record| record.pod_uid.clone()).collect(),
        );
        self.desired_faults.place(orders.nodes);
        self.unplaced = None;
        self.pod_requests.forget_others(status.records());
        let mut has_news = self.pod_requests.keep_due(
            &self.context.cache.read().cluster,
            experiment.uid,
            &mut orders.pods,
        );
        has_news |= self
            .pod_requests
            .perform(&self.context.client, experiment.uid, orders.pods)
            .await;

        // Chaos Mesh uses the same finalizer, and would put it back for ever.
        let finalizer =
            finalizer || (has_rival && experiment.has_finalizer && !experiment.deleting);
        let is_progress = matches!(status.phase, Some(Phase::Injecting | Phase::Recovering))
            && status.phase == stored.phase
            && events.is_empty()
            && finalizer == experiment.has_finalizer;
        let wait = self
            .last_write
            .filter(|_| is_progress)
            .map_or(Duration::ZERO, |at| PROGRESS.saturating_sub(at.elapsed()));
        let changed = Some(compaction::pack(status)).filter(|status| status != packed);
        let put_off = Some(wait).filter(|wait| changed.is_some() && !wait.is_zero());
        let stored_all = self
            .store(
                object,
                &experiment,
                changed.filter(|_| put_off.is_none()),
                finalizer,
                events,
            )
            .await;
        let until_deadline = wake_at.map_or(RESYNC_PERIOD, |time| {
            time.since(clock::now()) + Duration::from_millis(1)
        });
        let pause = match stored_all {
            Err(error) => {
                if !error.is_stale() {
                    METRICS
                        .errors
                        .get_or_create(&metrics::kind(self.kind.name))
                        .inc();
                    tracing::warn!(kind = self.kind.name, namespace = experiment.namespace, name = self.tracked.name, %error, "cannot write");
                }
                self.backoff.next()
            }
            _ if self.pod_requests.has_failures() && !has_news => self.backoff.next(),
            Ok(wrote) if wrote || has_news => Duration::ZERO,
            Ok(_) => {
                self.backoff.reset();
                self.fetcher.refresh().unwrap_or(RESYNC_PERIOD)
            }
        };
        pause
            .min(until_deadline)
            .min(put_off.unwrap_or(RESYNC_PERIOD))
    }

    /// Says what changes should wake us, and fetches what the view lacks.
    async fn gather(&mut self, experiment: &Experiment<'_>) {
        let expired = duration::decide(experiment, clock::now()).expired;
        let is_running = experiment.stored.finished_at.is_none()
            && desired_phase::decide(experiment, expired, experiment.stored.records()).is_none();
        let spec = experiment.spec.ok().filter(|_| is_running);
        let dependencies = spec
            .map(|spec| {
                faults::of(spec)
                    .dependencies(experiment.namespace, &self.context.cache.read().cluster)
            })
            .unwrap_or_default();
        self.context.triggers.set_predicate(
            experiment.uid,
            predicate::of(experiment, is_running, &dependencies),
        );
        let checks: Vec<_> = experiment
            .checks()
            .iter()
            .enumerate()
            .filter(|_| is_running)
            .collect();
        self.running_checks.keep(
            &checks,
            &self.context.prober,
            experiment.namespace,
            experiment.uid,
        );
        self.fetcher
            .fetch(&dependencies, &self.context.client, experiment.namespace)
            .await;
    }

    fn decide(&self, experiment: &Experiment) -> Decision {
        let Context {
            cache,
            nodes,
            namespace,
            safety,
            ..
        } = &*self.context;
        let cache = cache.read();
        let observe = |record: &Record| match record.via {
            Some(Channel::Daemon) => nodes.observe(&record.node, experiment.uid, &record.target()),
            _ => Observation {
                state: self.pod_requests.observe(
                    &cache.cluster,
                    experiment.uid,
                    record,
                    experiment.is_one_shot(),
                ),
                ..Observation::default()
            },
        };
        let has_daemon = |node: &str| nodes.has_daemon(node);
        decide::decide(
            experiment,
            &Snapshot {
                now: clock::now(),
                cluster: &cache.cluster,
                fetched: &self.fetcher.latest,
                health: &(0..experiment.checks().len())
                    .map(|index| self.running_checks.health(&index))
                    .collect::<Vec<_>>(),
                probe_results: &(0..experiment.checks().len())
                    .map(|index| self.running_checks.probe_results(&index))
                    .collect::<Vec<_>>(),
                safety,
                namespace,
                has_daemon: &has_daemon,
                observe: &observe,
            },
        )
    }

    /// The finalizer goes on before the status that needs it and comes off after, so a crash between
    /// the writes leaves it held. Returns whether anything was written.
    async fn store(
        &mut self,
        object: &Arc<DynamicObject>,
        experiment: &Experiment<'_>,
        status: Option<Status>,
        finalizer: bool,
        events: Vec<Event>,
    ) -> Result<bool, faultline_client::Error> {
        let mut latest = object.clone();
        if finalizer && !experiment.has_finalizer {
            latest = self.tracked.set_finalizer(&latest, FINALIZER, true).await?;
        }
        if let Some(status) = &status {
            match self.tracked.write_status(&latest, status).await {
                Ok(written) => {
                    self.last_write = Some(Instant::now());
                    self.phase_timer.note(
                        self.kind.name,
                        experiment.stored,
                        status,
                        self.pass_started,
                    );
                    for event in events {
                        event.publish(&self.context.client, &self.tracked.resource, object);
                    }
                    latest = written;
                }
                // A status that the API server will not take must not keep the object from going.
                Err(error) if experiment.deleting && !finalizer && !error.is_stale() => {}
                Err(error) => return Err(error),
            }
        }
        if !finalizer && experiment.has_finalizer {
            latest = self
                .tracked
                .set_finalizer(&latest, FINALIZER, false)
                .await?;
        }
        Ok(!Arc::ptr_eq(&latest, object))
    }

    /// A status that we cannot read may be a newer release's. It is left whole, with nothing in force.
    async fn stand_back(&mut self, object: &DynamicObject, error: &serde_json::Error) -> Duration {
        self.desired_faults.place(crate::daemons::NodeFaults::new());
        self.context.failed_pods.lock().remove(&self.tracked.uid);
        self.unplaced = None;
        if object.metadata.deletion_timestamp.is_none() && !self.context.uninstalling {
            let message = format!(
                "nothing is injected, since the status cannot be read: {error}; delete the experiment and create it again"
            );
            Event::warning("Failed", message).publish(
                &self.context.client,
                &self.tracked.resource,
                object,
            );
        } else if self
            .tracked
            .set_finalizer(object, FINALIZER, false)
            .await
            .is_err()
        {
            return self.backoff.next();
        }
        RESYNC_PERIOD
    }
}
