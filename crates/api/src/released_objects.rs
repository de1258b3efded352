//! Tests that this build reads the objects that a released build stored, as it must after an
//! upgrade.

use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::kinds::Kind;
use crate::schedule::{self, ScheduleStatus};
use crate::status::Status;
use crate::status_check::{self, CheckStatus};
use crate::testing::released_objects;
use crate::validation::validate;
use crate::workflow::{self, WorkflowStatus};
use crate::{GROUP, VERSION, catalog};

fn custom_resources() -> impl Iterator<Item = Value> {
    let objects = released_objects().unwrap().into_iter();
    objects.filter(|object| object["apiVersion"] == format!("{GROUP}/{VERSION}"))
}

/// A WorkflowNode is left out, because neither its spec nor its status has a type.
fn typed_resources() -> Vec<Value> {
    let typed: Vec<_> = custom_resources()
        .filter(|object| kind(object) != workflow::NODE_KIND)
        .collect();
    assert!(!typed.is_empty());
    typed
}

fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap()
}

fn name(object: &Value) -> String {
    format!("{} {}", kind(object), object["metadata"]["name"])
}

fn round_trip<T: DeserializeOwned + Serialize>(object: &Value) -> Value {
    let status = T::deserialize(&object["status"]);
    json!(status.unwrap_or_else(|error| panic!("{}: {error}", name(object))))
}

#[test]
fn every_released_kind_has_a_stored_object() {
    // No release has stored these yet. The next one adds its objects, and empties this list.
    const UNRELEASED: [&str; 2] = ["IOChaos", "TimeChaos"];
    let stored: BTreeSet<_> = custom_resources()
        .map(|object| kind(&object).to_owned())
        .collect();
    let missing = catalog::names().filter(|kind| !stored.contains(*kind));
    assert_eq!(missing.collect::<Vec<_>>(), UNRELEASED);
}

#[test]
fn every_stored_spec_parses() {
    for object in typed_resources() {
        if let Err(errors) = validate(kind(&object), &object["spec"]) {
            panic!("{}: {errors:?}", name(&object));
        }
    }
}

#[test]
fn every_stored_status_encodes_back_to_the_same_json() {
    for object in typed_resources() {
        let encoded = match kind(&object) {
            schedule::KIND => round_trip::<ScheduleStatus>(&object),
            status_check::KIND => round_trip::<CheckStatus>(&object),
            workflow::KIND => round_trip::<WorkflowStatus>(&object),
            other if Kind::named(other).is_some() => round_trip::<Status>(&object),
            other => panic!("{other} has no status type"),
        };
        assert_eq!(encoded, object["status"], "{}", name(&object));
    }
}
