//! Schedules: when each runs next, and how its last runs ended.

use chrono::DateTime;
use chrono_tz::Tz;
use faultline_api::cron_schedule::{self, CronSchedule};
use faultline_api::kinds::Kind;
use faultline_api::object::created_at;
use faultline_api::schedule::{self, ScheduleSpec, ScheduleStatus};
use faultline_api::values::Time;
use maud::{Markup, html};

use super::{Page, buttons, parts};
use crate::dashboard::state::{Entry, State};
use crate::shared::object_status::ObjectStatus;
use crate::shared::output::{enum_name, format_time};

const NEXT_RUNS: usize = 3;
const RECENT_RUNS: usize = 20;

pub fn page(state: &State) -> Page {
    let cache = state.cache.borrow();
    let schedules: Vec<_> = cache
        .all()
        .filter(|entry| entry.key.kind == schedule::KIND)
        .collect();
    let body = html! {
        h1 { "Schedules" }
        @if schedules.is_empty() {
            (parts::empty("There is no Schedule", &html! {
                a href="new?kind=Schedule" { "Write one" } " to repeat an experiment, such as on each working day."
            }))
        }
        @for entry in schedules { (card(state, entry)) }
    };
    Page::new("Schedules", body)
}

fn card(state: &State, entry: &Entry) -> Markup {
    let Entry { key, object, .. } = entry;
    let spec = object.spec();
    let run_kind = spec["type"].as_str().unwrap_or_default();
    html! {
        section.card.schedule id={ "row-" (entry.uid()) } {
            div.heading id={ "heading-" (entry.uid()) } {
                div {
                    h2 { (parts::phase(entry)) " " a href=(key.url()) { (key.name) } }
                    @if let Some(kind) = Kind::named(run_kind) {
                        p.effect { (parts::effect(kind.name, &spec[kind.template_field], &key.namespace)) }
                    }
                    small { "Runs a " (run_kind) " at " code { (spec["schedule"].as_str().unwrap_or_default()) } " · " (parts::origin(state, entry)) }
                }
                div.buttons id={ "buttons-" (entry.uid()) } { (buttons::of(state, entry, entry.uid())) }
            }
            @if let Ok(ObjectStatus::Schedule(status)) = &entry.status {
                @if !status.message.is_empty() { p { (parts::sentence(&status.message)) } }
                (parts::warnings(entry))
                div.columns { div { (next_table(entry, status)) } div { (strip(state, entry, status)) } }
            }
            @if let Err(error) = &entry.status { (parts::problem(error)) }
        }
    }
}

/// Returns the Schedule's zone and its next ticks. The first is the controller's own.
fn next_runs(entry: &Entry, status: &ScheduleStatus) -> Option<(Tz, Vec<Time>)> {
    // Only the status tells the chart's default zone.
    let zone = cron_schedule::zone(status.timetable.rsplit_once(" in ")?.1).ok()?;
    let spec: ScheduleSpec = faultline_api::parse(entry.object.spec()).ok()?;
    let timetable = spec.timetable(zone).ok()?;
    let origin = created_at(&entry.object.stored);
    let first = status.next_schedule_time?;
    let ticks = std::iter::successors(Some(first), |last| timetable.next_after(*last, origin));
    let ticks = ticks.take(NEXT_RUNS).collect();
    match timetable {
        CronSchedule::Calendar(_, own) => Some((own, ticks)),
        CronSchedule::Every { .. } => Some((zone, ticks)),
    }
}

fn next_table(entry: &Entry, status: &ScheduleStatus) -> Markup {
    html! {
        h3 { "Next runs" }
        @if let Some((zone, ticks)) = next_runs(entry, status) {
            table.next {
                thead { tr { th { (zone.name()) } th { "Your time" } th { "In" } } }
                tbody {
                    @for tick in ticks {
                        @let there = DateTime::from_timestamp(tick.second(), 0).unwrap_or_default().with_timezone(&zone);
                        tr { td { (there.format("%a %-d %b %Y, %H:%M:%S")) } td { (parts::time(tick)) } td { (parts::countdown(tick)) } }
                    }
                }
            }
        } @else {
            p { "None is planned." }
        }
    }
}

fn strip(state: &State, entry: &Entry, status: &ScheduleStatus) -> Markup {
    let runs = &status.recent_runs[status.recent_runs.len().saturating_sub(RECENT_RUNS)..];
    let counts = status
        .verdicts
        .by_verdict()
        .map(|(verdict, count)| format!("{count} {verdict:?}"));
    let cache = state.cache.borrow();
    html! {
        h3 { "Recent verdicts, oldest first" }
        @if runs.is_empty() {
            p { "No run has finished." }
        } @else {
            div.strip {
                @for run in runs {
                    @let verdict = enum_name(run.verdict);
                    @let label = format!("{verdict}, {}. {}", format_time(run.time), run.cause);
                    // A run that has been deleted is still in the Schedule's own report.
                    @let url = cache.find(&entry.key.namespace, &run.kind, &run.name).map_or_else(|| entry.key.url(), |run| run.key.url());
                    a id={ (entry.uid()) "/" (run.name) } href=(url) data-state=(verdict) title=(label) aria-label=(label) {}
                }
            }
            small { "In all: " (counts.join(", ")) }
        }
        @for child in cache.children(entry).iter().filter(|child| child.ended_at().is_none()) {
            p { (parts::phase(child)) " " a href=(child.key.url()) { (child.key.name) } }
        }
    }
}
