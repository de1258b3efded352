//! `faultline pause` and `faultline resume` set or remove the pause annotation, and wait for the
//! effect.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use faultline_api::values::parse_duration;
use faultline_api::{PAUSE, status_check};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::shared::clock::POLL_INTERVAL;
use crate::shared::cluster::{Cluster, Flags, call};
use crate::shared::exit_code;
use crate::shared::lookup::ObjectArgs;
use crate::shared::object::{Object, UnreadableStatus};
use crate::shared::output::{self, Output, Table, UNKNOWN};

const STILL_HELD: &str = "something else holds it: spec.suspend, its Schedule or Workflow, or the \
    emergency stop";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    named: ObjectArgs,
    /// How long to wait for it to take effect
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: &Options, flags: &Flags, paused: bool) -> anyhow::Result<ExitCode> {
    let cluster = flags.connect().await?;
    let objects = options.named.fetch(&cluster).await?;
    ensure!(
        objects
            .iter()
            .all(|object| object.kind != status_check::KIND),
        "a StatusCheck cannot be paused: delete it"
    );
    for object in &objects {
        let mut patch = json!({
            "metadata": {
                "uid": object.stored.uid(),
                "annotations": {PAUSE: paused.then_some("true")},
            },
        });
        // The controller set this, so it is not the user's own choice that is being undone.
        if !paused && object.stored.data["status"]["suspendedBy"].is_string() {
            patch["spec"] = json!({"suspend": false});
        }
        call(object.api(&cluster).patch(
            &object.stored.name_any(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        ))
        .await?;
    }

    let deadline = Instant::now() + options.timeout;
    let mut table = Table::default();
    let mut results = Vec::new();
    for mut object in objects {
        let (is_done, why) = match await_effect(&cluster, &mut object, paused, deadline).await {
            Ok(true) => (true, String::new()),
            Ok(false) if paused => (false, "not yet recovered: see faultline status".into()),
            Ok(false) => (false, STILL_HELD.into()),
            // One unreadable status must not hide the results of the other objects.
            Err(error) if error.is::<UnreadableStatus>() => {
                output::note(&format!("error: {error}"));
                (false, "its effect cannot be confirmed".into())
            }
            Err(error) => return Err(error),
        };
        let phase = object
            .status()
            .map_or_else(|_| UNKNOWN.into(), |status| status.phase_name());
        table.row(&[&object.label(), &phase, &why]);
        results.push(json!({
            "kind": object.kind,
            "name": object.stored.name_any(),
            "phase": phase,
            "done": is_done,
        }));
    }
    options.output.show(&results, |_| table.finish())?;
    Ok(exit_code::from_success(
        results.iter().all(|result| result["done"] == true),
    ))
}

/// Rereads the object until it has paused or resumed. Returns false if the deadline comes first.
async fn await_effect(
    cluster: &Cluster,
    object: &mut Object,
    paused: bool,
    deadline: Instant,
) -> anyhow::Result<bool> {
    loop {
        let Some(latest) = object.reread(cluster).await? else {
            return Ok(paused);
        };
        *object = latest;
        let is_done = if paused {
            has_paused(cluster, object).await?
        } else {
            !object.status()?.is_paused()
        };
        if is_done || Instant::now() >= deadline {
            return Ok(is_done);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Whether the object and all of its descendants have paused or ended.
async fn has_paused(cluster: &Cluster, object: &Object) -> anyhow::Result<bool> {
    let mut left = vec![object.clone()];
    while let Some(object) = left.pop() {
        let status = object.status()?;
        if object.kind != status_check::KIND && !status.is_at_rest() && !status.is_failed() {
            return Ok(false);
        }
        left.extend(object.children(cluster).await?);
    }
    Ok(true)
}
