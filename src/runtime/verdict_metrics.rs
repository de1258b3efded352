//! The metrics on verdicts and checks. They are read from the statuses at each scrape, so they
//! survive a change of leader, and go when their object does.

use std::sync::atomic::AtomicU64;

use faultline_api::object;
use faultline_api::schedule::{self, ScheduleStatus};
use faultline_api::values::parse_duration;
use kube::ResourceExt;
use kube::api::DynamicObject;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::cache::Cache;
use super::partial_status;

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Default)]
struct VerdictMetrics {
    verdicts: Family<Labels<3>, Gauge>,
    schedule_runs: Family<Labels<3>, Counter>,
    last_verdict: Family<Labels<3>, Gauge>,
    check_passing: Family<Labels<5>, Gauge>,
    recovery_seconds: Family<Labels<5>, Gauge<f64, AtomicU64>>,
}

impl VerdictMetrics {
    fn add_schedule(&self, schedule: &DynamicObject) {
        let Ok(status) = object::status::<ScheduleStatus>(schedule) else {
            return;
        };
        for (verdict, count) in status.verdicts.by_verdict() {
            let labels = [
                ("namespace", schedule.namespace().unwrap_or_default()),
                ("schedule", schedule.name_any()),
                ("verdict", format!("{verdict:?}")),
            ];
            self.schedule_runs.get_or_create(&labels).inc_by(count);
            self.last_verdict
                .get_or_create(&labels)
                .set((status.last_verdict == Some(verdict)).into());
        }
    }

    fn add_run(&self, kind: &str, run: &DynamicObject) {
        let namespace = ("namespace", run.namespace().unwrap_or_default());
        let kind = ("kind", kind.to_owned());
        if let Ok(Some(ending)) = partial_status::ending(run) {
            let verdict = ("verdict", format!("{:?}", ending.verdict));
            self.verdicts
                .get_or_create(&[namespace.clone(), kind.clone(), verdict])
                .inc();
        }
        for (step, check) in partial_status::checks(run).unwrap_or_default() {
            let labels = [
                namespace.clone(),
                kind.clone(),
                ("name", run.name_any()),
                ("step", step),
                ("check", check.name),
            ];
            if check.last_probe_at.is_some() {
                self.check_passing
                    .get_or_create(&labels)
                    .set((check.consecutive_failures == 0).into());
            }
            if let Ok(time) = parse_duration(&check.time_to_recover) {
                self.recovery_seconds
                    .get_or_create(&labels)
                    .set(time.as_secs_f64());
            }
        }
    }
}

pub fn register(registry: &mut Registry, cache: Option<&Cache>) {
    let metrics = VerdictMetrics::default();
    for (kind, objects) in cache.iter().flat_map(|cache| &cache.objects) {
        for object in objects.all() {
            if kind == schedule::KIND {
                metrics.add_schedule(object);
            } else {
                metrics.add_run(kind, object);
            }
        }
    }
    registry.register(
        "faultline_verdicts",
        "Finished experiments and Workflows that still exist, by verdict",
        metrics.verdicts,
    );
    registry.register(
        "faultline_schedule_runs",
        "A Schedule's finished runs, by verdict",
        metrics.schedule_runs,
    );
    registry.register(
        "faultline_schedule_last_verdict",
        "Whether this is the verdict of a Schedule's last run",
        metrics.last_verdict,
    );
    registry.register(
        "faultline_check_passing",
        "Whether a check's last stored probe succeeded",
        metrics.check_passing,
    );
    registry.register(
        "faultline_check_recovery_seconds",
        "The time to recover that a recovery check measured",
        metrics.recovery_seconds,
    );
}
