//! `faultline status` shows which faults are in force, and for how much longer.

use faultline_api::graph::Graph;
use faultline_api::status::{Record, Status};
use faultline_api::values::Time;
use faultline_api::workflow::{self, StepPhase, WorkflowStatus};
use faultline_api::{catalog, schedule};
use serde_json::json;

use crate::shared::clock;
use crate::shared::cluster::{Cluster, Flags};
use crate::shared::installation::Installation;
use crate::shared::lookup::{self, ObjectArgs};
use crate::shared::object::Object;
use crate::shared::output::{self, Output, Table, enum_name, format_duration};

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

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<()> {
    let cluster = flags.connect().await?;
    let namespace = Some(&*cluster.namespace).filter(|_| !options.all_namespaces);
    let mut objects = if options.named.is_empty() {
        lookup::list_all(&cluster, catalog::names(), namespace).await?
    } else {
        options.named.fetch(&cluster).await?
    };
    objects
        .retain(|object| options.all || !options.named.is_empty() || object.ended_at().is_none());
    objects.sort_by(|a, b| a.namespace().cmp(b.namespace()));
    for object in &mut objects {
        object.stored.metadata.managed_fields = None;
    }
    if let Some(cluster_notice) = cluster_notice(&cluster).await {
        output::note(cluster_notice);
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
    })
}

/// Returns a notice if no controller leads or the emergency stop is on, provided that the user has
/// the rights to find out.
async fn cluster_notice(cluster: &Cluster) -> Option<&'static str> {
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
pub fn time_left(object: &Object, now: Time) -> String {
    match (object.time("expiresAt"), object.time("nextScheduleTime")) {
        _ if object.ended_at().is_some() => String::new(),
        (Some(end), _) => format_duration(end.since(now)),
        (_, Some(next)) => format!("next in {}", format_duration(next.since(now))),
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
    for object in objects {
        let progress = [object.text("injected"), object.text("progress")].concat();
        let cells = [
            object.namespace(),
            &object.label(),
            object.action(),
            object.text("phase"),
            &progress,
            &time_left(object, now),
            object.text("verdict"),
            object.message(),
        ];
        table.row(&cells[first..]);
    }
    for object in objects {
        let status = object.status::<Status>();
        let warnings = object.warnings();
        let has_records = object.is_experiment()
            && !(status.records().is_empty() && status.experiment.record_groups.is_empty());
        if !has_records && object.kind != workflow::KIND && warnings.is_empty() {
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
        match object.kind {
            workflow::KIND => tree(&mut table, object, now),
            schedule::KIND => {}
            _ => records(&mut table, &status, max_records),
        }
        for warning in warnings {
            table.line(&format!("  warning: {warning}"));
        }
    }
    table.finish()
}

fn records(table: &mut Table, status: &Status, max_records: usize) {
    let mut records: Vec<&Record> = status.records().iter().collect();
    records.sort_by_key(|record| record.last_error.is_empty());
    for record in records.iter().take(max_records) {
        let detail = match status.matched_packets {
            _ if !record.last_error.is_empty() => record.last_error.clone(),
            _ if record.via.is_none() && record.injected_count > 0 => "the other end".into(),
            Some(_) => format!("{} packets matched", record.matched_packets),
            None => String::new(),
        };
        table.row(&[
            "",
            &record.id,
            &record.node,
            &enum_name(record.phase),
            &detail,
        ]);
    }
    for group in &status.experiment.record_groups {
        table.row(&[
            "",
            &format!(
                "{} more in {}",
                group.members.split(' ').count(),
                group.namespace
            ),
            "",
            &enum_name(group.phase),
            "",
        ]);
    }
    if records.len() > max_records {
        table.line(&format!(
            "  and {} more: name the experiment to see them",
            records.len() - max_records
        ));
    }
}

fn tree(table: &mut Table, object: &Object, now: Time) {
    let status = object.status::<WorkflowStatus>();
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
