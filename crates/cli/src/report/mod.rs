//! `faultline report`. `model` gathers what happened, and `html` and `markdown` render it.

pub mod chart;
mod diagram;
mod findings;
pub mod graph;
pub mod html;
mod markdown;
mod model;
mod plot;
#[cfg(test)]
mod tests;
mod timeline;

use std::fs;
use std::path::Path;

use anyhow::Context;
use faultline_api::schedule;
use faultline_api::status_parts::Verdict;

pub use self::model::Report;
use crate::shared::cluster::Flags;
use crate::shared::lookup::ObjectArgs;
use crate::shared::object::{Object, kind_named};
use crate::shared::{clock, output};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Html,
    Markdown,
}

#[derive(clap::Args)]
#[command(
    after_help = "A Schedule's report lists its recent runs, and shows those that still exist. A file that has a status, as from kubectl get \
        -o yaml, needs no cluster."
)]
pub struct Options {
    #[command(flatten)]
    named: ObjectArgs,
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "html")]
    output: Format,
}

impl Format {
    fn render(self, reports: &[Report]) -> String {
        match self {
            Self::Html => html::render(reports),
            Self::Markdown => markdown::render(reports),
        }
    }
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<()> {
    let mut objects = Vec::new();
    let mut unsaved = Vec::new();
    for manifest in options.named.manifests()? {
        match kind_named(manifest.kind())
            .filter(|kind| *kind != schedule::KIND && manifest.value["status"].is_object())
        {
            Some(kind) => objects.push(Object {
                kind,
                stored: serde_json::from_value(manifest.value)?,
            }),
            None => unsaved.push(manifest),
        }
    }
    if objects.is_empty() || !unsaved.is_empty() || options.named.has_names() {
        let cluster = flags.connect().await?;
        for object in options.named.fetch_with(&cluster, &unsaved).await? {
            if object.kind == schedule::KIND {
                let runs = object.children(&cluster).await?;
                anyhow::ensure!(
                    !runs.is_empty() || object.status()?.verdict().is_some(),
                    "{} has no run to report on: wait for one, or use faultline trigger",
                    object.label()
                );
                objects.push(object);
                objects.extend(runs);
            } else {
                objects.push(object);
            }
        }
    }
    let reports: Vec<Report> = objects
        .iter()
        .map(|object| Report::of(object, None, clock::now()))
        .collect::<Result<_, _>>()?;
    output::print(&options.output.render(&reports))
}

/// Writes the report of `faultline run`, which supplies its own verdict for each object.
pub fn save<'a>(
    path: &Path,
    objects: impl Iterator<Item = (&'a Object, (Verdict, String))>,
) -> anyhow::Result<()> {
    let reports: Vec<Report> = objects
        .map(|(object, verdict)| Report::of(object, Some(verdict), clock::now()))
        .collect::<Result<_, _>>()?;
    let format = if path.extension().is_some_and(|ending| ending == "md") {
        Format::Markdown
    } else {
        Format::Html
    };
    fs::write(path, format.render(&reports))
        .with_context(|| format!("cannot write {}", path.display()))
}
