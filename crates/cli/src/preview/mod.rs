//! `faultline preview` shows what manifests would hit, and changes nothing.

mod blast_radius;
mod externals;
mod snapshot;

use std::process::ExitCode;

use faultline_api::graph::{Graph, StepAction};
use faultline_api::kinds::{Kind, Spec};
use faultline_api::schedule::{self, ScheduleSpec};
use faultline_api::validation::schedule_template;
use faultline_api::workflow::{self, TEARDOWN_TIME};
use faultline_client::request;
use faultline_plan::safety::Safety;
use kube::api::PostParams;
use serde::Serialize;
use serde_json::Value;

use self::blast_radius::BlastRadius;
use self::snapshot::ClusterSnapshot;
use crate::shared::cluster::{Cluster, Flags, explain};
use crate::shared::exit_code;
use crate::shared::installation::Installation;
use crate::shared::load::valid_manifests;
use crate::shared::manifest::{Files, Manifest};
use crate::shared::output::{Output, Table};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
pub struct Preview {
    pub experiments: Vec<BlastRadius>,
    /// Why the API server or the emergency stop would block the manifests.
    pub refusals: Vec<String>,
    /// What the preview could not read, and therefore left out.
    pub notes: Vec<String>,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    let manifests = valid_manifests(&options.files)?;
    let preview = of(&flags.connect().await?, &manifests).await?;
    options.output.show(&preview, Preview::text)?;
    Ok(exit_code::from_success(preview.would_inject()))
}

/// Previews manifests, which must be valid.
pub async fn of(cluster: &Cluster, manifests: &[Manifest]) -> anyhow::Result<Preview> {
    let mut preview = Preview::default();
    let (safety, own_namespace) = limits(cluster, &mut preview).await;
    let mut snapshot = ClusterSnapshot::new(cluster);
    for manifest in manifests {
        let namespace = manifest.namespace(cluster)?;
        let label = format!("{}/{}", manifest.kind().to_lowercase(), manifest.name());
        let refusal = dry_run_create(cluster, manifest, namespace)
            .await?
            .map(|why| format!("{label}: {why}"));
        for (label, mut spec) in experiments_in(label, manifest.kind(), &manifest.value["spec"]) {
            if let Err(error) = snapshot.load(&spec, namespace, &safety).await {
                // Prefer the dry run's refusal, which most likely has the same cause and says it
                // better.
                anyhow::bail!(refusal.unwrap_or_else(|| format!("{error:#}")));
            }
            preview.experiments.push(
                BlastRadius::of(
                    label,
                    &mut spec,
                    namespace,
                    &snapshot,
                    &safety,
                    &own_namespace,
                )
                .await,
            );
        }
        preview.refusals.extend(refusal);
    }
    preview.notes.append(&mut snapshot.notes);
    Ok(preview)
}

/// Returns the installation's safety limits and its namespace, or the defaults if they cannot be
/// read.
async fn limits(cluster: &Cluster, preview: &mut Preview) -> (Safety, String) {
    let read = async {
        let installation = Installation::find(cluster).await?;
        let is_halted = installation.is_halted().await.unwrap_or(false);
        anyhow::Ok((
            installation.settings().await?.safety,
            installation.namespace,
            is_halted,
        ))
    };
    match read.await {
        Ok((safety, namespace, is_halted)) => {
            preview.refusals.extend(
                is_halted
                    .then(|| "the emergency stop is on: faultline halt --lift lifts it".into()),
            );
            (safety, namespace)
        }
        Err(error) => {
            preview
                .notes
                .push(format!("the safety limits are not checked: {error:#}"));
            (Safety::default(), "faultline".into())
        }
    }
}

/// Creates the object as a dry run. Returns the reason if the API server refuses it.
async fn dry_run_create(
    cluster: &Cluster,
    manifest: &Manifest,
    namespace: &str,
) -> anyhow::Result<Option<String>> {
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    match request(
        cluster
            .api(manifest.kind(), Some(namespace))
            .create(&params, &manifest.to_new_object()?),
    )
    .await
    {
        Err(error) if error.refusal().is_none() => Err(explain(error)),
        Err(error) if error.refusal() != Some(409) => Ok(Some(explain(error).to_string())),
        _ => Ok(None),
    }
}

/// Returns every experiment that a valid spec of any kind can create, each with a label.
fn experiments_in(label: String, kind: &str, spec: &Value) -> Vec<(String, Spec)> {
    if kind == schedule::KIND {
        let Ok(schedule) = faultline_api::parse::<ScheduleSpec>(spec) else {
            return Vec::new();
        };
        return schedule_template(&schedule)
            .map(|(kind, spec)| experiments_in(format!("each run of {label}"), kind.name, spec))
            .unwrap_or_default();
    }
    if kind != workflow::KIND {
        return Kind::named(kind)
            .and_then(|kind| (kind.parse)(spec).ok())
            .map(|spec| (label, spec))
            .into_iter()
            .collect();
    }
    let graph = Graph::parse(spec).unwrap_or_default();
    let mut found = Vec::new();
    for (index, step) in graph.steps.iter().enumerate() {
        let StepAction::Object(kind, mut spec) = step.action.clone() else {
            continue;
        };
        let max_duration = |above: usize| {
            Some(
                graph.steps[above].deadline?.0.unsigned_abs()
                    + TEARDOWN_TIME * u32::from(above != index),
            )
        };
        if let Some(duration) = graph
            .self_and_ancestors(index)
            .filter_map(max_duration)
            .min()
            .filter(|_| Kind::named(kind).is_some())
        {
            spec["duration"] = format!("{}ms", duration.as_millis()).into();
        }
        found.extend(experiments_in(
            format!("step {} of {label}", step.path),
            kind,
            &spec,
        ));
    }
    found
}

impl Preview {
    pub fn would_inject(&self) -> bool {
        self.refusals.is_empty() && self.experiments.iter().all(BlastRadius::would_inject)
    }

    fn text(&self) -> String {
        let mut table = Table::default();
        for experiment in &self.experiments {
            experiment.describe(&mut table);
        }
        for (start, lines) in [("Would be refused", &self.refusals), ("Note", &self.notes)] {
            for line in lines {
                table.line(&format!("{start}: {line}"));
            }
        }
        table.line("Nothing was changed.");
        table.finish()
    }
}
