//! Runs the controllers over many reconciles, against nodes that do as they are asked.

use std::collections::BTreeSet;
use std::time::Duration;

use faultline_api::Invalid;
use faultline_api::kinds::Spec;
use faultline_api::status::{ConditionType, Phase, Record, Status};
use faultline_api::status_parts::ConditionStatus;
use faultline_api::testing::{at, merged, parse_spec};
use faultline_plan::cluster::state::ClusterState;
use faultline_plan::evidence::Probes;
use faultline_plan::faults::FetchedDependencies;
use faultline_plan::history::ProbeResult;
use faultline_plan::safety::Safety;
use faultline_plan::testing::{add_pod, pod};
use faultline_proto::Counts;
use serde_json::{Value, json};

use super::decide;
use super::input::{Experiment, Snapshot};
use super::records::Actions;
use crate::daemons::{Observation, ObservedState};
use crate::probes::Health;

#[allow(
    clippy::struct_excessive_bools,
    reason = "each is set on its own by a test"
)]
pub struct Fixture {
    pub spec: Result<Spec, Invalid>,
    pub status: Status,
    pub cluster: ClusterState,
    pub safety: Safety,
    pub now: i64,
    pub health: Vec<Health>,
    /// The probes of the first check.
    pub probes: Probes,
    pub paused: bool,
    pub abort: Option<&'static str>,
    pub chaos_mesh_status: bool,
    pub finalizer: bool,
    /// Whether a target that is no longer requested stays in force, as a restarting pod does.
    pub recovers_slowly: bool,
    /// The targets that the last reconcile asked to have injected.
    pub requested: BTreeSet<String>,
    /// The targets that the nodes have put in force.
    pub in_force: BTreeSet<String>,
    pub matched: u64,
    pub hit: u64,
    pub writes: usize,
}

impl Fixture {
    /// The spec takes every pod unless `change` says otherwise.
    pub fn new(change: &Value) -> Self {
        Self {
            spec: parse_spec(&merged(&json!({"mode": "all", "selector": {}}), change)),
            status: Status::default(),
            cluster: ClusterState::default(),
            safety: Safety::default(),
            now: 0,
            health: Vec::new(),
            probes: Probes::default(),
            paused: false,
            abort: None,
            chaos_mesh_status: false,
            finalizer: false,
            recovers_slowly: false,
            requested: BTreeSet::new(),
            in_force: BTreeSet::new(),
            matched: 0,
            hit: 0,
            writes: 0,
        }
    }

    pub fn with_pods(mut self, count: usize) -> Self {
        (0..count)
            .for_each(|number| add_pod(&mut self.cluster, pod(&format!("p{number}"), &json!({}))));
        self
    }

    pub fn experiment(&self) -> Experiment<'_> {
        Experiment {
            uid: "experiment",
            namespace: "shop",
            generation: 1,
            created: at(0),
            until: None,
            deleting: false,
            forced: false,
            paused: self.paused,
            abort: self.abort,
            halt: None,
            refusal: None,
            has_finalizer: self.finalizer,
            spec: self.spec.as_ref(),
            stored: &self.status,
        }
    }

    pub fn with_snapshot<T>(&self, decide: impl FnOnce(&Snapshot) -> T) -> T {
        let observe = |record: &Record| Observation {
            state: match (
                self.requested.contains(&record.target()),
                self.in_force.contains(&record.target()),
            ) {
                (true, true) => ObservedState::InForce(String::new()),
                (false, false) => ObservedState::Absent,
                _ => ObservedState::Pending,
            },
            counts: Counts {
                matched_packets: self.matched,
                hit_operations: self.hit,
                ..Counts::default()
            },
        };
        let fetched = &FetchedDependencies::default();
        decide(&Snapshot {
            now: at(self.now),
            cluster: &self.cluster,
            has_all_pods: true,
            fetched,
            health: &self.health,
            probes: std::slice::from_ref(&self.probes),
            is_handing_over: false,
            lease: Duration::from_mins(1),
            safety: &self.safety,
            namespace: "faultline",
            chaos_mesh_status: self.chaos_mesh_status,
            has_daemon: &|_| true,
            observe: &observe,
        })
    }

    /// Runs one reconcile. Its writes are lost unless `stores` is true.
    pub fn reconcile(&mut self, stores: bool) -> Actions {
        let decision = self.with_snapshot(|snapshot| decide::decide(&self.experiment(), snapshot));
        let on_nodes = decision
            .actions
            .nodes
            .values()
            .flat_map(|actions| actions.keys());
        let failing =
            decision.actions.pods.iter().filter(|(_, request)| {
                request.action != faultline_plan::faults::PodAction::Restore
            });
        self.requested = on_nodes
            .chain(failing.map(|(target, _)| target))
            .cloned()
            .collect();
        self.assert_accounted_for();
        if stores {
            self.writes += usize::from(decision.status != self.status);
            self.status = decision.status;
            self.finalizer = decision.finalizer;
            self.assert_accounted_for();
        }
        decision.actions
    }

    /// Asserts that every fault that is requested or in force on a live pod is in the stored
    /// status, and that the finalizer is held.
    fn assert_accounted_for(&self) {
        let is_alive = |target: &&String| {
            self.cluster
                .pods
                .all()
                .any(|pod| target.starts_with(&*pod.uid) && !pod.is_completed())
        };
        for target in self.requested.union(&self.in_force).filter(is_alive) {
            let record = self
                .status
                .records()
                .iter()
                .find(|record| record.target() == *target);
            // A strike that is on record leaves nothing to recover.
            let has_struck =
                record.is_some_and(|record| record.has_struck(self.experiment().is_one_shot()));
            assert!(
                has_struck
                    || (self.finalizer
                        && record.is_some_and(|record| record.may_be_in_force(false))),
                "{target} in {:#?}",
                self.status
            );
        }
    }

    pub fn settle(&mut self) -> Phase {
        for _ in 0..8 {
            self.reconcile(true);
            self.in_force.retain(|_| self.recovers_slowly);
            self.in_force.extend(self.requested.iter().cloned());
        }
        self.status.phase.unwrap()
    }

    /// Probes once a second, with `+` for a success and `-` for a failure. The check has passed
    /// its gate.
    pub fn probe(&mut self, results: &str) {
        self.health = vec![Health::Passing];
        for result in faultline_plan::testing::probe_results(results) {
            let time = at(self.now);
            self.probes.results.push(ProbeResult {
                time,
                ended: time,
                ..result
            });
            self.settle();
            self.now += 1;
        }
    }

    pub fn holds(&self, kind: ConditionType) -> bool {
        self.status.condition(kind).unwrap().status == ConditionStatus::True
    }
}
