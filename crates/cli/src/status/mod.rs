//! `faultline status` shows which faults are in force, and for how much longer.

pub mod records;
mod victim;

use std::process::ExitCode;

use faultline_api::catalog;
use faultline_api::graph::Graph;
use faultline_api::values::Time;
use faultline_api::workflow::{self, StepPhase, WorkflowStatus};
use serde_json::json;

pub use self::victim::{foreign_causes, note_surroundings};
use crate::shared::cluster::{Cluster, Flags};
use crate::shared::installation::Installation;
use crate::shared::lookup::{self, ObjectArgs};
use crate::shared::object::Object;
use crate::shared::object_status::ObjectStatus;
use crate::shared::output::{self, Output, Table, UNKNOWN, enum_name, format_duration};
use crate::shared::{clock, exit_code};

/// The overview shows this many records for each experiment. Naming an experiment shows them all.
const MAX_RECORDS: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    named: ObjectArgs,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with_all = ["names", "filename"])]
    all_namespaces: bool,
    /// Also show what has finished
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    let cluster = flags.connect().await?;
    if let Some(workload) = options.named.workload()? {
        if let Some(notice) = cluster_notice(&cluster).await {
            output::note(notice);
        }
        victim::run(&cluster, workload, &options.output).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let namespace = Some(&*cluster.namespace).filter(|_| !options.all_namespaces);
    if namespace.is_some() && options.named.is_empty() {
        note_surroundings(&cluster).await;
    }
    let mut objects = if options.named.is_empty() {
        lookup::list_all(&cluster, catalog::names(), namespace).await?
    } else {
        options.named.fetch(&cluster).await?
    };
    if !options.all && options.named.is_empty() {
        objects.retain(|object| !object.has_ended());
    }
    objects.sort_by(|a, b| a.namespace().cmp(b.namespace()));
    for object in &mut objects {
        object.stored.metadata.managed_fields = None;
    }
    if let Some(notice) = cluster_notice(&cluster).await {
        output::note(notice);
    }

    if objects.is_empty() && namespace.is_some() && cluster.lacks_namespace().await {
        output::note(&format!(
            "warning: there is no namespace {}",
            cluster.namespace
        ));
    }

    let items = json!({
        "apiVersion": "v1",
        "kind": "List",
        "items": objects.iter().map(|object| &object.stored).collect::<Vec<_>>(),
    });
    let max_records = if options.named.is_empty() {
        MAX_RECORDS
    } else {
        usize::MAX
    };
    options.output.show(&items, |_| match namespace {
        Some(namespace) if objects.is_empty() => {
            format!(
                "Nothing is running in namespace {namespace}. Experiments elsewhere may aim \
                there: -A shows all.\n"
            )
        }
        None if objects.is_empty() => "Nothing is running.\n".into(),
        _ => text(&objects, options.all_namespaces, max_records, clock::now()),
    })?;
    let errors: Vec<_> = objects
        .iter()
        .filter_map(|object| object.status().err())
        .collect();
    for error in &errors {
        output::note(&format!("error: {error}"));
    }
    Ok(exit_code::from_success(errors.is_empty()))
}

/// Returns a notice if no controller leads or the emergency stop is on, provided that the user has
/// the rights to find out.
pub async fn cluster_notice(cluster: &Cluster) -> Option<&'static str> {
    let installation = Installation::find(cluster).await.ok()?;
    if installation.leader().await.ok()?.is_none() {
        return Some(
            "warning: no controller is at work, so this may be out of date; see faultline doctor",
        );
    }
    installation
        .is_halted()
        .await
        .ok()?
        .then_some("The emergency stop is on. faultline halt --lift lifts it.")
}

/// Formats the time until an object ends, or until a Schedule's next run.
pub fn time_left(object: &Object, status: &ObjectStatus, now: Time) -> String {
    match status {
        _ if status.ended_at().is_some() => String::new(),
        ObjectStatus::Experiment(status) if let Some(end) = status.expires_at => {
            format_duration(end.since(now))
        }
        ObjectStatus::Schedule(status) if let Some(next) = status.next_schedule_time => {
            format!("next in {}", format_duration(next.since(now)))
        }
        _ if object.is_experiment() && !object.is_one_shot() => "no limit".into(),
        _ => String::new(),
    }
}

fn text(objects: &[Object], with_namespaces: bool, max_records: usize, now: Time) -> String {
    let mut table = Table::default();
    let first = usize::from(!with_namespaces);
    table.row(
        &[
            "NAMESPACE",
            "NAME",
            "ACTION",
            "PHASE",
            "PROGRESS",
            "LEFT",
            "VERDICT",
            "MESSAGE",
        ][first..],
    );
    let statuses: Vec<_> = objects.iter().map(Object::status).collect();
    for (object, status) in objects.iter().zip(&statuses) {
        let label = object.label();
        let state = match status {
            Ok(status) => [
                status.phase_name(),
                status.progress(object.is_one_shot()),
                time_left(object, status, now),
                enum_name(status.verdict()),
                status.message().into(),
            ],
            Err(error) => [UNKNOWN, "", "", "", &error.to_string()].map(String::from),
        };
        let mut cells = vec![object.namespace(), &label, object.action()];
        cells.extend(state.iter().map(String::as_str));
        table.row(&cells[first..]);
    }
    for (object, status) in objects.iter().zip(&statuses) {
        let Ok(status) = status else { continue };
        let warnings = status.warnings();
        let has_records = status.experiment().is_some_and(|status| {
            !(status.records().is_empty() && status.experiment.record_groups.is_empty())
        });
        let checks = status.check_lines();
        if !has_records && object.kind != workflow::KIND && warnings.is_empty() && checks.is_empty()
        {
            continue;
        }
        table.gap();
        table.line(&format!(
            "{}{}",
            object.label(),
            if with_namespaces {
                format!(" in {}", object.namespace())
            } else {
                String::new()
            }
        ));
        match status {
            ObjectStatus::Experiment(status) => {
                records::add(&mut table, status, object.is_one_shot(), max_records)
            }
            ObjectStatus::Workflow(status) => tree(&mut table, object, status, now),
            ObjectStatus::Schedule(_) | ObjectStatus::StatusCheck(_) => {}
        }
        for check in checks {
            table.line(&format!("  check: {check}"));
        }
        for warning in warnings {
            table.line(&format!("  warning: {warning}"));
        }
    }
    table.finish()
}

fn tree(table: &mut Table, object: &Object, status: &WorkflowStatus, now: Time) {
    let graph = Graph::parse(object.spec()).unwrap_or_default();
    let is_last = |index: usize| {
        graph.steps[index]
            .parent
            .is_none_or(|parent| graph.steps[parent].children.last() == Some(&index))
    };
    for (index, (step, step_status)) in graph.steps.iter().zip(&status.steps).enumerate() {
        let indent = |(depth, above): (usize, usize)| match (depth, is_last(above)) {
            _ if above == 0 => "",
            (0, true) => "└─ ",
            (0, false) => "├─ ",
            (_, true) => "   ",
            (_, false) => "│  ",
        };
        let mut indents: Vec<&str> = graph
            .self_and_ancestors(index)
            .enumerate()
            .map(indent)
            .collect();
        indents.reverse();
        let state = step_status.state();
        let end = step_status
            .start_time
            .zip(step.deadline)
            .filter(|_| step_status.phase == StepPhase::Running)
            .map(|(start, deadline)| start.plus(deadline.0));
        let after: Vec<&str> = step
            .depends_on
            .iter()
            .map(|other| graph.name(*other))
            .collect();
        let is_queued = step_status.message.is_empty()
            && step_status.phase == StepPhase::Pending
            && !after.is_empty();
        let message = if is_queued {
            format!("after {}", after.join(", "))
        } else {
            step_status.message.clone()
        };
        let left = end
            .map(|end| format!("{} left", format_duration(end.since(now))))
            .unwrap_or_default();
        table.row(&[
            "",
            &(indents.concat() + graph.name(index)),
            &step.template_type,
            &state,
            &left,
            &message,
        ]);
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;

    use super::*;
    use crate::shared::testing::{UNREADABLE, object, unreadable};

    #[test]
    fn an_unreadable_object_is_named_among_the_others() {
        let chaos_mesh = json!({"experiment": {
            "desiredPhase": "Run",
            "containerRecords": [{"id": "shop/web", "phase": "Injected"}],
        }});
        let objects = [
            unreadable(),
            object(
                "PodChaos",
                "ours",
                &json!({"phase": "Running", "experiment": {"containerRecords": [{"id": "shop/db"}]}}),
            ),
            object("PodChaos", "new", &json!(null)),
            object("PodChaos", "theirs", &chaos_mesh),
        ];
        assert!(!objects.iter().any(Object::has_ended));
        let text = text(&objects, false, MAX_RECORDS, at(0));
        for (name, part) in [
            ("podchaos/odd", UNREADABLE),
            ("podchaos/ours", "Running  0/1"),
            ("podchaos/new", "no controller has seen it yet"),
            ("podchaos/theirs", "no controller has seen it yet"),
            ("shop/web", "Injected"),
        ] {
            assert!(
                text.lines()
                    .any(|line| line.contains(name) && line.contains(part)),
                "{name}: {text}"
            );
        }
    }
}
