//! The pages that ask before a step that cannot be undone, or that starts a fault.

use std::rc::Rc;

use anyhow::Context;
use faultline_api::schedule;
use maud::{Markup, html};

use super::{Page, blast_radius, parts};
use crate::dashboard::app::App;
use crate::dashboard::state::Entry;
use crate::dashboard::view::{Key, Question};
use crate::halt::lift::{self, Resumed};
use crate::trigger;

pub async fn confirm(app: &App, question: &Question) -> Page {
    let (title, content) = match question {
        _ if app.state.is_read_only => (
            "This dashboard is read-only".into(),
            Ok(html! { p { "Start it without --read-only to do this." } }),
        ),
        Question::Abort(key) => (format!("Abort {}?", key.name), abort(app, key)),
        Question::Trigger(key) => (
            format!("Run {} once, now?", key.name),
            trigger(app, key).await,
        ),
        Question::Halt => ("Stop all chaos in the cluster?".into(), Ok(halt())),
        Question::Lift => ("Lift the emergency stop?".into(), Ok(lift(app).await)),
    };
    let body = html! {
        div.question {
            h1 { (title) }
            section.card { (content.unwrap_or_else(|error| parts::problem(&format!("{error:#}")))) }
            p { a href="." { "Go back to Now, and change nothing" } }
        }
    };
    Page::new(title, body)
}

fn find(app: &App, key: &Key) -> anyhow::Result<Rc<Entry>> {
    app.state
        .cache
        .borrow()
        .get(key)
        .with_context(|| format!("{key} no longer exists"))
}

fn reason() -> Markup {
    html! {
        div.field {
            label for="reason" { "Reason, if you want to give one" }
            input id="reason" name="reason" maxlength="200" autocomplete="off" autofocus;
        }
    }
}

fn abort(app: &App, key: &Key) -> anyhow::Result<Markup> {
    let entry = find(app, key)?;
    anyhow::ensure!(entry.ended_at().is_none(), "{} has already ended", key.name);
    let has_schedule = entry
        .object
        .parent()
        .is_some_and(|parent| parent.kind == schedule::KIND);
    Ok(html! {
        @if entry.object.is_experiment() { p.effect { (parts::effect(key.kind, entry.object.spec(), &key.namespace)) } }
        p { small { (parts::origin(&app.state, &entry)) } }
        p { "This recovers its faults, and ends it for good. It stays in the cluster for its report." }
        @if has_schedule { p.warning { "Its Schedule goes on creating runs, until you suspend that too." } }
        form data-post={ "abort/" (key) } data-uid=(entry.uid()) { (reason()) button.danger id="confirm" { "Abort it" } }
    })
}

async fn trigger(app: &App, key: &Key) -> anyhow::Result<Markup> {
    let entry = find(app, key)?;
    let run = trigger::plan(&app.cluster, &entry.object).await?;
    let button = |label: &str| {
        html! {
            button.primary id="confirm" type="button" data-post={ "trigger/" (key) } data-uid=(entry.uid()) { (label) }
        }
    };
    Ok(html! {
        @if run.is_experiment() { p.effect { (parts::effect(run.kind, run.spec(), &key.namespace)) } }
        (blast_radius::render(app, &run, button).await)
    })
}

fn halt() -> Markup {
    html! {
        p { "This recovers every fault in every namespace. No new one starts until someone lifts the stop." }
        form data-post="halt" { (reason()) button.danger id="confirm" { "Stop everything" } }
    }
}

async fn lift(app: &App) -> Markup {
    let resumed = lift::resumed(&app.cluster, &app.installation).await;
    html! {
        @match &resumed {
            Ok(resumed) if resumed.is_empty() => p { "Lifting the stop brings nothing back." },
            Ok(resumed) => {
                p { "Lifting the stop brings these back. Abort any that caused the incident first." }
                @for Resumed { kind, namespace, name, detail } in resumed {
                    p { strong { (parts::link(&app.state, namespace, kind, name)) } " " small { (kind) " in " (namespace) } br; (parts::sentence(detail)) }
                }
            }
            Err(error) => p.warning { "What this brings back cannot be listed: " (format!("{error:#}")) },
        }
        button.primary id="confirm" type="button" data-post="lift" { "Lift it" }
    }
}
