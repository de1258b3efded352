//! What an object would do and what `faultline preview` finds, shown before a run is confirmed.

use faultline_api::kinds::Kind;
use faultline_api::object::is_paused;
use faultline_api::schedule;
use maud::{Markup, html};
use serde_json::json;

use super::parts;
use crate::dashboard::app::App;
use crate::preview::{self, Preview};
use crate::report::Report;
use crate::shared::clock;
use crate::shared::manifest::Manifest;
use crate::shared::object::Object;

/// Previews an object that is yet to be created. `button` renders the confirmation with a label,
/// and is left out if the cluster would refuse the object.
pub async fn render(app: &App, object: &Object, button: impl Fn(&str) -> Markup) -> Markup {
    let preview = preview::of(&app.cluster, &[Manifest::unsaved(json!(object.stored))]).await;
    let action = if object.kind == schedule::KIND {
        "Start the Schedule"
    } else {
        "Run it"
    };
    html! {
        (purpose(object))
        @if is_paused(&object.stored) { p.warning { "Its annotations pause it, so it injects nothing until it is resumed." } }
        @match &preview {
            Ok(preview) => {
                (findings(preview))
                @if preview.would_inject() {
                    (button(action))
                } @else if preview.refusals.is_empty() {
                    (button(&format!("{action} anyway")))
                }
            }
            // The right to run experiments does not include the right to list pods.
            Err(error) => {
                (parts::problem(&format!("What it would hit cannot be worked out: {error:#}")))
                (button(&format!("{action} without seeing that")))
            }
        }
    }
}

fn purpose(object: &Object) -> Markup {
    let spec = object.spec();
    let effect =
        |kind, spec| html! { p.effect { (parts::effect(kind, spec, object.namespace())) } };
    html! {
        @if object.is_experiment() {
            (effect(object.kind, spec))
        } @else if object.kind == schedule::KIND {
            @if let Some(kind) = spec["type"].as_str().and_then(Kind::named) { (effect(kind.name, &spec[kind.template_field])) }
            p.warning { "It runs again and again, at " code { (spec["schedule"].as_str().unwrap_or_default()) } ", until it is suspended." }
        } @else if let Ok(report) = Report::of(object, None, clock::now()) {
            @for (step, fault) in &report.faults { p { strong { (step) } ": " (fault) } }
        }
    }
}

fn findings(preview: &Preview) -> Markup {
    html! {
        @for experiment in &preview.experiments {
            h3 { (experiment.name) }
            @for group in &experiment.groups {
                p { (parts::sentence(&group.headline())) }
                dl.pairs { @for (name, text) in group.facts() { dt { (name) } dd { (text) } } }
            }
            @for remark in experiment.remarks() { p.warning { (parts::sentence(&remark)) } }
            @if experiment.is_endless { p.warning { "It has no duration or deadline, so it may last until someone stops it." } }
        }
        @if preview.experiments.is_empty() { p { "It injects no fault." } }
        @for note in &preview.notes { p { small { "Note: " (note) } } }
        @for refusal in &preview.refusals { (parts::problem(&format!("Would be refused: {refusal}"))) }
    }
}
