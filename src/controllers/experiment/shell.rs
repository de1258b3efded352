//! The I/O around one experiment's controllers: observe, decide, act. It never waits for a node.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use kube::{ResourceExt, api::DynamicObject};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    Subject, World, candidates, desired_phase, duration, inheritance,
    pass::{self, Decision},
    pod_work::PodWork,
};
use crate::{
    api::{
        CLEAN_FINALIZER, FINALIZER, PAUSE, PAUSED_BY_SCHEDULE,
        selector::Selector,
        status::{Channel, Record, Status},
        values::Time,
    },
    cluster::{
        self, Backoff,
        events::Event,
        object::{self, Tracked, is_annotated},
        resolver::{self, Resolver},
        wakers::Change,
    },
    controllers::{Context, schedule},
    faults::{Hosts, Needs},
    kinds::Kind,
    nodes::{Claim, Observation},
};

/// Nothing should depend on this. It bounds the harm of a wake-up that was missed.
const AT_REST: Duration = Duration::from_mins(5);
/// The least time between passes that only a change elsewhere asked for.
const PACE: Duration = Duration::from_millis(5);

struct Shell {
    context: Arc<Context>,
    kind: &'static Kind,
    tracked: Tracked,
    claim: Claim,
    pod_work: PodWork,
    resolver: Resolver,
    backoff: Backoff,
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
    let claim = context.nodes.claim(&tracked.uid);
    let (pod_work, resolver, backoff) = Default::default();
    let mut shell = Shell { context: context.clone(), kind, tracked, claim, pod_work, resolver, backoff, unplaced };
    loop {
        let Some(object) = shell.tracked.latest(&context.view.read()) else { break };
        let started = tokio::time::Instant::now();
        let pause = match object::status(&object) {
            Ok(stored) => shell.pass(&object, &stored).await,
            Err(error) => shell.stand_back(&object, &error).await,
        };
        if !pause.is_zero() && timeout(pause, wake.notified()).await.is_ok() {
            sleep(PACE.saturating_sub(started.elapsed())).await;
        }
    }
    context.failed_pods.lock().remove(&shell.tracked.uid);
}

impl Shell {
    /// Returns how long to wait for the next one.
    async fn pass(&mut self, object: &Arc<DynamicObject>, stored: &Status) -> Duration {
        if *stored == Status::default() && !schedule::may_start(object, &self.context.view.read()) {
            self.unplaced = None;
            return AT_REST;
        }
        let spec = (self.kind.parse)(&object.data["spec"]);
        let (halt, has_rival) = (self.context.halt(), !self.context.view.read().rivals.is_empty());
        if has_rival && inheritance::is_chaos_meshs(stored) {
            self.unplaced = None;
            return AT_REST;
        }
        let refusal = spec.as_ref().ok().and_then(|spec| self.context.safety.refusal(spec, &self.tracked.namespace));
        let subject = Subject {
            uid: object.metadata.uid.as_deref().unwrap_or_default(),
            namespace: object.metadata.namespace.as_deref().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            created: object::created_at(object),
            deleting: object.metadata.deletion_timestamp.is_some(),
            forced: is_annotated(object, CLEAN_FINALIZER, "forced"),
            paused: is_annotated(object, PAUSE, "true") || is_annotated(object, PAUSED_BY_SCHEDULE, "true"),
            halt: halt.as_deref(),
            refusal: refusal.as_deref(),
            has_finalizer: object.finalizers().iter().any(|finalizer| finalizer == FINALIZER),
            spec: spec.as_ref(),
            stored,
        };
        let hosts = self.gather(&subject).await;
        let Decision { status, finalizer, mut orders, events, wake_at } = self.decide(&subject, &hosts);

        let in_force = status
            .records()
            .iter()
            .filter(|record| record.via == Some(Channel::ApiServer) && record.may_be_in_force(subject.is_one_shot()));
        self.context
            .failed_pods
            .lock()
            .insert(subject.uid.into(), in_force.map(|record| record.pod_uid.clone()).collect());
        self.claim.place(orders.nodes);
        self.unplaced = None;
        self.pod_work.forget_others(status.records());
        let mut has_news = self.pod_work.keep_due(&self.context.view.read(), subject.uid, &mut orders.pods);
        has_news |= self.pod_work.perform(&self.context.client, subject.uid, orders.pods).await;

        // Chaos Mesh uses the same finalizer, and would put it back for ever.
        let finalizer = finalizer || (has_rival && subject.has_finalizer && !subject.deleting);
        let stored_all = self.store(object, &subject, &status, finalizer, events).await;
        let until_deadline = wake_at.map_or(AT_REST, |time| time.since(Time::now()) + Duration::from_millis(1));
        let pause = match stored_all {
            Err(error) => {
                if !error.is_stale() {
                    tracing::warn!(kind = self.kind.name, namespace = subject.namespace, name = self.tracked.name, %error, "cannot write");
                }
                self.backoff.next()
            }
            _ if self.pod_work.has_failures() && !has_news => self.backoff.next(),
            Ok(wrote) if wrote || has_news => Duration::ZERO,
            Ok(_) => {
                self.backoff.reset();
                if hosts.is_empty() { AT_REST } else { resolver::REFRESH }
            }
        };
        pause.min(until_deadline)
    }

    /// Says what changes should wake us, and fetches what the view lacks.
    async fn gather(&mut self, subject: &Subject<'_>) -> Hosts {
        let expired = duration::decide(subject, Time::now()).expired;
        let is_running = subject.stored.finished_at.is_none()
            && desired_phase::decide(subject, expired, subject.stored.records()).is_none();
        let spec = subject.spec.ok().filter(|_| is_running);
        let needs = spec.map(|spec| spec.fault.needs(subject.namespace, &self.context.view.read())).unwrap_or_default();
        self.context.wakers.set_interest(subject.uid, interest(subject, is_running, &needs));
        self.resolver.resolve(&needs.hosts).await
    }

    fn decide(&self, subject: &Subject, hosts: &Hosts) -> Decision {
        let Context { view, nodes, namespace, safety, .. } = &*self.context;
        let view = view.read();
        let observe = |record: &Record| match record.via {
            Some(Channel::Daemon) => nodes.observe(&record.node, subject.uid, &record.target()),
            _ => Observation {
                delivery: self.pod_work.observe(&view, subject.uid, record, subject.is_one_shot()),
                ..Observation::default()
            },
        };
        let has_daemon = |node: &str| nodes.has_daemon(node);
        pass::decide(
            subject,
            &World {
                now: Time::now(),
                view: &view,
                hosts,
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
        subject: &Subject<'_>,
        status: &Status,
        finalizer: bool,
        events: Vec<Event>,
    ) -> Result<bool, cluster::Error> {
        let mut latest = object.clone();
        if finalizer && !subject.has_finalizer {
            latest = self.tracked.set_finalizer(&latest, FINALIZER, true).await?;
        }
        if status != subject.stored {
            match self.tracked.write_status(&latest, status).await {
                Ok(written) => {
                    for event in events {
                        event.publish(&self.context.client, &self.tracked.resource, object);
                    }
                    latest = written;
                }
                // A status that the API server will not take must not keep the object from going.
                Err(error) if subject.deleting && !finalizer && !error.is_stale() => {}
                Err(error) => return Err(error),
            }
        }
        if !finalizer && subject.has_finalizer {
            latest = self.tracked.set_finalizer(&latest, FINALIZER, false).await?;
        }
        // Its last finalizer gone, the object is too, and there is nothing to do but wait for the watch.
        Ok(!Arc::ptr_eq(&latest, object) && (finalizer || !subject.deleting))
    }

    /// A status that we cannot read may be a newer release's. It is left whole, with nothing in force.
    async fn stand_back(&mut self, object: &DynamicObject, error: &serde_json::Error) -> Duration {
        self.claim.place(crate::nodes::NodeOrders::new());
        self.context.failed_pods.lock().remove(&self.tracked.uid);
        self.unplaced = None;
        if object.metadata.deletion_timestamp.is_none() {
            let message = format!(
                "nothing is injected, since the status cannot be read: {error}; delete the experiment and create it again"
            );
            Event::warning("Failed", message).publish(&self.context.client, &self.tracked.resource, object);
        } else if self.tracked.set_finalizer(object, FINALIZER, false).await.is_err() {
            return self.backoff.next();
        }
        AT_REST
    }
}

fn interest(subject: &Subject, is_running: bool, needs: &Needs) -> impl Fn(Change) -> bool + Send + 'static {
    let records = if subject.stored.finished_at.is_some() { &[] } else { subject.stored.records() };
    let victims: HashSet<String> = records.iter().map(|record| record.pod_uid.clone()).collect();
    let groups = || subject.groups().filter(|_| is_running).map(|(_, group)| &group.selector);
    let scope: BTreeSet<String> =
        groups().flat_map(|selector| selector.scope(subject.namespace)).map(str::to_owned).collect();
    let searches: Vec<Selector> = groups().filter(|_| records.is_empty() || subject.follows_pods()).cloned().collect();
    let services: BTreeSet<String> =
        scope.iter().filter(|_| needs.services).chain(&needs.service_namespaces).cloned().collect();
    move |change| match change {
        Change::Pod(pod) => {
            victims.contains(&*pod.uid)
                || (scope.contains(&*pod.namespace)
                    && searches.iter().any(|selector| candidates::may_match(selector, pod)))
        }
        Change::Nodes => {
            searches.iter().any(|selector| !selector.nodes.is_empty() || !selector.node_selectors.is_empty())
        }
        Change::Namespaces => !searches.is_empty(),
        Change::Services(namespace) => services.contains(namespace),
        Change::Daemons => !victims.is_empty(),
    }
}
