//! `faultline status`

use faultline_api::graph::Graph;
use faultline_api::status::{Record, Status};
use faultline_api::values::Time;
use faultline_api::workflow::{self, StepPhase, WorkflowStatus};
use faultline_api::{catalog, schedule};
use serde_json::json;

use crate::shared::clock;
use crate::shared::cluster::{Cluster, Flags};
use crate::shared::installation::Installation;
use crate::shared::lookup::{self, Named};
use crate::shared::object::Object;
use crate::shared::output::{self, Output, Page, span, word};

/// In the overview. Naming an experiment shows them all.
const RECORDS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    named: Named,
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
    if let Some(caveat) = caveat(&cluster).await {
        output::note(caveat);
    }

    let items = json!({"apiVersion": "v1", "kind": "List", "items": objects.iter().map(|object| &object.stored).collect::<Vec<_>>()});
    let most = if options.named.is_empty() {
        RECORDS_SHOWN
    } else {
        usize::MAX
    };
    options.output.show(&items, |_| match namespace {
        Some(namespace) if objects.is_empty() => {
            format!("Nothing is running in namespace {namespace}. Experiments elsewhere may aim there: -A shows all.\n")
        }
        None if objects.is_empty() => "Nothing is running.\n".into(),
        _ => text(&objects, options.all_namespaces, most, clock::now()),
    })
}

/// As far as the user may see.
async fn caveat(cluster: &Cluster) -> Option<&'static str> {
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

/// Until it ends, or for a Schedule until its next run.
pub fn time_left(object: &Object, now: Time) -> String {
    match (object.time("expiresAt"), object.time("nextScheduleTime")) {
        _ if object.ended_at().is_some() => String::new(),
        (Some(end), _) => span(end.since(now)),
        (_, Some(next)) => format!("next in {}", span(next.since(now))),
        _ if object.is_experiment() && !object.is_one_shot() => "no limit".into(),
        _ => String::new(),
    }
}

fn text(objects: &[Object], with_namespaces: bool, most: usize, now: Time) -> String {
    let (mut page, first) = (Page::default(), usize::from(!with_namespaces));
    page.row(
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
        page.row(&cells[first..]);
    }
    for object in objects {
        let (status, warnings) = (object.status::<Status>(), object.warnings());
        let has_records = object.is_experiment()
            && !(status.records().is_empty() && status.experiment.record_groups.is_empty());
        if !has_records && object.kind != workflow::KIND && warnings.is_empty() {
            continue;
        }
        page.gap();
        page.line(&format!(
            "{}{}",
            object.label(),
            if with_namespaces {
                format!(" in {}", object.namespace())
            } else {
                String::new()
            }
        ));
        match object.kind {
            workflow::KIND => tree(&mut page, object, now),
            schedule::KIND => {}
            _ => records(&mut page, &status, most),
        }
        for warning in warnings {
            page.line(&format!("  warning: {warning}"));
        }
    }
    page.finish()
}

fn records(page: &mut Page, status: &Status, most: usize) {
    let mut records: Vec<&Record> = status.records().iter().collect();
    records.sort_by_key(|record| record.last_error.is_empty());
    for record in records.iter().take(most) {
        let detail = match status.matched_packets {
            _ if !record.last_error.is_empty() => record.last_error.clone(),
            _ if record.via.is_none() && record.injected_count > 0 => "the other end".into(),
            Some(_) => format!("{} packets matched", record.matched_packets),
            None => String::new(),
        };
        page.row(&["", &record.id, &record.node, &word(record.phase), &detail]);
    }
    for group in &status.experiment.record_groups {
        page.row(&[
            "",
            &format!(
                "{} more in {}",
                group.members.split(' ').count(),
                group.namespace
            ),
            "",
            &word(group.phase),
            "",
        ]);
    }
    if records.len() > most {
        page.line(&format!(
            "  and {} more: name the experiment to see them",
            records.len() - most
        ));
    }
}

fn tree(page: &mut Page, object: &Object, now: Time) {
    let (status, graph) = (
        object.status::<WorkflowStatus>(),
        Graph::parse(object.spec()).unwrap_or_default(),
    );
    let is_last = |index: usize| {
        graph.steps[index]
            .parent
            .is_none_or(|parent| graph.steps[parent].children.last() == Some(&index))
    };
    for (index, (step, stands)) in graph.steps.iter().zip(&status.steps).enumerate() {
        let twig = |(depth, above): (usize, usize)| match (depth, is_last(above)) {
            _ if above == 0 => "",
            (0, true) => "└─ ",
            (0, false) => "├─ ",
            (_, true) => "   ",
            (_, false) => "│  ",
        };
        let mut twigs: Vec<&str> = graph
            .self_and_ancestors(index)
            .enumerate()
            .map(twig)
            .collect();
        twigs.reverse();
        let state = stands.state();
        let end = stands
            .start_time
            .zip(step.deadline)
            .filter(|_| stands.phase == StepPhase::Running)
            .map(|(start, deadline)| start.plus(deadline.0));
        let after: Vec<&str> = step
            .depends_on
            .iter()
            .map(|other| graph.name(*other))
            .collect();
        let is_queued =
            stands.message.is_empty() && stands.phase == StepPhase::Pending && !after.is_empty();
        let message = if is_queued {
            format!("after {}", after.join(", "))
        } else {
            stands.message.clone()
        };
        let left = end
            .map(|end| format!("{} left", span(end.since(now))))
            .unwrap_or_default();
        page.row(&[
            "",
            &(twigs.concat() + graph.name(index)),
            &step.template_type,
            &state,
            &left,
            &message,
        ]);
    }
}
