//! Which objects `pause`, `resume` and `abort` act on.

use std::collections::HashSet;

use anyhow::ensure;
use faultline_api::{catalog, status_check};
use futures::future::join_all;
use kube::ResourceExt;

use super::action::Action;
use crate::shared::cluster::{Cluster, list};
use crate::shared::lookup::ObjectArgs;
use crate::shared::object::Object;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("many").multiple(true).conflicts_with_all(["names", "filename"])))]
pub struct Choice {
    #[command(flatten)]
    named: ObjectArgs,
    /// Select every experiment, Workflow and Schedule that has not finished
    #[arg(long, group = "many")]
    all: bool,
    /// Select the objects with these labels, such as team=shop
    #[arg(short = 'l', long, group = "many", value_name = "LABELS")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// With --all or --selector, look in every namespace
    #[arg(short = 'A', long, requires = "many")]
    pub all_namespaces: bool,
}

pub struct Chosen {
    pub objects: Vec<Object>,
    /// Why some kinds could not be listed. The others are still served, since this may be an
    /// emergency.
    pub errors: Vec<anyhow::Error>,
}

impl Choice {
    pub fn is_by_name(&self) -> bool {
        !self.all && self.selector.is_none()
    }

    pub async fn fetch(&self, cluster: &Cluster, action: &Action) -> anyhow::Result<Chosen> {
        if self.is_by_name() {
            ensure!(
                !self.named.is_empty(),
                "name an object, as NAME, KIND/NAME or -f FILE, or use --all"
            );
            let objects = self.named.fetch(cluster).await?;
            ensure!(
                matches!(action, Action::Abort(_))
                    || objects
                        .iter()
                        .all(|object| object.kind != status_check::KIND),
                "a StatusCheck cannot be paused: abort it, or delete it"
            );
            return Ok(Chosen {
                objects,
                errors: Vec::new(),
            });
        }
        let namespace = Some(&*cluster.namespace).filter(|_| !self.all_namespaces);
        ensure!(
            namespace.is_none() || !cluster.lacks_namespace().await,
            "there is no namespace {}: see kubectl get namespaces",
            cluster.namespace
        );
        let labels = self.selector.as_deref().unwrap_or_default();
        let kinds: Vec<_> = catalog::names()
            .filter(|kind| *kind != status_check::KIND && cluster.has_kind(kind))
            .collect();
        let of_kind = async |kind| list(&cluster.api(kind, namespace), labels).await;
        let listings = join_all(kinds.iter().copied().map(of_kind)).await;

        let mut objects = Vec::new();
        let mut errors = Vec::new();
        for (kind, listing) in kinds.iter().copied().zip(listings) {
            match listing {
                Ok(listed) => {
                    objects.extend(listed.into_iter().map(|stored| Object { kind, stored }))
                }
                Err(error) => errors.push(error),
            }
        }
        if errors.len() == kinds.len()
            && let Some(error) = errors.pop()
        {
            return Err(error);
        }
        Ok(Chosen {
            objects: outermost(objects, action),
            errors,
        })
    }
}

/// Keeps the objects that the action has something to do with. A Schedule or a Workflow passes it
/// on to its children, so those are left to it.
fn outermost(mut objects: Vec<Object>, action: &Action) -> Vec<Object> {
    objects.retain(|object| !object.has_ended() && action.concerns(object));
    let uids: HashSet<String> = objects
        .iter()
        .filter_map(|object| object.stored.uid())
        .collect();
    objects.retain(|object| {
        let mut owners = object.stored.owner_references().iter();
        let has_chosen_parent =
            owners.any(|owner| owner.controller == Some(true) && uids.contains(&owner.uid));
        !has_chosen_parent || !action.is_inherited_by(object)
    });
    objects
}

#[cfg(test)]
mod tests {
    use faultline_api::schedule::IGNORES_PAUSE;
    use faultline_api::testing::{at, merged};
    use faultline_api::{ABORT, PAUSE};
    use serde_json::{Value, json};

    use super::*;
    use crate::shared::testing::{object, unreadable};

    fn with_metadata(kind: &'static str, name: &str, metadata: &Value) -> Object {
        let mut object = object(kind, name, &Value::Null);
        let change = json!({"metadata": merged(&json!({"uid": name}), metadata)});
        object.stored = serde_json::from_value(merged(&json!(object.stored), &change)).unwrap();
        object
    }

    #[test]
    fn children_are_left_to_their_parent_and_resuming_all_undoes_no_abort() {
        let owners = json!([{"apiVersion": "", "kind": "", "name": "", "uid": "hourly", "controller": true}]);
        let child = |name, annotations: Value| {
            with_metadata(
                "PodChaos",
                name,
                &json!({"ownerReferences": owners, "annotations": annotations}),
            )
        };
        let objects = vec![
            with_metadata(
                "Schedule",
                "hourly",
                &json!({"annotations": {PAUSE: "true"}}),
            ),
            with_metadata(
                "Schedule",
                "aborted",
                &json!({"annotations": {PAUSE: "true", ABORT: "true"}}),
            ),
            child("run", json!({})),
            child("paused", json!({PAUSE: "true"})),
            child("triggered", json!({IGNORES_PAUSE: "true"})),
            object("PodChaos", "over", &json!({"finishedAt": at(0)})),
            unreadable(),
        ];
        for (action, expected) in [
            (Action::Abort(None), "hourly aborted odd"),
            (Action::Pause, "hourly aborted triggered odd"),
            (Action::Resume, "hourly paused"),
        ] {
            let chosen = outermost(objects.clone(), &action);
            let names: Vec<_> = chosen
                .iter()
                .map(|object| object.stored.name_any())
                .collect();
            assert_eq!(names.join(" "), expected);
        }
    }
}
