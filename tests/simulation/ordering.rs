//! The invariants on the order of a Workflow's steps. They read the steps' own objects, and do not
//! rely on what the Workflow's status says of them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::api_server::Change;
use crate::cluster::{Cluster, NAMESPACE};
use crate::objects::{text, uid};

/// Returns the step that an object belongs to. In the scenarios, each step has a template of the
/// same name, and the object's name starts with that.
fn step_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
        .split('-')
        .next()
        .unwrap_or_default()
}

fn owner_of(object: &Value) -> &str {
    text(&object["metadata"]["ownerReferences"][0]["uid"])
}

fn dependencies<'a>(workflow: &'a Value, step: &str) -> Vec<&'a str> {
    let steps = workflow["spec"]["templates"]
        .as_array()
        .and_then(|templates| templates.last()?["steps"].as_array());
    let found = steps
        .into_iter()
        .flatten()
        .find(|found| found["name"] == step);
    found
        .and_then(|found| found["dependsOn"].as_array())
        .into_iter()
        .flatten()
        .map(text)
        .collect()
}

/// The Workflow UID and the name of every step whose fault has taken effect.
#[derive(Default)]
pub struct Ordering(BTreeSet<(String, String)>);

impl Ordering {
    pub fn on_change(
        &mut self,
        cluster: &Cluster,
        Change { key, object, .. }: &Change,
    ) -> Result<()> {
        let workflow = cluster
            .api
            .all("workflows")
            .map(|(_, workflow)| workflow)
            .find(|workflow| uid(workflow) == owner_of(object));
        // An experiment with no status has not started, so it cannot be out of order.
        let Some(workflow) =
            workflow.filter(|_| key.resource.ends_with("chaos") && !object["status"].is_null())
        else {
            return Ok(());
        };
        let owner = uid(workflow);
        let step = step_of(object);
        if !object["status"]["injectedAt"].is_null() {
            self.0.insert((owner.into(), step.into()));
        }
        for earlier in dependencies(workflow, step) {
            ensure!(
                self.0.contains(&(owner.into(), earlier.into())),
                "{step} started before {earlier} was injected"
            );
        }
        let is_dependent = |other: &&Value| {
            owner_of(other) == owner
                && !other["status"].is_null()
                && dependencies(workflow, step_of(other)).contains(&step)
        };
        let dependent = cluster
            .experiments()
            .find(is_dependent)
            .filter(|_| !object["metadata"]["deletionTimestamp"].is_null());
        ensure!(
            dependent.is_none(),
            "{step} is cleaned up before {:?}",
            dependent.map(step_of)
        );
        Ok(())
    }
}

/// Checks that no Workflow finishes or disappears while one of its experiments has a finalizer.
pub fn always(cluster: &Cluster) -> Result<()> {
    let is_of_workflow = |object: &&Value| {
        object["metadata"]["ownerReferences"][0]["kind"] == "Workflow"
            && !object["metadata"]["finalizers"][0].is_null()
    };
    for object in cluster.experiments().filter(is_of_workflow) {
        let is_running = |(_, workflow): (_, &Value)| {
            uid(workflow) == owner_of(object) && workflow["status"]["finishedAt"].is_null()
        };
        ensure!(
            cluster.api.all("workflows").any(is_running),
            "a step has outlived its Workflow: {object}"
        );
    }
    Ok(())
}

/// Checks that every Workflow is either paused, or finished and cleaned up.
pub fn converged(cluster: &Cluster) -> Result<()> {
    let workflows = cluster.api.all("workflows");
    for (_, workflow) in workflows.filter(|(key, _)| key.namespace == NAMESPACE) {
        let metadata = &workflow["metadata"];
        let status = &workflow["status"];
        let is_cleaned_up = !status["finishedAt"].is_null()
            && metadata["finalizers"][0].is_null()
            && cluster
                .experiments()
                .all(|object| owner_of(object) != uid(workflow));
        ensure!(
            metadata["deletionTimestamp"].is_null()
                && (is_cleaned_up || status["phase"] == "Paused"),
            "it has not ended: {workflow}"
        );
    }
    Ok(())
}
