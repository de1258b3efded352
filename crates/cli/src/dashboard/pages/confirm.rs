//! The pages that ask before a step that cannot be undone, or that starts a fault.

use faultline_api::{schedule, workflow};
use maud::{Markup, html};

use super::{Page, blast_radius, parts};
use crate::dashboard::app::App;
use crate::dashboard::state::{Right, State};
use crate::dashboard::view::{Key, Question};
use crate::halt::lift::{self, Resumed};
use crate::trigger;

pub async fn confirm(app: &App, question: &Question) -> Page {
    let state = &app.state;
    // While the cluster cannot be asked, the emergency stop must still be worth a try.
    let is_refused = state
        .settled(|| state.allows(&right_for(state, question)) == Some(false))
        .await;
    let (title, content) = match question {
        _ if is_refused => {
            let why = if state.is_read_only {
                "This dashboard was started with --read-only."
            } else {
                "Your rights in the cluster do not allow it."
            };
            ("You may not do this".into(), Ok(html! { p { (why) } }))
        }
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

fn right_for(state: &State, question: &Question) -> Right {
    match question {
        Question::Abort(key) => Right::on_kind("patch", key.kind, &key.namespace),
        Question::Trigger(key) => {
            let kind = state
                .cache
                .borrow()
                .get(key)
                .and_then(|entry| entry.run_kind());
            Right::on_kind("create", kind.unwrap_or(key.kind), &key.namespace)
        }
        Question::Halt => state.right_to_halt(),
        Question::Lift => state.right_to_lift(),
    }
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
    let entry = app.state.cache.borrow().require(key)?;
    anyhow::ensure!(entry.ended_at().is_none(), "{} has already ended", key.name);
    let parent = entry.object.parent().map(|parent| &*parent.kind);
    Ok(html! {
        @if entry.object.is_experiment() { p.effect { (parts::effect(key.kind, entry.object.spec(), &key.namespace)) } }
        p { small { (parts::origin(&app.state, &entry)) } }
        p { "This recovers its faults, and ends it for good. It stays in the cluster for its report." }
        @if parent == Some(schedule::KIND) { p.warning { "Its Schedule goes on creating runs, until you suspend that too." } }
        @if parent == Some(workflow::KIND) { p.warning { "Its Workflow then fails, and the steps that come after it may be skipped." } }
        form data-post={ "abort/" (key) } data-uid=(entry.uid()) { (reason()) button.danger id="confirm" { "Abort it" } }
    })
}

async fn trigger(app: &App, key: &Key) -> anyhow::Result<Markup> {
    let entry = app.state.cache.borrow().require(key)?;
    let run = trigger::plan(&app.cluster, &entry.object).await?;
    let button = |label: &str| {
        html! {
            button.primary id="confirm" type="button" data-post={ "trigger/" (key) }
                data-uid=(entry.uid()) data-generation=(entry.generation()) { (label) }
        }
    };
    Ok(blast_radius::render(app, &run, button).await)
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
