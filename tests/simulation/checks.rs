//! The invariants that must hold after every event. They read the stored JSON and the simulated
//! kernels, and share no code with the controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use faultline_api::values::Time;
use serde_json::Value;

use crate::api_server::Change;
use crate::cluster::{Cluster, IMAGE, text, uid};
use crate::node::FaultInForce;
use crate::replica::LEASE;

/// How far a controller's clock may be from the API server's.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(1);

fn records(experiment: &Value) -> &[Value] {
    experiment["status"]["experiment"]["containerRecords"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

fn is_kill(experiment: &Value) -> bool {
    text(&experiment["spec"]["action"]).ends_with("-kill")
}

fn has_finalizer(object: &Value) -> bool {
    !object["metadata"]["finalizers"][0].is_null()
}

fn expiry(experiment: &Value) -> Option<Time> {
    let seconds = experiment["spec"]["duration"]
        .as_str()?
        .trim_end_matches('s')
        .parse()
        .ok()?;
    let created =
        Time::try_from(text(&experiment["metadata"]["creationTimestamp"]).to_owned()).ok()?;
    Some(created.plus(Duration::from_secs(seconds)))
}

/// Returns how many of the two pods the experiment should target.
fn target_count(experiment: &Value) -> usize {
    if experiment["spec"]["mode"] == "all" {
        2
    } else {
        1
    }
}

#[derive(Default)]
pub struct Invariants {
    /// The UIDs of experiments whose finalizer a user removed. Their faults may briefly outlast
    /// them.
    pub abandoned: BTreeSet<String>,
    /// Every pod UID or container ID that an experiment's stored status has targeted, by
    /// experiment.
    targets: BTreeMap<String, BTreeSet<String>>,
    /// The UID of each object's owner, by the object's UID.
    owners: BTreeMap<String, String>,
    /// The UID of the child that started, by its owner and its Schedule tick or Workflow step.
    runs: BTreeMap<(String, String), String>,
    /// Whether any fault ever took effect, which shows that the scenario tests something.
    pub saw_effect: bool,
}

impl Invariants {
    pub fn on_change(&mut self, Change { key, object, .. }: &Change) -> Result<()> {
        let owner = text(&object["metadata"]["ownerReferences"][0]["uid"]);
        if !owner.is_empty() {
            self.owners.insert(uid(object).into(), owner.into());
        }
        if !owner.is_empty() && !object["status"].is_null() {
            let tick = object["metadata"]["annotations"]["faultline/scheduled-at"]
                .as_str()
                .unwrap_or(&key.name);
            let first = self
                .runs
                .entry((owner.into(), tick.into()))
                .or_insert_with(|| uid(object).into());
            ensure!(first == uid(object), "a second child runs for {tick}");
        }
        for child in object["status"]["active"].as_array().into_iter().flatten() {
            ensure!(
                self.owners[text(&child["uid"])] == uid(object),
                "adopted across UIDs: {} claims {child}",
                key.name
            );
        }
        if records(object).is_empty() {
            return Ok(());
        }
        let is_first = !self.targets.contains_key(uid(object));
        let targets = self.targets.entry(uid(object).into()).or_default();
        for record in records(object) {
            ensure!(
                !is_first || record["injectedCount"] == 0,
                "adopted across UIDs: {} began with {record}",
                key.name
            );
            if record["phase"] != "Not Injected" {
                targets.insert(
                    text(record.get("containerID").unwrap_or(&record["podUID"]))
                        .trim_start_matches("sim://")
                        .into(),
                );
            }
        }
        ensure!(
            targets.len() <= target_count(object) || object["spec"]["followPods"] == true,
            "a second strike: {} has aimed at {targets:?}",
            key.name
        );
        Ok(())
    }

    /// Checks that a stored status names the pod that a controller deleted, or the container that a
    /// daemon killed.
    pub fn on_kill(&mut self, target: &str) -> Result<()> {
        self.saw_effect = true;
        ensure!(
            self.targets
                .values()
                .any(|targets| targets.contains(target)),
            "a strike without a record: {target}"
        );
        Ok(())
    }

    /// Checks that each fault in force is recorded, is covered by a finalizer and will end in time.
    pub fn always(&mut self, cluster: &Cluster) -> Result<()> {
        let faults = cluster.faults();
        for fault in &faults {
            self.saw_effect = true;
            ensure!(
                fault.remaining.is_none_or(|remaining| remaining <= LEASE),
                "a fault outlasts its lease: {fault:?}"
            );
            if self.abandoned.contains(&fault.experiment) {
                continue;
            }
            let experiment = cluster
                .experiments()
                .find(|object| uid(object) == fault.experiment);
            let experiment = experiment
                .with_context(|| format!("a fault has outlived its experiment: {fault:?}"))?;
            let is_recorded = |record: &Value| {
                record["podUID"] == *fault.pod && record["phase"] != "Not Injected"
            };
            ensure!(
                records(experiment).iter().any(is_recorded),
                "a fault without a record: {fault:?}"
            );
            ensure!(
                has_finalizer(experiment),
                "no finalizer over a live fault: {fault:?}"
            );
            let is_late = |(remaining, expiry): (Duration, Time)| {
                cluster.now().plus(remaining)
                    > expiry.plus(MAX_CLOCK_SKEW + Duration::from_millis(2))
            };
            ensure!(
                !fault.remaining.zip(expiry(experiment)).is_some_and(is_late),
                "a fault outlasts its duration: {fault:?}"
            );
            let targets = faults
                .iter()
                .filter(|other| other.experiment == fault.experiment)
                .count();
            ensure!(
                targets <= target_count(experiment),
                "too many victims: {faults:?}"
            );
        }
        Ok(())
    }
}

/// Checks that every object is in its desired state, and that the statuses name exactly the faults
/// that are in force.
pub fn converged(cluster: &Cluster) -> Result<()> {
    let mut faults = cluster.faults();
    for experiment in cluster.experiments() {
        let own: Vec<FaultInForce> = faults
            .extract_if(.., |fault| fault.experiment == uid(experiment))
            .collect();
        experiment_converged(cluster, experiment, &own)
            .with_context(|| format!("{experiment} with {own:?}"))?;
    }
    ensure!(faults.is_empty(), "no experiment has {faults:?}");
    for pod in cluster
        .pods()
        .filter(|pod| pod["spec"]["containers"][0]["image"] == IMAGE)
    {
        ensure!(
            pod["metadata"]["annotations"]["faultline/pod-failure"].is_null(),
            "undo data is left on {pod}"
        );
    }
    for (_, schedule) in cluster.api.all("schedules") {
        let children = || {
            cluster
                .experiments()
                .filter(|child| child["metadata"]["ownerReferences"][0]["uid"] == uid(schedule))
        };
        let finished = children()
            .filter(|child| !child["status"]["finishedAt"].is_null())
            .count();
        ensure!(
            schedule["status"]["phase"] == "Paused",
            "not suspended: {schedule}"
        );
        ensure!(
            finished as u64 <= schedule["spec"]["historyLimit"].as_u64().unwrap(),
            "too much history: {schedule}"
        );
        ensure!(
            schedule["status"]["active"].as_array().map_or(0, Vec::len) == children().count(),
            "wrong children: {schedule}"
        );
    }
    Ok(())
}

fn experiment_converged(
    cluster: &Cluster,
    experiment: &Value,
    faults: &[FaultInForce],
) -> Result<()> {
    let metadata = &experiment["metadata"];
    let status = &experiment["status"];
    let is_paused = [
        "experiment.chaos-mesh.org/pause",
        "faultline/paused-by-schedule",
    ]
    .iter()
    .any(|key| metadata["annotations"][key] == "true");
    let is_finished = !status["finishedAt"].is_null();
    ensure!(!status.is_null(), "it has no status");
    ensure!(
        metadata["deletionTimestamp"].is_null(),
        "its deletion has not completed"
    );
    ensure!(
        has_finalizer(experiment) != faults.is_empty(),
        "the finalizer is not held exactly while something is in force"
    );
    if expiry(experiment).is_some() || (is_kill(experiment) && (is_finished || !is_paused)) {
        ensure!(is_finished && faults.is_empty(), "it has not finished");
    } else if is_paused {
        ensure!(
            status["phase"] == "Paused" && faults.is_empty(),
            "it has not paused"
        );
    } else {
        let is_alive = |record: &&Value| cluster.pods().any(|pod| record["podUID"] == uid(pod));
        let living = records(experiment).iter().filter(is_alive).count();
        let injected = records(experiment)
            .iter()
            .filter(|record| record["phase"] == "Injected")
            .count();
        let had_churn = cluster
            .api
            .log
            .iter()
            .any(|change| change.key.resource == "pods" && change.kind == "DELETED");
        ensure!(
            records(experiment).len()
                >= if had_churn {
                    1
                } else {
                    target_count(experiment)
                },
            "it has not chosen its targets"
        );
        ensure!(
            living == target_count(experiment) || experiment["spec"]["followPods"] != true,
            "it has not followed its pods"
        );
        ensure!(
            injected == living && faults.len() == living,
            "it is not in force on exactly its living targets"
        );
    }
    Ok(())
}
