//! Connects `faultline_plan::failed_containers` to the cache and the daemons, for each pod that one
//! experiment has failed.

use std::collections::HashMap;
use std::sync::Arc;

use faultline_api::status::{Channel, Record, RecordPhase};
use faultline_api::values::Time;
use faultline_plan::cluster::pod::Pod;
use faultline_plan::cluster::state::ClusterState;
use faultline_plan::failed_containers::{Containers, Kill, Progress, Wait};
use faultline_plan::faults::{NodeEffect, PodAction};
use faultline_proto::Counts;

use crate::daemons::{self, Daemons, NodeFault, NodeFaults, ObservedState};

pub struct FailedPods {
    daemons: Arc<Daemons>,
    experiment: String,
    by_pod_uid: HashMap<String, Containers>,
}

/// Returns the records whose pod may be failed, each with that pod.
fn failed<'a>(
    records: &'a [Record],
    cluster: &'a ClusterState,
) -> impl Iterator<Item = (&'a Record, &'a Pod)> {
    records
        .iter()
        .filter(|record| record.via == Some(Channel::ApiServer) && record.may_be_in_force(false))
        .filter_map(|record| Some((record, cluster.pod(record.pod(), &record.pod_uid)?)))
}

fn kill_target(pod: &Pod, container_id: &str) -> String {
    format!("{}/{container_id}", pod.uid)
}

impl FailedPods {
    pub fn new(daemons: Arc<Daemons>, experiment: &str) -> Self {
        Self {
            daemons,
            experiment: experiment.into(),
            by_pod_uid: HashMap::new(),
        }
    }

    /// Brings each pod's memory up to date with the cache and with the last request that succeeded.
    pub fn update(
        &mut self,
        records: &[Record],
        cluster: &ClusterState,
        last_done: impl Fn(&Record) -> Option<PodAction>,
        now: Time,
    ) {
        let mut earlier = std::mem::take(&mut self.by_pod_uid);
        for (record, pod) in failed(records, cluster) {
            let mut containers = earlier.remove(&record.pod_uid).unwrap_or_default();
            match last_done(record) {
                Some(PodAction::Fail) => containers.swapped(pod, now),
                Some(PodAction::Restore) => containers.restored(now),
                _ => {}
            }
            containers.see(pod, &self.experiment, now);
            self.by_pod_uid.insert(record.pod_uid.clone(), containers);
        }
    }

    /// Returns the state of a pod, given that the request to fail or restore it has succeeded.
    pub fn observe(
        &self,
        record: &Record,
        cluster: &ClusterState,
        done: PodAction,
        wait: Wait,
        now: Time,
    ) -> ObservedState {
        let pod = cluster.pod(record.pod(), &record.pod_uid);
        let Some((pod, containers)) = pod.zip(self.by_pod_uid.get(&record.pod_uid)) else {
            return if done == PodAction::Restore {
                ObservedState::Absent
            } else {
                ObservedState::Pending
            };
        };
        let kill = |container_id: &str| self.kill_state(pod, container_id);
        let progress = if done == PodAction::Restore {
            let took_effect = record.injected_count > record.recovered_count;
            containers.after_restore(pod, &self.experiment, (wait, took_effect), now, &kill)
        } else {
            containers.after_swap(pod, &self.experiment, now, &kill)
        };
        match progress {
            Progress::Pending => ObservedState::Pending,
            Progress::Down(caveat) => ObservedState::InForce(caveat),
            Progress::StillUp(why) => ObservedState::Failed(why),
            Progress::Restarting(why) => ObservedState::Restarting(why),
            Progress::Recovered => ObservedState::Absent,
            Progress::NotRestarted(warning) => ObservedState::NotRestarted(warning),
        }
    }

    fn kill_state(&self, pod: &Pod, container_id: &str) -> Kill {
        if !self.daemons.has_daemon(&pod.node) {
            return Kill::Impossible(daemons::no_daemon_message(&pod.node));
        }
        let target = kill_target(pod, container_id);
        match self
            .daemons
            .observe(&pod.node, &self.experiment, &target)
            .state
        {
            ObservedState::InForce(_) | ObservedState::Struck | ObservedState::TargetGone(_) => {
                Kill::Done
            }
            ObservedState::Failed(why) | ObservedState::Unreachable(why, _) => {
                Kill::Impossible(why)
            }
            _ => Kill::Pending,
        }
    }

    /// Adds the kills that are due to `faults`. Returns whether time alone may change any pod's
    /// state.
    pub fn add_kills(
        &self,
        records: &[Record],
        cluster: &ClusterState,
        now: Time,
        faults: &mut NodeFaults,
    ) -> bool {
        let mut is_waiting = false;
        for (record, pod) in failed(records, cluster) {
            let Some(containers) = self.by_pod_uid.get(&record.pod_uid) else {
                continue;
            };
            is_waiting |= containers.is_waiting(pod);
            for id in containers.to_kill(pod, record.phase == RecordPhase::Recovering, now) {
                let kill = NodeFault {
                    effect: NodeEffect::container_kill(pod, id),
                    expires_at: None,
                    counts: Counts::default(),
                };
                faults
                    .entry(pod.node.to_string())
                    .or_default()
                    .insert(kill_target(pod, id), kill);
            }
        }
        is_waiting
    }
}
