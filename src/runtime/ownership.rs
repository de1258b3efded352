//! A child of a Schedule or a Workflow starts only once its parent's `status.active` lists its UID.
//! So a request to create it that arrives twice, or late, runs nothing.

use faultline_api::{GROUP, schedule, workflow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::cache::Cache;

pub fn parent(object: &DynamicObject) -> Option<&OwnerReference> {
    let mut owners = object
        .owner_references()
        .iter()
        .filter(|owner| owner.controller == Some(true));
    owners.find(|owner| {
        [schedule::KIND, workflow::KIND].contains(&&*owner.kind)
            && owner.api_version.starts_with(GROUP)
    })
}

pub fn listed_by(parent: &DynamicObject) -> impl Iterator<Item = &str> {
    parent.data["status"]["active"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|child| child["uid"].as_str())
}

/// The children that a parent lists, each with its kind.
pub fn children<'a>(
    parent: &'a DynamicObject,
    cache: &'a Cache,
) -> impl Iterator<Item = (&'a str, &'a DynamicObject)> {
    parent.data["status"]["active"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|listed| {
            let kind = listed["kind"].as_str()?;
            let child = cache.object(
                kind,
                parent.metadata.namespace.as_deref()?,
                listed["name"].as_str()?,
            )?;
            (child.metadata.uid.as_deref() == listed["uid"].as_str()).then_some((kind, &**child))
        })
}

/// By name, since a Schedule also waits for the children of the one that it replaced.
pub fn ancestors<'a>(
    object: &'a DynamicObject,
    cache: &'a Cache,
) -> impl Iterator<Item = &'a DynamicObject> {
    let above = |child: &&'a DynamicObject| {
        let owner = parent(child)?;
        cache
            .object(
                &owner.kind,
                child.metadata.namespace.as_deref()?,
                &owner.name,
            )
            .map(|parent| &**parent)
    };
    // A Workflow's Schedule's run is as deep as a change matters, and users can write a cycle.
    std::iter::successors(Some(object), above).skip(1).take(2)
}

/// True too for one that has already started, or is being deleted and may have a finalizer to drop.
pub fn may_start(object: &DynamicObject, cache: &Cache) -> bool {
    let is_listed = |owner: &OwnerReference| {
        let parent = cache.object(
            &owner.kind,
            &object.namespace().unwrap_or_default(),
            &owner.name,
        );
        parent.is_some_and(|parent| {
            listed_by(parent).any(|uid| object.metadata.uid.as_deref() == Some(uid))
        })
    };
    object.data.get("status").is_some()
        || object.metadata.deletion_timestamp.is_some()
        || parent(object).is_none_or(is_listed)
}
