//! `faultline pause`, `resume` and `abort` set or remove an annotation, and wait for the effect.

mod action;
mod choice;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use faultline_api::SHIELD;
use faultline_api::values::parse_duration;
use faultline_client::request;
use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::{Instant, sleep};

pub use self::action::Action;
use self::choice::{Choice, Chosen};
use crate::shared::clock::POLL_INTERVAL;
use crate::shared::cluster::{Cluster, Flags, explain};
use crate::shared::exit_code;
use crate::shared::object::{Object, UnreadableStatus};
use crate::shared::output::{self, Output, Table, UNKNOWN};
use crate::status;

const CONCURRENCY: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    choice: Choice,
    /// How long to wait for the change to take effect. The default is 30s, or 2m for abort
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct AbortOptions {
    #[command(flatten)]
    pub options: Options,
    /// The reason for the abort, which the status and the report show
    #[arg(long)]
    pub reason: Option<String>,
}

pub async fn run(options: &Options, flags: &Flags, action: Action) -> anyhow::Result<ExitCode> {
    let cluster = flags.connect().await?;
    let is_by_name = options.choice.is_by_name();
    // Whoever stops a whole namespace may not know that experiments elsewhere aim at it too.
    let stops_namespace =
        !is_by_name && !options.choice.all_namespaces && !matches!(action, Action::Resume);
    let how_to_shield = format!(
        "This covers only what lives in {0}. To stop all that aims there too: kubectl -n {0} create configmap {SHIELD}",
        cluster.namespace
    );
    let Chosen {
        objects,
        mut errors,
    } = match options.choice.fetch(&cluster, &action).await {
        Err(error) if stops_namespace => bail!("{error:#}\n{how_to_shield}"),
        fetched => fetched?,
    };

    // Every object is patched before any is waited for, and one refusal does not spare the others.
    let requests = stream::iter(objects).map(|object| apply(&cluster, object, &action, is_by_name));
    let mut patched = Vec::new();
    for result in requests.buffered(CONCURRENCY).collect::<Vec<_>>().await {
        match result {
            Ok(object) => patched.push(object),
            Err(error) => errors.push(error),
        }
    }
    for error in &errors {
        output::note(&format!("error: {error:#}"));
    }
    if patched.is_empty() && !errors.is_empty() {
        return Ok(ExitCode::from(2));
    }

    let default_timeout = Duration::from_secs(if matches!(action, Action::Abort(_)) {
        120
    } else {
        30
    });
    let deadline = Instant::now() + options.timeout.unwrap_or(default_timeout);
    let mut table = Table::default();
    let mut results = Vec::new();
    for mut object in patched {
        let (is_done, remark) = match await_effect(&cluster, &mut object, &action, deadline).await {
            Ok(is_done) => (is_done, action.remark(&object, is_done)),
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
        let cells = [object.namespace(), &object.label(), &phase, &remark];
        table.row(&cells[usize::from(!options.choice.all_namespaces)..]);
        results.push(json!({
            "kind": object.kind,
            "namespace": object.namespace(),
            "name": object.stored.name_any(),
            "phase": phase,
            "done": is_done,
        }));
    }
    if results.is_empty() {
        table.line("There was nothing to act on.");
    }
    options.output.show(&results, |_| table.finish())?;
    if stops_namespace && !status::note_surroundings(&cluster).await {
        output::note(&how_to_shield);
    }
    let are_all_done = results.iter().all(|result| result["done"] == true);
    if !are_all_done && let Some(notice) = status::cluster_notice(&cluster).await {
        output::note(notice);
    }
    if is_by_name && !errors.is_empty() {
        return Ok(ExitCode::from(2));
    }
    Ok(exit_code::from_success(are_all_done && errors.is_empty()))
}

async fn apply(
    cluster: &Cluster,
    object: Object,
    action: &Action,
    is_by_name: bool,
) -> anyhow::Result<Object> {
    let patch = Patch::Merge(action.patch(&object, is_by_name));
    let name = object.stored.name_any();
    match request(
        object
            .api(cluster)
            .patch(&name, &PatchParams::default(), &patch),
    )
    .await
    {
        // An object that has gone meanwhile is seen to have gone by the wait.
        Err(error) if !error.is_stale() => Err(explain(error)),
        _ => Ok(object),
    }
}

/// Rereads the object until the action has taken effect. Returns false if the deadline comes first.
async fn await_effect(
    cluster: &Cluster,
    object: &mut Object,
    action: &Action,
    deadline: Instant,
) -> anyhow::Result<bool> {
    loop {
        let Some(latest) = object.reread(cluster).await? else {
            return Ok(!matches!(action, Action::Resume));
        };
        *object = latest;
        let is_done = action.has_taken_effect(cluster, object).await?;
        if is_done || Instant::now() >= deadline {
            return Ok(is_done);
        }
        sleep(POLL_INTERVAL).await;
    }
}
