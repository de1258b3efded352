//! `faultline history` lists finished runs: those that Schedules remember, and the other experiments
//! and Workflows that still exist.

use std::process::ExitCode;
use std::time::Duration;

use faultline_api::catalog;
use faultline_api::object::created_at;
use faultline_api::run_history::RecentRun;
use faultline_api::values::parse_duration;
use kube::ResourceExt;
use serde::Serialize;

use crate::shared::cluster::Flags;
use crate::shared::object::Object;
use crate::shared::object_status::ObjectStatus;
use crate::shared::output::{self, Output, Table, enum_name, format_time};
use crate::shared::{clock, exit_code, lookup, verdict};

#[derive(clap::Args)]
pub struct Options {
    /// Only this Schedule or run, as NAME or KIND/NAME
    name: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// Only runs that finished within this time, such as 24h
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    since: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
pub struct Entry {
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub schedule: String,
    #[serde(flatten)]
    pub run: RecentRun,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    let cluster = flags.connect().await?;
    let objects = if let Some(name) = &options.name {
        vec![lookup::find(&cluster, &cluster.namespace, None, name).await?]
    } else {
        let namespace = Some(&*cluster.namespace).filter(|_| !options.all_namespaces);
        let mut all = lookup::list_all(&cluster, catalog::names(), namespace).await?;
        // A Schedule lists its own runs, and a Workflow's steps are part of its run.
        all.retain(|object| object.parent().is_none());
        all
    };
    let mut entries = Vec::new();
    let mut is_complete = true;
    for object in &objects {
        match object.status() {
            Ok(status) => entries.extend(entries_of(object, &status)),
            Err(error) => {
                output::note(&format!("error: {error}"));
                is_complete = false;
            }
        }
    }
    let now = clock::now();
    entries.retain(|entry| {
        options
            .since
            .is_none_or(|since| now.since(entry.run.finished_at) <= since)
    });
    entries.sort_by_key(|entry| entry.run.time);
    options
        .output
        .show(&entries, |entries| text(entries, options.all_namespaces))?;
    Ok(exit_code::from_success(is_complete))
}

/// Returns the runs that a Schedule remembers, or else the object itself if it has finished.
pub fn entries_of(object: &Object, status: &ObjectStatus) -> Vec<Entry> {
    let entry = |schedule: String, run| Entry {
        namespace: object.namespace().into(),
        schedule,
        run,
    };
    let name = object.stored.name_any();
    match status {
        ObjectStatus::Schedule(status) => status
            .recent_runs
            .iter()
            .map(|run| entry(name.clone(), run.clone()))
            .collect(),
        status => Vec::from_iter(status.ended_at().map(|finished_at| {
            let (verdict, cause) = verdict::of(object, status, false);
            let time = created_at(&object.stored);
            entry(
                String::new(),
                RecentRun {
                    time,
                    verdict,
                    cause,
                    kind: object.kind.into(),
                    name,
                    finished_at,
                },
            )
        })),
    }
}

fn text(entries: &[Entry], with_namespaces: bool) -> String {
    if entries.is_empty() {
        return "No run has finished.\n".into();
    }
    let mut table = Table::default();
    let first = usize::from(!with_namespaces);
    table.row(&["NAMESPACE", "TIME", "SCHEDULE", "RUN", "VERDICT", "CAUSE"][first..]);
    for Entry {
        namespace,
        schedule,
        run,
    } in entries
    {
        let label = format!("{}/{}", run.kind.to_lowercase(), run.name);
        table.row(
            &[
                &**namespace,
                &format_time(run.time),
                schedule,
                &label,
                &enum_name(run.verdict),
                &run.cause,
            ][first..],
        );
    }
    table.finish()
}
