//! History: the runs that `faultline history` lists, newest first.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use faultline_api::{catalog, schedule};
use maud::{Markup, html};

use super::{Page, pager, parts};
use crate::dashboard::state::State;
use crate::dashboard::view::Query;
use crate::history::{Entry as Run, entries_of};
use crate::shared::output::{enum_name, format_duration};

pub fn page(state: &State, query: &Query) -> Page {
    let cache = state.cache.borrow();
    let mut runs = Vec::new();
    let mut errors = Vec::new();
    // A Schedule lists its own runs, and a Workflow's steps are part of its run.
    for entry in cache.all().filter(|entry| entry.object.parent().is_none()) {
        match &entry.status {
            Ok(status) => runs.extend(entries_of(&entry.object, status)),
            Err(error) => errors.push(error),
        }
    }
    let namespaces = runs.iter().map(|run| &*run.namespace).collect();
    let kinds = catalog::names()
        .filter(|kind| *kind != schedule::KIND)
        .collect();
    let fits = |name: &str, value: &str| query.get(name).is_none_or(|wanted| wanted == value);
    let is_wanted = |Run { namespace, run, .. }: &&Run| {
        fits("namespace", namespace)
            && fits("kind", &run.kind)
            && fits("verdict", &enum_name(run.verdict))
    };
    let mut wanted: Vec<&Run> = runs.iter().filter(is_wanted).collect();
    wanted.sort_by_key(|run| Reverse(run.run.time));
    let (shown, links) = pager::split(&wanted, "history", query);
    let body = html! {
        h1 { "History" }
        p.lead { "The finished runs that still exist, and the last 100 of each Schedule." }
        form.filters id="filters" action="history" autocomplete="off" {
            (filter(query, "namespace", "Namespace", namespaces))
            (filter(query, "kind", "Kind", kinds))
            (filter(query, "verdict", "Verdict", ["Passed", "Failed", "Aborted"].into()))
            button id="filter" { "Filter" }
        }
        @for error in errors { (parts::problem(error)) }
        @if runs.is_empty() {
            (parts::empty("No run has finished", &html! { a href="new" { "Write an experiment" } ", and its verdict appears here." }))
        } @else if wanted.is_empty() {
            (parts::empty("No run matches", &html! { a href="history" { "Clear the filters" } }))
        } @else {
            section.card id="runs" {
                table.list {
                    thead { tr { th { "Verdict" } th { "Run" } th { "Began" } th { "Cause" } } }
                    tbody { @for run in shown { (row(state, run)) } }
                }
                (links)
            }
        }
    };
    Page::new("History", body)
}

fn filter<'a>(query: &'a Query, name: &str, label: &str, mut values: BTreeSet<&'a str>) -> Markup {
    let chosen = query.get(name);
    values.extend(chosen);
    html! {
        div {
            label for=(name) { (label) }
            select id=(name) name=(name) {
                option value="" { "Any" }
                @for value in values { option id={ (name) "=" (value) } selected[chosen == Some(value)] { (value) } }
            }
        }
    }
}

fn row(
    state: &State,
    Run {
        namespace,
        schedule,
        run,
    }: &Run,
) -> Markup {
    html! {
        tr id={ (namespace) "/" (run.kind) "/" (run.name) "@" (run.time) } {
            td { (parts::badge(&enum_name(run.verdict))) }
            td {
                strong { (parts::link(state, namespace, &run.kind, &run.name)) } br;
                small {
                    (run.kind) " in " (namespace)
                    @if !schedule.is_empty() { " · part of Schedule " (parts::link(state, namespace, schedule::KIND, schedule)) }
                }
            }
            td { (parts::time(run.time)) br; small { "took " (format_duration(run.finished_at.since(run.time))) } }
            td.wide { (run.cause) }
        }
    }
}
