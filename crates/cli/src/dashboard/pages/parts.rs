//! Small parts that several pages use.

use faultline_api::PAUSED_BY_SCHEDULE;
use faultline_api::object::is_annotated;
use faultline_api::values::Time;
use faultline_plan::effect;
use maud::{Markup, html};

use crate::dashboard::state::{Entry, State};
use crate::shared::object_status::ObjectStatus;
use crate::shared::output::{UNKNOWN, format_time};

/// Shows a phase, a verdict or a level in words. Its colour and its sign only repeat them.
pub fn badge(state: &str) -> Markup {
    html! { span.badge data-state=(state) { (state) } }
}

pub fn phase(entry: &Entry) -> Markup {
    match &entry.status {
        Ok(status) if status.has_phase() => badge(&status.phase_name()),
        Ok(_) => badge("Pending"),
        Err(_) => badge(UNKNOWN),
    }
}

/// The script rewrites the time in the viewer's zone.
pub fn time(time: Time) -> Markup {
    html! { time data-at=(time.0.as_millisecond()) { (format_time(time)) } }
}

/// The script fills in the time that is left, so that the page need not be sent every second.
pub fn countdown(until: Time) -> Markup {
    html! { time data-until=(until.0.as_millisecond()) {} }
}

pub fn time_left(entry: &Entry) -> Markup {
    let lasting = entry
        .experiment()
        .filter(|status| !entry.is_one_shot && status.finished_at.is_none());
    let is_step = entry
        .object
        .parent()
        .is_some_and(|parent| parent.kind == faultline_api::workflow::KIND);
    match lasting.map(|status| status.expires_at) {
        // A step's own end is only a backstop: its Workflow may end it sooner.
        Some(Some(end)) if is_step => html! { "≤ " (countdown(end)) },
        Some(Some(end)) => countdown(end),
        Some(None) if is_step => html! { "with step" },
        Some(None) => html! { "no limit" },
        None => html! {},
    }
}

/// Says in a sentence what an experiment of this kind does.
pub fn effect(kind: &str, spec: &serde_json::Value, namespace: &str) -> String {
    sentence(&effect::of(kind, spec, namespace))
}

/// Turns a phrase, as messages are written, into a sentence.
pub fn sentence(phrase: &str) -> String {
    let phrase = phrase.trim_end_matches('.');
    // A field's path or an object's name keeps its case.
    let first_word = phrase.split([' ', ':', ',']).next().unwrap_or_default();
    let is_word = first_word.chars().all(|c| c.is_ascii_alphabetic());
    match phrase.split_at_checked(1) {
        Some((first, rest)) if is_word => format!("{}{rest}.", first.to_uppercase()),
        _ if phrase.is_empty() => String::new(),
        _ => format!("{phrase}."),
    }
}

/// Names an object's kind, namespace, author and parent.
pub fn origin(state: &State, entry: &Entry) -> Markup {
    let namespace = &entry.key.namespace;
    html! {
        (entry.key.kind) " in " (namespace)
        @if let Some(name) = faultline_api::object::author(&entry.object.stored) { " · started by " (name) }
        @if let Some(parent) = entry.object.parent() {
            " · part of " (parent.kind) " " (link(state, namespace, &parent.kind, &parent.name))
        }
    }
}

/// Shows an object's name, as a link if the object still exists.
pub fn link(state: &State, namespace: &str, kind: &str, name: &str) -> Markup {
    let entry = state.cache.borrow().find(namespace, kind, name);
    html! { @if let Some(entry) = entry { a href=(entry.key.url()) { (name) } } @else { (name) } }
}

/// Says what holds an object that has not ended, where its status does not.
pub fn holds(entry: &Entry) -> Markup {
    let stored = &entry.object.stored;
    html! {
        @if stored.metadata.deletion_timestamp.is_some() {
            p { "It is being deleted, which waits for its recovery." }
        } @else if let Some(parent) = entry.object.parent().filter(|_| is_annotated(stored, PAUSED_BY_SCHEDULE, "true")) {
            p { "Its " (parent.kind) " is paused, and holds it until that is resumed." }
        }
    }
}

pub fn warnings(entry: &Entry) -> Markup {
    html! {
        @for warning in entry.status.iter().flat_map(ObjectStatus::warnings) {
            p.warning { strong { "Warning: " } (warning) }
        }
    }
}

pub fn problem(text: &str) -> Markup {
    html! { p.problem { (text) } }
}

/// Stands in for a page's content, and says what to do next.
pub fn empty(title: &str, advice: &Markup) -> Markup {
    html! { div.empty { h2 { (title) } p { (advice) } } }
}
