//! The controllers of an experiment, for every kind.
//!
//! Each is a synchronous function that owns some fields of the status. `pass` folds them into one
//! decision, and `shell` carries it out.

mod checks;
mod compaction;
mod deletion;
mod desired_phase;
mod duration;
mod events;

mod actions;
mod decide;
mod migration;
mod packets;
mod planning;
mod pod_requests;
mod predicate;
mod records;

mod phase_timer;
mod reconciler;
mod summary;
#[cfg(test)]
mod tests;

use faultline_api::Invalid;
use faultline_api::check::Check;
use faultline_api::kinds::Spec;
use faultline_api::selector::PodSelection;
use faultline_api::status::{Record, Status};
use faultline_api::values::Time;
use faultline_plan::cluster::pod::Pod;
use faultline_plan::cluster::state::ClusterState;
use faultline_plan::faults::FetchedDependencies;
use faultline_plan::history::ProbeResult;
use faultline_plan::safety::Safety;

use crate::daemons::Observation;
use crate::probes::Health;

pub use self::reconciler::run;

/// An experiment as it is stored.
#[derive(Clone, Copy)]
#[allow(
    clippy::struct_excessive_bools,
    reason = "each is an independent fact about the object"
)]
struct Experiment<'a> {
    uid: &'a str,
    namespace: &'a str,
    generation: i64,
    created: Time,
    deleting: bool,
    /// Its deletion need not wait for recovery.
    forced: bool,
    paused: bool,
    /// Why every experiment in the cluster is held back, if it is.
    halt: Option<&'a str>,
    /// The safety limit that it is over.
    refusal: Option<&'a str>,
    has_finalizer: bool,
    spec: Result<&'a Spec, &'a Invalid>,
    stored: &'a Status,
}

impl Experiment<'_> {
    fn is_one_shot(&self) -> bool {
        self.spec.is_ok_and(|spec| spec.one_shot)
    }

    fn checks(&self) -> &[Check] {
        self.spec.map_or(&[], |spec| &spec.common.checks)
    }

    fn follows_pods(&self) -> bool {
        self.spec.is_ok_and(|spec| spec.common.follow_pods)
    }

    /// Once a kill is on its way it names one container for good, and never its successor.
    fn container_id<'a>(&self, record: &'a Record, pod: Option<&'a Pod>) -> &'a str {
        if self.is_one_shot() && !record.container_id.is_empty() {
            return &record.container_id;
        }
        record
            .container()
            .zip(pod)
            .and_then(|(name, pod)| pod.container_id(name))
            .unwrap_or_default()
    }

    /// Each with its `selectorKey`.
    fn groups(&self) -> impl Iterator<Item = (&'static str, &PodSelection)> {
        self.spec.into_iter().flat_map(Spec::groups)
    }
}

/// Everything else that a decision may depend on.
struct Snapshot<'a> {
    now: Time,
    cluster: &'a ClusterState,
    fetched: &'a FetchedDependencies,
    /// Of each of the spec's checks.
    health: &'a [Health],
    probe_results: &'a [Vec<ProbeResult>],
    safety: &'a Safety,
    /// Faultline's own.
    namespace: &'a str,
    has_daemon: &'a dyn Fn(&str) -> bool,
    observe: &'a dyn Fn(&Record) -> Observation,
}

impl<'a> Snapshot<'a> {
    fn live_pod(&self, record: &Record) -> Option<&'a Pod> {
        self.cluster
            .pod(record.pod(), &record.pod_uid)
            .filter(|pod| !pod.is_completed())
    }
}
