//! Run: one object, shown with the report's own parts.

use faultline_api::schedule;
use maud::{Markup, html};
use serde_json::json;

use super::{Page, buttons, parts, records};
use crate::dashboard::state::{Entry, Right, State};
use crate::dashboard::view::{Key, Query};
use crate::report::{self, Report, chart, graph};
use crate::shared::clock;
use crate::shared::object_status::ObjectStatus;
use crate::shared::output::UNKNOWN;

pub fn page(state: &State, key: &Key, query: &Query) -> Page {
    let Some(entry) = state.cache.borrow().get(key) else {
        let advice = html! {
            "It has been deleted, or this dashboard does not show it. "
            a href="history" { "History" } " has the verdicts that Schedules remember."
        };
        let title = format!("There is no {} {} in {}", key.kind, key.name, key.namespace);
        return Page::new(&key.name, parts::empty(&title, &advice));
    };
    let report = (entry.status.as_ref().map_err(String::clone)).and_then(|_| {
        Report::of(&entry.object, None, clock::now()).map_err(|error| error.to_string())
    });
    let verdict = match &report {
        Ok(report) if report.state.is_empty() => "Pending",
        Ok(report) => &report.state,
        Err(_) => UNKNOWN,
    };
    let has_ended = entry.ended_at().is_some();
    let left = parts::time_left(&entry);
    let body = html! {
        div.heading id="heading" {
            div {
                h1 { (parts::badge(verdict)) " " (key.name) }
                p.lead { (parts::origin(state, &entry)) }
            }
            @if !left.0.is_empty() { dl.figures { div { dt { "Time left" } dd { (left) } } } }
            div.buttons id="buttons" {
                (buttons::of(state, &entry, "run"))
                @if has_ended && state.may(&Right::on_kind("create", key.kind, &key.namespace)) {
                    a.button.primary id="again" href=(Query::default().with("from", &key.to_string()).url("new")) { "Run again…" }
                }
                @if report.is_ok() { a.button id="report" href={ "report/" (key) } download { "Download report" } }
            }
        }
        @match &report {
            Ok(report) => (details(state, &entry, report, query)),
            Err(error) => (parts::problem(error)),
        }
        details.card id="yaml" { summary { "YAML" } pre tabindex="0" { (yaml(&entry)) } }
    };
    Page {
        moves_with_time: !has_ended,
        ..Page::new(format!("{verdict}: {}", key.name), body)
    }
}

fn details(state: &State, entry: &Entry, report: &Report, query: &Query) -> Markup {
    let key = &entry.key;
    let sections = [
        ("graph", graph::render(&report.diagram)),
        ("timeline", chart::render(report)),
        ("findings", report::html::findings(report)),
        ("children", children(state, entry)),
        ("steps", steps(entry)),
        ("pods", records::table(state, entry, query)),
    ];
    html! {
        section.card id="overview" {
            @if entry.object.is_experiment() { p.effect { (parts::effect(key.kind, entry.object.spec(), &key.namespace)) } }
            @if entry.ended_at().is_none() { (parts::holds(entry)) }
            (report::html::overview(report))
        }
        @for (id, section) in sections {
            @if !section.0.is_empty() { section.card id=(id) { (section) } }
        }
        @if let Some(events) = report::html::events(&report.timeline) {
            details.card id="in-order" { summary { "The timeline as a table" } (events) }
        }
    }
}

fn children(state: &State, entry: &Entry) -> Markup {
    let children = state.cache.borrow().children(entry);
    html! {
        @if !children.is_empty() {
            h2 { "Its objects" }
            @for child in children {
                p id={ "child-" (child.uid()) } {
                    (parts::phase(&child)) " " a href=(child.key.url()) { (child.key.name) } " " small { (child.key.kind) }
                }
            }
        }
    }
}

fn steps(entry: &Entry) -> Markup {
    let steps = entry
        .status
        .as_ref()
        .map(ObjectStatus::steps)
        .unwrap_or_default();
    html! {
        @if !steps.is_empty() {
            h2 { "Steps" }
            table.list {
                thead { tr { th { "State" } th { "Step" } th { "Message" } } }
                tbody { @for step in steps { tr { td { (parts::badge(&step.state())) } td { (step.path) } td { (step.message) } } } }
            }
        }
    }
}

/// The page already shows the status, which can take megabytes.
fn yaml(entry: &Entry) -> String {
    let mut manifest = json!(entry.object.stored.types);
    manifest["metadata"] = json!(entry.object.stored.metadata);
    manifest["spec"] = entry.object.spec().clone();
    serde_saphyr::to_string(&manifest).unwrap_or_else(|error| error.to_string())
}

/// Returns what `faultline report` prints for the object.
pub fn report(state: &State, key: &Key) -> anyhow::Result<String> {
    let cache = state.cache.borrow();
    let entry = cache.require(key)?;
    let runs = if key.kind == schedule::KIND {
        cache.children(&entry)
    } else {
        Vec::new()
    };
    let reports = [entry]
        .into_iter()
        .chain(runs)
        .map(|entry| Report::of(&entry.object, None, clock::now()));
    Ok(report::html::render(
        &reports.collect::<Result<Vec<_>, _>>()?,
    ))
}
