//! The ties between a Schedule or a Workflow and the objects that it creates.
//!
//! A child starts only once its parent's `status.active` lists its UID. So a request to create it
//! that arrives twice, or late, runs nothing.

use faultline_api::status_parts::ChildReference;
use faultline_api::{GROUP, object, schedule, workflow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DynamicObject;
use serde::Deserialize;

use super::cache::Cache;

/// The field that the statuses of a Schedule and of a Workflow have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ParentStatus {
    active: Vec<ChildReference>,
}

/// The Schedule or Workflow that controls the object, if one does.
pub fn parent(object: &DynamicObject) -> Option<&OwnerReference> {
    object
        .metadata
        .owner_references
        .iter()
        .flatten()
        .find(|owner| {
            owner.controller == Some(true)
                && [schedule::KIND, workflow::KIND].contains(&&*owner.kind)
                && owner.api_version.starts_with(GROUP)
        })
}

/// The parent's `status.active`. If that cannot be read, no child is listed and so none starts.
/// The parent's own reconcile loop reports the error.
pub fn listed_children(parent: &DynamicObject) -> Vec<ChildReference> {
    object::status::<ParentStatus>(parent).map_or_else(|_| Vec::new(), |status| status.active)
}

/// The listed children that are in the cache, each with its kind.
pub fn children<'a>(parent: &DynamicObject, cache: &'a Cache) -> Vec<(String, &'a DynamicObject)> {
    let namespace = parent.metadata.namespace.as_deref().unwrap_or_default();
    let find = |listed: ChildReference| {
        let child = cache.object(&listed.kind, namespace, &listed.name)?;
        (child.metadata.uid.as_ref() == Some(&listed.uid)).then_some((listed.kind, &**child))
    };
    listed_children(parent)
        .into_iter()
        .filter_map(find)
        .collect()
}

/// The object's parent and grandparent. They are found by name and not by UID, since a Schedule
/// also waits for the children of an earlier Schedule with its name.
pub fn ancestors<'a>(
    object: &'a DynamicObject,
    cache: &'a Cache,
) -> impl Iterator<Item = &'a DynamicObject> {
    // Two levels reach from a Schedule's run to the Workflow that made the Schedule.
    // The limit also ends a cycle of owner references, which any user can write.
    std::iter::successors(Some(object), |child| cached_parent(child, cache))
        .skip(1)
        .take(2)
}

fn cached_parent<'a>(child: &DynamicObject, cache: &'a Cache) -> Option<&'a DynamicObject> {
    let owner = parent(child)?;
    let namespace = child.metadata.namespace.as_deref()?;
    cache
        .object(&owner.kind, namespace, &owner.name)
        .map(|parent| &**parent)
}

/// Why a user wants the object ended for good: it is annotated so, or its Schedule is.
///
/// An aborted Workflow is not looked at, because it ends its steps itself, in reverse order.
pub fn requested_abort(object: &DynamicObject, cache: &Cache) -> Option<String> {
    if let Some(how) = object::abort_request(object) {
        return Some(format!("it was {how}"));
    }
    parent(object).filter(|owner| owner.kind == schedule::KIND)?;
    let how = object::abort_request(cached_parent(object, cache)?)?;
    Some(format!("its Schedule was {how}"))
}

/// Whether the object may be reconciled: it has no parent, or its parent lists it.
///
/// So may one that has already started, or that is being deleted and may have a finalizer to drop.
pub fn may_start(object: &DynamicObject, cache: &Cache) -> bool {
    let is_listed_by = |parent: &DynamicObject| {
        listed_children(parent)
            .iter()
            .any(|child| object.metadata.uid.as_ref() == Some(&child.uid))
    };
    object.data.get("status").is_some()
        || object.metadata.deletion_timestamp.is_some()
        || parent(object).is_none()
        || cached_parent(object, cache).is_some_and(is_listed_by)
}
