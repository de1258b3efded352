//! What the controllers of an experiment decide from.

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

/// An experiment as it is stored.
#[derive(Clone, Copy)]
#[allow(
    clippy::struct_excessive_bools,
    reason = "each is an independent fact about the object"
)]
pub struct Experiment<'a> {
    pub uid: &'a str,
    pub namespace: &'a str,
    pub generation: i64,
    pub created: Time,
    pub deleting: bool,
    /// Its deletion need not wait for recovery.
    pub forced: bool,
    pub paused: bool,
    /// Why every experiment in the cluster is held back, if it is.
    pub halt: Option<&'a str>,
    /// The safety limit that it is over.
    pub refusal: Option<&'a str>,
    pub has_finalizer: bool,
    pub spec: Result<&'a Spec, &'a Invalid>,
    pub stored: &'a Status,
}

impl Experiment<'_> {
    pub fn is_one_shot(&self) -> bool {
        self.spec.is_ok_and(|spec| spec.one_shot)
    }

    pub fn checks(&self) -> &[Check] {
        self.spec.map_or(&[], |spec| &spec.common.checks)
    }

    pub fn follows_pods(&self) -> bool {
        self.spec.is_ok_and(|spec| spec.common.follow_pods)
    }

    /// Once a kill is on its way it names one container for good, and never its successor.
    pub fn container_id<'a>(&self, record: &'a Record, pod: Option<&'a Pod>) -> &'a str {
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
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &PodSelection)> {
        self.spec.into_iter().flat_map(Spec::groups)
    }
}

/// Everything else that a decision may depend on.
pub struct Snapshot<'a> {
    pub now: Time,
    pub cluster: &'a ClusterState,
    pub fetched: &'a FetchedDependencies,
    /// Of each of the spec's checks.
    pub health: &'a [Health],
    pub probe_results: &'a [Vec<ProbeResult>],
    pub safety: &'a Safety,
    /// Faultline's own.
    pub namespace: &'a str,
    pub has_daemon: &'a dyn Fn(&str) -> bool,
    pub observe: &'a dyn Fn(&Record) -> Observation,
}

impl<'a> Snapshot<'a> {
    pub fn live_pod(&self, record: &Record) -> Option<&'a Pod> {
        self.cluster
            .pod(record.pod(), &record.pod_uid)
            .filter(|pod| !pod.is_completed())
    }
}
