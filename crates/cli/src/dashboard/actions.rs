//! Every change that the dashboard makes in the cluster.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use faultline_api::{ABORT, schedule};
use kube::api::{Patch, PatchParams};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::app::App;
use super::editor;
use super::state::{Entry, Halt, State};
use super::view::Key;
use crate::shared::author::Author;
use crate::shared::cluster::call;
use crate::shared::object::Object;
use crate::shared::output;
use crate::steer::Action;
use crate::{halt, trigger};

/// How long a new object may take to reach the cache, so that its page does not begin empty.
const CACHE_WAIT: Duration = Duration::from_secs(2);
/// It is longer than a fault's default lease, which a halt waits out if no controller runs.
const HALT_TIMEOUT: Duration = Duration::from_mins(2);

/// The fields of the form that was sent.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fields {
    /// The object that the page showed. Another with the same name is left alone.
    uid: String,
    /// The version of the spec whose blast radius the page showed.
    generation: String,
    reason: String,
    yaml: String,
}

/// Performs the action at `path`. Returns the URL to go to, or `None` to stay on the page.
pub async fn perform(app: &Rc<App>, path: &str, fields: Fields) -> anyhow::Result<Option<String>> {
    ensure!(
        !app.state.is_read_only,
        "this dashboard was started with --read-only"
    );
    let reason = Some(fields.reason.trim().to_owned()).filter(|reason| !reason.is_empty());
    let (verb, key) = path.split_once('/').unwrap_or((path, ""));
    let shown = || find(&app.state, key, &fields.uid);
    match verb {
        "pause" => patch(app, &*shown()?, |object| Action::Pause.patch(object, true))
            .await
            .map(|()| None),
        "suspend" => patch(app, &*shown()?, suspension).await.map(|()| None),
        "resume" => patch(app, &*shown()?, resumption).await.map(|()| None),
        "abort" => {
            let entry = shown()?;
            patch(app, &entry, |object| {
                Action::Abort(reason).patch(object, true)
            })
            .await?;
            Ok(Some(entry.key.url()))
        }
        "trigger" => {
            let schedule = shown()?;
            ensure!(
                schedule.generation() == fields.generation,
                "{key} was changed since this page showed its blast radius: reload the page"
            );
            create(app, trigger::plan(&app.cluster, &schedule.object).await?).await
        }
        "create" => {
            let mut object = editor::valid_object(&app.state, &fields.yaml)?;
            Author::ask(&app.cluster).await.sign(&mut object.stored);
            create(app, object).await
        }
        "halt" => {
            turn_halt_on(app, reason).await?;
            Ok(Some(".".into()))
        }
        "lift" => {
            halt::lift::turn_off(&app.installation).await?;
            app.state.halt.replace(Halt::Off);
            app.state.touch();
            Ok(Some(".".into()))
        }
        _ => bail!("there is no such action"),
    }
}

fn find(state: &State, key: &str, uid: &str) -> anyhow::Result<Rc<Entry>> {
    let entry = Key::parse(key).and_then(|key| state.cache.borrow().get(&key));
    entry
        .filter(|entry| entry.uid() == uid)
        .with_context(|| format!("{key} was deleted or replaced since this page showed it"))
}

fn suspension(object: &Object) -> Value {
    json!({"metadata": {"uid": object.stored.metadata.uid}, "spec": {"suspend": true}})
}

/// One button resumes a Schedule, whether it was paused, suspended or aborted.
fn resumption(object: &Object) -> Value {
    let mut patch = Action::Resume.patch(object, true);
    if object.kind == schedule::KIND {
        patch["metadata"]["annotations"][ABORT] = Value::Null;
        patch["spec"] = json!({"suspend": false});
    }
    patch
}

async fn patch(
    app: &App,
    entry: &Entry,
    change: impl FnOnce(&Object) -> Value,
) -> anyhow::Result<()> {
    let patch = Patch::Merge(change(&entry.object));
    let api = entry.object.api(&app.cluster);
    call(api.patch(&entry.key.name, &PatchParams::default(), &patch))
        .await
        .map(drop)
}

async fn create(app: &App, object: Object) -> anyhow::Result<Option<String>> {
    let key = Key::of(&object.create(&app.cluster).await?);
    let mut changes = app.state.changes.subscribe();
    let is_cached = |(): &()| app.state.cache.borrow().get(&key).is_some();
    _ = timeout(CACHE_WAIT, changes.wait_for(is_cached)).await;
    Ok(Some(key.url()))
}

async fn turn_halt_on(app: &Rc<App>, reason: Option<String>) -> anyhow::Result<()> {
    let began = halt::turn_on(&app.installation, reason.clone()).await?;
    app.state.halt.replace(Halt::On {
        reason: reason.unwrap_or_default(),
    });
    app.state.touch();
    // If no controller runs, this is what restores the failed pods.
    let app = app.clone();
    spawn_local(async move {
        let mut changes = app.state.changes.subscribe();
        tokio::select! {
            result = halt::await_recovery(&app.cluster, &app.installation, began, HALT_TIMEOUT) => {
                output::note(&result.map_or_else(
                    |error| format!("The stop is on, but the recovery cannot be followed: {error:#}"),
                    |report| report.text(),
                ));
            }
            // After a lift it would restore pods whose faults are meant to be back.
            _ = changes.wait_for(|()| *app.state.halt.borrow() == Halt::Off) => {}
        }
    });
    Ok(())
}
