//! What the controllers of an experiment decide from.

use std::time::Duration;

use faultline_api::Invalid;
use faultline_api::check::Check;
use faultline_api::kinds::Spec;
use faultline_api::selector::PodSelection;
use faultline_api::status::{Record, Status};
use faultline_api::values::Time;
use faultline_plan::cluster::pod::Pod;
use faultline_plan::cluster::state::ClusterState;
use faultline_plan::evidence::Probes;
use faultline_plan::faults::FetchedDependencies;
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
    /// When its Workflow has told it to end.
    pub until: Option<Time>,
    pub deleting: bool,
    /// Whether its deletion may go ahead without waiting for recovery.
    pub forced: bool,
    pub paused: bool,
    /// Why a user wants it ended for good, if one does.
    pub abort: Option<&'a str>,
    /// Why every experiment in the cluster is held back, if it is.
    pub halt: Option<&'a str>,
    /// The safety limit that the experiment exceeds, if any.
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

    /// Whether this is a kill that goes on being watched after it has struck.
    pub fn is_watched_kill(&self) -> bool {
        self.is_one_shot() && !self.checks().is_empty()
    }

    pub fn follows_pods(&self) -> bool {
        self.spec.is_ok_and(|spec| spec.common.follow_pods)
    }

    /// Returns the ID of the record's container. A kill that has been requested keeps the ID that
    /// it was requested with, so it never strikes the restarted container.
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

    /// Returns each of the spec's pod selections with its `selectorKey`.
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &PodSelection)> {
        self.spec.into_iter().flat_map(Spec::groups)
    }
}

/// Everything else that a decision may depend on.
pub struct Snapshot<'a> {
    pub now: Time,
    pub cluster: &'a ClusterState,
    /// Whether `cluster` has had a full listing of pods. Until then, a pod that it lacks may exist.
    pub has_all_pods: bool,
    pub fetched: &'a FetchedDependencies,
    /// The health of each check, in the order of the spec.
    pub health: &'a [Health],
    pub probes: &'a [Probes],
    /// Whether this leader is stopping, so that every probe must be stored.
    pub is_handing_over: bool,
    /// How long a node keeps a fault without hearing from a controller.
    pub lease: Duration,
    pub safety: &'a Safety,
    /// Whether a kill that has struck is shown as Chaos Mesh shows it.
    pub chaos_mesh_status: bool,
    /// The namespace that Faultline is installed in.
    pub namespace: &'a str,
    pub has_daemon: &'a dyn Fn(&str) -> bool,
    pub observe: &'a dyn Fn(&Record) -> Observation,
}

impl<'a> Snapshot<'a> {
    /// Returns the record's pod, unless it is gone or has completed.
    pub fn live_pod(&self, record: &Record) -> Option<&'a Pod> {
        self.cluster
            .pod(record.pod(), &record.pod_uid)
            .filter(|pod| !pod.is_completed())
    }
}
