//! New: a form beside the YAML that it edits.
//!
//! The YAML is the one truth, and the server keeps none of it. The script sends the YAML with each
//! edit, and gets back the new YAML and the form that shows it.

mod draft;
mod edit;
mod form;
mod schema;
mod start;
#[cfg(test)]
mod tests;
mod widget;

use anyhow::bail;
use faultline_api::catalog;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};

use self::draft::{Draft, FormMemory};
use self::edit::Edit;
use super::app::App;
use super::pages::{Page, blast_radius, parts};
use super::state::{Right, State};
use super::view::Query;
use crate::shared::object::Object;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    yaml: String,
    memory: FormMemory,
    edit: Option<Edit>,
    /// Whether to show the blast radius.
    review: bool,
}

pub async fn page(app: &App, query: &Query) -> Page {
    let state = &app.state;
    let render = || match start::yaml(state, query) {
        Ok(yaml) => editor(
            state,
            &Draft::read(state, yaml, FormMemory::default()),
            None,
        ),
        Err(error) => parts::problem(&format!("{error:#}")),
    };
    Page::new(
        "New",
        html! { h1 { "New experiment" } (state.settled(render).await) },
    )
}

pub async fn edit(app: &App, request: Request) -> anyhow::Result<Value> {
    let state = &app.state;
    let mut draft = Draft::read(state, request.yaml, request.memory);
    if let Some(edit) = &request.edit {
        draft = edit.apply(state, draft)?;
    }
    let mut review = None;
    if let Some(object) = draft.object().filter(|_| request.review) {
        let button = |label: &str| {
            html! {
                // The text is copied here, so that what runs is what was previewed.
                button.primary id="confirm" type="button" data-post="create" data-yaml=(draft.yaml) { (label) }
            }
        };
        review = Some(blast_radius::render(app, &object, button).await);
    }
    let html = state
        .settled(|| editor(state, &draft, review.as_ref()))
        .await;
    Ok(json!({"html": html.into_string(), "yaml": draft.yaml, "memory": draft.memory}))
}

/// Returns the object that the text describes, or its problems.
pub fn valid_object(state: &State, yaml: &str) -> anyhow::Result<Object> {
    let draft = Draft::read(state, yaml.into(), FormMemory::default());
    let Some(object) = draft.object() else {
        let problems: Vec<_> = draft.problems.iter().map(ToString::to_string).collect();
        bail!(problems.join("\n"));
    };
    Ok(object)
}

fn editor(state: &State, draft: &Draft, review: Option<&Markup>) -> Markup {
    let object = draft.object();
    let may_run = draft
        .kind
        .is_some_and(|kind| state.may(&Right::on_kind("create", kind, &draft.namespace)));
    html! {
        div id="editor" {
            nav.tabs id="kinds" aria-label="Kinds" {
                @for kind in catalog::names() {
                    a href=(Query::default().with("kind", kind).with("namespace", &draft.namespace).url("new"))
                        aria-current=[(draft.kind == Some(kind)).then_some("true")] { (kind) }
                }
            }
            div.panes id="panes" {
                // While the YAML is broken, the script keeps the last form in sight.
                fieldset.card id="fields" aria-label="Form" disabled[draft.kind.is_none()] data-keep[draft.kind.is_none()] {
                    (form::render(state, draft))
                }
                div.side id="side" {
                    section.card id="source" {
                        label for="yaml" { "YAML" }
                        // HTML drops one line break after the tag, which would else be the user's.
                        textarea id="yaml" rows=(draft.yaml.lines().count().clamp(12, 24)) wrap="off" spellcheck="false" autocomplete="off" {
                            "\n" (draft.yaml)
                        }
                        div id="problems" aria-live="polite" { (verdict(draft, object.as_ref())) }
                        div.buttons id="buttons" {
                            @if may_run { button.primary[review.is_none()] id="review" type="button" disabled[object.is_none()] { "Show the blast radius" } }
                            button id="copy" type="button" { "Copy YAML" }
                        }
                        @if !may_run && draft.kind.is_some() {
                            p { small { "It cannot be run from here in " (draft.namespace) ", so copy it for someone who may, or for Git." } }
                        }
                    }
                    @if let Some(review) = review { section.card id="blast-radius" tabindex="-1" { h2 { "Blast radius" } (review) } }
                }
            }
        }
    }
}

fn verdict(draft: &Draft, object: Option<&Object>) -> Markup {
    html! {
        @for problem in &draft.problems {
            p.problem { "Line " (problem.line) ": " @if !problem.field.is_empty() { code { (problem.field) } " " } (problem.message) }
        }
        @if let Some(object) = object.filter(|object| object.is_experiment()) {
            p.effect { (parts::effect(object.kind, object.spec(), &draft.namespace)) }
        }
        @for warning in &draft.warnings { p.warning { strong { "Warning: " } (warning) } }
    }
}
