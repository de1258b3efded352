//! Now: every fault in force, by workload, and what else has not ended.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use faultline_api::pod_counts::counted;
use faultline_api::{SHIELD, schedule};
use maud::{Markup, html};

use super::{Page, buttons, parts};
use crate::dashboard::state::{Entry, State};
use crate::shared::output::enum_name;
use crate::shared::verdict;

/// A fault on more workloads of a namespace is shown once for them all.
const MAX_WORKLOADS: usize = 10;
const MAX_FINISHED: usize = 5;

/// The heading above some faults.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    namespace: String,
    name: String,
    kind: String,
}

pub fn page(state: &State) -> Page {
    let cache = state.cache.borrow();
    let runs = cache.all().filter(|entry| entry.key.kind != schedule::KIND);
    let (mut finished, unfinished): (Vec<_>, Vec<_>) =
        runs.partition(|entry| entry.ended_at().is_some());
    let (in_force, others): (Vec<_>, Vec<_>) = unfinished
        .into_iter()
        .partition(|entry| entry.may_be_in_force());
    let (waiting, drivers): (Vec<_>, Vec<_>) = others
        .into_iter()
        .partition(|entry| entry.object.is_experiment());
    finished.sort_by_key(|entry| Reverse(entry.ended_at()));
    finished.truncate(MAX_FINISHED);

    let mut groups = BTreeMap::<Group, Vec<(&Entry, usize)>>::new();
    for entry in &in_force {
        for (copy, group) in groups_of(state, entry).into_iter().enumerate() {
            groups.entry(group).or_default().push((entry, copy));
        }
    }
    let sees_all = cache.forbidden_kinds().is_empty();
    let foreign = state.foreign_faults.borrow();
    let headline = match in_force.len() + foreign.len() {
        0 if !sees_all => "Faults may be in force that you cannot see".into(),
        0 => "Nothing is in force".into(),
        count => format!("{} in force", counted(count, "fault")),
    };
    let body = html! {
        h1 { (headline) }
        @if !foreign.is_empty() { (foreign_card(&state.default_namespace, &foreign)) }
        @if sees_all && foreign.is_empty() && in_force.is_empty() && waiting.is_empty() && drivers.is_empty() {
            (parts::empty("All quiet", &html! {
                "A fault appears here as soon as it begins. "
                a href="new" { "Write an experiment" } ", or see what the " a href="schedules" { "Schedules" } " run next."
            }))
        }
        @for (Group { namespace, name, kind }, faults) in &groups {
            section.card.workload id={ "on-" (namespace) "/" (kind) "/" (name) } {
                h2 { (name) " " small { (kind) " in " (namespace) } }
                @for (entry, copy) in faults { (row(state, entry, *copy)) }
            }
        }
        @for (id, title, entries) in [("drivers", "Workflows and checks", drivers), ("waiting", "Waiting or paused", waiting)] {
            @if !entries.is_empty() {
                section.card id=(id) { h2 { (title) } @for entry in entries { (row(state, entry, 0)) } }
            }
        }
        @if !finished.is_empty() {
            section.card id="finished" { h2 { "Last to finish" } @for entry in finished { (finished_row(entry)) } }
        }
    };
    Page::new(headline, body)
}

fn foreign_card(namespace: &str, faults: &BTreeSet<String>) -> Markup {
    html! {
        section.card.workload id="foreign" {
            h2 { "From other namespaces" }
            @for fault in faults { p.effect { (fault) " disrupts pods in " (namespace) "." } }
            p { "For what it does to a pod: " code { "faultline status -n " (namespace) " pod/NAME" } }
            p { "To stop all chaos here: " code { "kubectl -n " (namespace) " create configmap " (SHIELD) } }
        }
    }
}

fn groups_of(state: &State, entry: &Entry) -> Vec<Group> {
    let mut by_namespace = BTreeMap::<&str, Vec<&str>>::new();
    for (namespace, uid) in entry.victims() {
        by_namespace.entry(namespace).or_default().push(uid);
    }
    // An unreadable status names no victim.
    if by_namespace.is_empty() {
        by_namespace.insert(&entry.key.namespace, vec![""]);
    }
    let mut groups = Vec::new();
    for (namespace, uids) in by_namespace {
        let group = |kind: &str, name: &str| Group {
            namespace: namespace.into(),
            name: name.into(),
            kind: kind.into(),
        };
        let pods = state.pods_for(entry, namespace);
        let workload_of = |uid: &str| {
            let (_, workload) = pods.as_deref()?.as_ref()?.get(uid)?;
            Some((&*workload.kind, &*workload.name))
        };
        let workloads: BTreeSet<_> = uids.into_iter().map(workload_of).collect();
        if workloads.len() > MAX_WORKLOADS {
            groups.push(group("", "Many workloads"));
        } else {
            groups.extend(workloads.into_iter().map(|workload| {
                let (kind, name) = workload.unwrap_or(("", "Pods"));
                group(kind, name)
            }));
        }
    }
    groups
}

/// `copy` counts the earlier rows of the same object.
fn row(state: &State, entry: &Entry, copy: usize) -> Markup {
    let Entry { key, object, .. } = entry;
    let id = format!("{}-{copy}", entry.uid());
    let is_experiment = object.is_experiment();
    let hits = entry.experiment().and_then(|status| {
        let packets = status.matched_packets.map(|count| ("Packets", count));
        packets.or(status.hit_operations.map(|count| ("Operations", count)))
    });
    let left = parts::time_left(entry);
    html! {
        article.row id={ "row-" (id) } {
            div.what {
                h3 { (parts::phase(entry)) " " a id={ "link-" (id) } href=(key.url()) { (key.name) } }
                @if is_experiment { p.effect { (parts::effect(key.kind, object.spec(), &key.namespace)) } }
                @match &entry.status {
                    Ok(status) => {
                        @if !status.is_running_experiment() { p { (parts::sentence(status.recovery_message())) } }
                        @for line in status.check_lines() { p { strong { "Check: " } (line) } }
                    }
                    Err(error) => (parts::problem(error)),
                }
                (parts::holds(entry))
                (parts::warnings(entry))
                small { (parts::origin(state, entry)) }
            }
            dl.figures {
                @if !entry.progress.is_empty() {
                    div { dt { @if is_experiment { "Pods" } @else { "Steps" } } dd { (entry.progress) } }
                }
                @if let Some((name, count)) = hits { div title="It may lag by 30 seconds" { dt { (name) } dd { (count) } } }
                @if !left.0.is_empty() { div { dt { "Time left" } dd { (left) } } }
            }
            div.buttons id={ "buttons-" (id) } { (buttons::of(state, entry, &id)) }
        }
    }
}

fn finished_row(entry: &Entry) -> Markup {
    html! {
        @if let (Ok(status), Some(end)) = (&entry.status, entry.ended_at()) {
            @let (verdict, cause) = verdict::of(&entry.object, status, false);
            article.row id={ "row-" (entry.uid()) "-0" } {
                div.what {
                    h3 { (parts::badge(&enum_name(verdict))) " " a id={ "link-" (entry.uid()) "-0" } href=(entry.key.url()) { (entry.key.name) } }
                    p { (cause) }
                    small { (entry.key.kind) " in " (entry.key.namespace) " · " (parts::time(end)) }
                }
            }
        }
    }
}
