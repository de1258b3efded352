//! What every page must say: that the emergency stop is on, or that what it shows is not the whole
//! truth.

use faultline_api::HALT_IS_ON;
use faultline_api::pod_counts::counted;
use faultline_api::status::ConditionType;
use faultline_plan::text::shorten;
use maud::{Markup, html};

use super::parts;
use crate::dashboard::state::{Entry, Feed, Halt, State};
use crate::shared::object_status::ObjectStatus;

const MAX_REASON_CHARS: usize = 200;

/// Returns the reason for the emergency stop, which may be empty, if the stop is on.
pub fn halt_reason(state: &State) -> Option<String> {
    match &*state.halt.borrow() {
        Halt::On { reason } => Some(shorten(reason, MAX_REASON_CHARS)),
        Halt::Off => None,
        Halt::Unknown => state.cache.borrow().all().find_map(reason_in_status),
    }
}

/// A user who may not read the stop's ConfigMap can still read its effect on their own objects.
fn reason_in_status(entry: &Entry) -> Option<String> {
    let message = match entry.status.as_ref().ok()? {
        ObjectStatus::Experiment(status) => &status.condition(ConditionType::Paused)?.message,
        ObjectStatus::Schedule(status) => &status.message,
        _ => return None,
    };
    let rest = message.strip_prefix("halted: ")?.strip_prefix(HALT_IS_ON)?;
    let reason = rest
        .strip_prefix(" (")
        .and_then(|rest| rest.rsplit_once(");"));
    Some(reason.unwrap_or_default().0.into())
}

pub fn halt(state: &State, reason: &str, is_stale: bool) -> Markup {
    let left = state
        .cache
        .borrow()
        .all()
        .filter(|entry| entry.may_be_in_force())
        .count()
        + state.foreign_faults.borrow().len();
    let may_lift = state.may(&state.right_to_lift());
    html! {
        div.banner.halted id="halted" role="alert" {
            strong { "Emergency stop is on" }
            span {
                @if !reason.is_empty() { "“" (reason) "”. " }
                @if is_stale {
                    "The recovery cannot be confirmed here: faultline halt follows it."
                } @else if left > 0 {
                    (counted(left, "fault")) " may still be in force."
                } @else {
                    "Nothing shown here is in force, and nothing new starts."
                }
            }
            @if may_lift { a.button id="lift" href="lift" { "Lift…" } }
        }
    }
}

/// Says why the pages may be out of date, if they may be.
pub fn staleness(state: &State) -> Option<Markup> {
    if let Some(outage) = &*state.outage.borrow() {
        return Some(html! {
            "The connection to the cluster was lost at " (parts::time(outage.since)) ", so what follows is old. "
            small { (outage.cause) }
        });
    }
    let behind = |(kind, feed): (&&str, &Feed)| match feed {
        Feed::Behind(why) => Some(
            html! { "The watch of " (kind) " is interrupted, so what follows may be old. " small { (why) } },
        ),
        Feed::Loading => Some(html! { "The cluster's objects are still loading." }),
        Feed::Live | Feed::Forbidden => None,
    };
    let no_controller = html! { "No controller is at work, so no status is kept up to date. See Health, or faultline doctor." };
    let cache = state.cache.borrow();
    cache
        .feeds
        .iter()
        .find_map(behind)
        .or(state.has_no_controller.get().then_some(no_controller))
}

pub fn blind_spots(state: &State) -> Markup {
    let kinds = state.cache.borrow().forbidden_kinds();
    html! {
        @if !kinds.is_empty() {
            div.banner id="partial" {
                strong { "Incomplete" }
                span { "You may not list and watch " (kinds.join(", ")) ". The role faultline-viewer allows that." }
            }
        }
    }
}
