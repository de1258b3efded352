//! What must hold once the disturbances are over and the controllers have caught up.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cluster::{Cluster, IMAGE};
use crate::node::FaultInForce;
use crate::objects::{expiry, has_finalizer, is_kill, records, target_count, text, uid};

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
    for (_, check) in cluster.api.all("statuschecks") {
        let status = &check["status"];
        if check["spec"]["type"] != "Kubernetes" {
            ensure!(
                !status["completionTime"].is_null(),
                "it has not ended: {check}"
            );
            continue;
        }
        ensure!(
            status["phase"] == "Failed" && !status["completionTime"].is_null(),
            "it has not failed: {check}"
        );
        ensure!(
            status["count"] == check["spec"]["failureThreshold"],
            "it has not stopped at its threshold: {check}"
        );
    }
    for (_, schedule) in cluster.api.all("schedules") {
        let children = || {
            cluster
                .experiments()
                .filter(|child| child["metadata"]["ownerReferences"][0]["uid"] == uid(schedule))
        };
        let finished = || children().filter(|child| !child["status"]["finishedAt"].is_null());
        let passed = finished()
            .filter(|child| {
                child["status"]["verdict"] == "Passed"
                    || child["metadata"]["annotations"]["faultline/paused-by-schedule"] == "true"
            })
            .count();
        let most_of_a_sort = passed.max(finished().count() - passed);
        ensure!(
            schedule["status"]["phase"] == "Paused",
            "not suspended: {schedule}"
        );
        ensure!(
            most_of_a_sort as u64 <= schedule["spec"]["historyLimit"].as_u64().unwrap(),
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
    let is_unlistable = |resource: &str| cluster.unlistable.contains_key(resource);
    if is_unlistable(&text(&experiment["kind"]).to_lowercase()) {
        ensure!(
            faults.is_empty(),
            "it is in force although no controller can see it"
        );
        return Ok(());
    }
    let has_config_map = |name| {
        cluster
            .api
            .all("configmaps")
            .any(|(key, _)| key.name == name)
    };
    if has_config_map("faultline-shield") || metadata["annotations"]["faultline/abort"] == "true" {
        ensure!(
            status["verdict"] == "Aborted" && !status["finishedAt"].is_null(),
            "it has not ended for good"
        );
        ensure!(
            faults.is_empty() && !has_finalizer(experiment),
            "it has not recovered"
        );
        return Ok(());
    }
    let is_halted = has_config_map("faultline-halt")
        || is_unlistable("pods")
        || (is_unlistable("services") && experiment["kind"] == "NetworkChaos");
    let is_paused = is_halted
        || [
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
    ensure!(
        is_finished != status["verdict"].is_null(),
        "it does not have a verdict exactly when it has finished"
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
