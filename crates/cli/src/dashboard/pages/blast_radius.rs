//! What `faultline preview` finds, shown before a run is confirmed.

use maud::{Markup, html};
use serde_json::json;

use super::parts;
use crate::dashboard::app::App;
use crate::preview;
use crate::shared::manifest::Manifest;
use crate::shared::object::Object;

/// Previews an object that is yet to be created. `button` renders the confirmation with a label,
/// and is left out if the cluster would refuse the object.
pub async fn render(app: &App, object: &Object, button: impl Fn(&str) -> Markup) -> Markup {
    let manifest = Manifest::unsaved(json!(object.stored));
    let preview = match preview::of(&app.cluster, &[manifest]).await {
        Ok(preview) => preview,
        Err(error) => {
            return parts::problem(&format!("The blast radius cannot be worked out: {error:#}"));
        }
    };
    let is_endless =
        object.is_experiment() && !object.is_one_shot() && object.spec()["duration"].is_null();
    html! {
        @for experiment in &preview.experiments {
            h3 { (experiment.name) }
            @for group in &experiment.groups {
                p.effect { (parts::sentence(&group.headline())) }
                dl.pairs { @for (name, text) in group.facts() { dt { (name) } dd { (text) } } }
            }
            @for remark in experiment.remarks() { p.warning { (parts::sentence(&remark)) } }
        }
        @if preview.experiments.is_empty() { p { "It injects no fault." } }
        @if is_endless { p.warning { "It has no duration, so it lasts until someone stops it." } }
        @for note in &preview.notes { p { small { "Note: " (note) } } }
        @for refusal in &preview.refusals { (parts::problem(&format!("Would be refused: {refusal}"))) }
        @if preview.refusals.is_empty() { (button(if preview.would_inject() { "Run it" } else { "Run it anyway" })) }
    }
}
