//! The controller's Prometheus metrics. Those that start with `chaos_` have Chaos Mesh's names and
//! labels.

use std::sync::LazyLock;

use faultline_api::kinds::Kind;
use faultline_api::status::Phase;
use faultline_api::{schedule, workflow};
use kube::ResourceExt;
use kube::api::DynamicObject;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::cache::Cache;
use super::health::Health;
use super::{alert_metrics, partial_status, verdict_metrics};

type Labels<const N: usize> = [(&'static str, String); N];
type ByKind<M> = Family<Labels<1>, M>;

pub struct Metrics {
    pub inject_seconds: ByKind<Histogram>,
    pub recover_seconds: ByKind<Histogram>,
    pub errors: ByKind<Counter>,
    pub matched_packets: ByKind<Counter>,
    pub queue_depth: Gauge,
    pub events: Family<Labels<3>, Counter>,
    pub victim_events: Family<Labels<1>, Counter>,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    inject_seconds: Family::new_with_constructor(faultline_telemetry::seconds_histogram),
    recover_seconds: Family::new_with_constructor(faultline_telemetry::seconds_histogram),
    errors: Family::default(),
    matched_packets: Family::default(),
    queue_depth: Gauge::default(),
    events: Family::default(),
    victim_events: Family::default(),
});

pub fn kind(name: &str) -> Labels<1> {
    [("kind", name.into())]
}

/// A guard that counts one object in the queue depth until it is dropped.
pub struct QueueEntry(());

impl QueueEntry {
    pub fn new() -> Self {
        METRICS.queue_depth.inc();
        Self(())
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        METRICS.queue_depth.dec();
    }
}

/// The `phase` label of an experiment, by `status.phase`.
fn phase_label(experiment: &DynamicObject) -> &'static str {
    match partial_status::phase(experiment) {
        Ok(None | Some(Phase::Pending)) => "Pending",
        Ok(Some(Phase::Injecting)) => "Injecting",
        Ok(Some(Phase::Running)) => "Running",
        Ok(Some(Phase::Paused)) => "Paused",
        Ok(Some(Phase::Recovering)) => "Recovering",
        Ok(Some(Phase::Finished)) => "Finished",
        Ok(Some(Phase::Failed)) => "Failed",
        Err(_) => "Unknown",
    }
}

/// The `phase` label that Chaos Mesh would give the experiment.
fn chaos_mesh_phase(experiment: &DynamicObject) -> &'static str {
    match partial_status::phase(experiment) {
        _ if experiment.metadata.deletion_timestamp.is_some() => "deleting",
        Ok(Some(Phase::Paused)) => "paused",
        Ok(Some(Phase::Finished | Phase::Failed)) => "finished",
        Ok(Some(Phase::Running)) => "running",
        _ => "injecting",
    }
}

/// The gauges that are counted afresh from the cache at each scrape.
#[derive(Default)]
struct ObjectCounts {
    by_chaos_mesh_phase: Family<Labels<3>, Gauge>,
    by_phase: Family<Labels<3>, Gauge>,
    schedules: Family<Labels<1>, Gauge>,
    workflows: Family<Labels<1>, Gauge>,
}

fn count_objects(cache: &Cache) -> ObjectCounts {
    let counts = ObjectCounts::default();
    for (kind, objects) in &cache.objects {
        for object in objects.all() {
            let namespace = ("namespace", object.namespace().unwrap_or_default());
            let labels = |phase: &str| {
                [
                    namespace.clone(),
                    ("kind", kind.clone()),
                    ("phase", phase.into()),
                ]
            };
            if kind == schedule::KIND {
                counts.schedules.get_or_create(&[namespace]).inc();
            } else if kind == workflow::KIND {
                counts.workflows.get_or_create(&[namespace]).inc();
            } else if Kind::named(kind).is_some() {
                counts
                    .by_chaos_mesh_phase
                    .get_or_create(&labels(chaos_mesh_phase(object)))
                    .inc();
                counts
                    .by_phase
                    .get_or_create(&labels(phase_label(object)))
                    .inc();
            }
        }
    }
    counts
}

/// Builds the registry for one scrape. `cache` is `None` unless this replica leads.
pub fn registry(cache: Option<&Cache>, health: &Health) -> Registry {
    let counts = cache.map(count_objects).unwrap_or_default();
    let mut registry = Registry::default();
    register_chaos_mesh_metrics(&mut registry, &counts);
    register_faultline_metrics(&mut registry, &counts, cache.is_some());
    register_watch_metrics(&mut registry, health);
    verdict_metrics::register(&mut registry, cache);
    alert_metrics::register(&mut registry, cache);
    registry
}

fn register_watch_metrics(registry: &mut Registry, health: &Health) {
    let synced = Family::<Labels<1>, Gauge>::default();
    let unreadable = Family::<Labels<1>, Gauge>::default();
    for (resource, is_synced, skipped) in health.summary() {
        let labels = [("resource", resource)];
        synced.get_or_create(&labels).set(is_synced.into());
        unreadable
            .get_or_create(&labels)
            .set(skipped.try_into().unwrap_or(i64::MAX));
    }
    registry.register(
        "faultline_resource_synced",
        "Whether the leader's cache of a resource is current",
        synced,
    );
    registry.register(
        "faultline_unreadable_objects",
        "Objects that are skipped because they cannot be decoded",
        unreadable,
    );
}

fn register_chaos_mesh_metrics(registry: &mut Registry, counts: &ObjectCounts) {
    registry.register(
        "chaos_controller_manager_chaos_experiments",
        "Experiments, by Chaos Mesh's phases",
        counts.by_chaos_mesh_phase.clone(),
    );
    registry.register(
        "chaos_controller_manager_chaos_schedules",
        "Schedules",
        counts.schedules.clone(),
    );
    registry.register(
        "chaos_controller_manager_chaos_workflows",
        "Workflows",
        counts.workflows.clone(),
    );
    registry.register(
        "chaos_controller_manager_emitted_event",
        "Kubernetes Events",
        METRICS.events.clone(),
    );
}

fn register_faultline_metrics(registry: &mut Registry, counts: &ObjectCounts, is_leader: bool) {
    let leader = Gauge::<i64>::default();
    leader.set(is_leader.into());
    registry.register(
        "faultline_experiments",
        "Experiments, by status.phase",
        counts.by_phase.clone(),
    );
    registry.register("faultline_leader", "Whether this replica leads", leader);
    registry.register(
        "faultline_inject_seconds",
        "From choosing targets to all being injected",
        METRICS.inject_seconds.clone(),
    );
    registry.register(
        "faultline_recover_seconds",
        "From stopping to nothing being in force",
        METRICS.recover_seconds.clone(),
    );
    registry.register(
        "faultline_reconcile_errors",
        "Reconciles that failed, conflicts aside",
        METRICS.errors.clone(),
    );
    registry.register(
        "faultline_reconcile_queue_depth",
        "Objects being reconciled or waiting for a retry",
        METRICS.queue_depth.clone(),
    );
    registry.register(
        "faultline_matched_packets",
        "Packets that faults have applied to",
        METRICS.matched_packets.clone(),
    );
    registry.register(
        "faultline_victim_events",
        "Events on victims that were sent, failed, or were dropped from a full queue",
        METRICS.victim_events.clone(),
    );
}
