//! `faultline trigger` runs a Schedule once. The run is created with the user's own rights, as with
//! `kubectl create job --from`.

use anyhow::ensure;
use faultline_api::object::{abort_request, is_paused};
use faultline_api::schedule::{self, ConcurrencyPolicy, IGNORES_PAUSE, MANAGED_BY, ScheduleSpec};
use faultline_api::truncate_name;
use faultline_api::validation::schedule_template;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::shared::author::Author;
use crate::shared::cluster::{Cluster, Flags};
use crate::shared::lookup;
use crate::shared::object::Object;
use crate::shared::output::Output;

#[derive(clap::Args)]
pub struct Options {
    /// The Schedule's name
    schedule: String,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<()> {
    let cluster = flags.connect().await?;
    let parent = lookup::find(
        &cluster,
        &cluster.namespace,
        Some(schedule::KIND),
        &options.schedule,
    )
    .await?;
    let run = plan(&cluster, &parent).await?.create(&cluster).await?;
    options
        .output
        .show(&run.stored, |_| format!("{} created\n", run.label()))
}

/// Returns the run to create, or why the Schedule cannot be triggered now.
pub async fn plan(cluster: &Cluster, parent: &Object) -> anyhow::Result<Object> {
    ensure!(
        parent.kind == schedule::KIND,
        "{} is no Schedule: use faultline run",
        parent.label()
    );
    ensure!(
        abort_request(&parent.stored).is_none(),
        "{} is aborted, so its run would be too: faultline resume it first",
        parent.label()
    );
    let spec: ScheduleSpec = faultline_api::parse(parent.spec())?;
    let (kind, template) = schedule_template(&spec)?;
    let name = parent.stored.name_any();

    let is_own_run = |object: &&Object| {
        object
            .stored
            .owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == parent.stored.metadata.uid.as_ref())
    };
    let others =
        lookup::list_all(cluster, [kind.name].into_iter(), Some(parent.namespace())).await?;
    if spec.concurrency_policy != ConcurrencyPolicy::Allow {
        for other in others.iter().filter(is_own_run) {
            ensure!(
                other.status()?.ended_at().is_some(),
                "{} has not finished, and concurrencyPolicy is not \
    Allow: wait for it, or delete it",
                other.label()
            );
        }
    }

    let mut run = DynamicObject::new("", &faultline_api::resource(kind.name))
        .data(json!({"spec": spec.run_spec(template)}));
    run.metadata.name = None;
    run.metadata.namespace = Some(parent.namespace().into());
    run.metadata.generate_name = Some(format!("{}-manual-", truncate_name(&name, 50)));
    run.labels_mut()
        .insert(MANAGED_BY.into(), truncate_name(&name, 63).into());
    // A paused Schedule would otherwise pause the run at once.
    if spec.suspend || is_paused(&parent.stored) {
        run.annotations_mut()
            .insert(IGNORES_PAUSE.into(), "true".into());
    }
    Author::ask(cluster).await.sign(&mut run);
    let owner = parent
        .stored
        .controller_owner_ref(&faultline_api::resource(schedule::KIND));
    run.owner_references_mut().extend(owner);
    Ok(Object {
        kind: kind.name,
        stored: run,
    })
}
