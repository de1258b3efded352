//! Fixtures for the unit tests.

use std::path::Path;
use std::{fs, io};

use k8s_openapi::jiff::SignedDuration;
use serde_json::Value;

use crate::Invalid;
use crate::kinds::{Kind, Spec};
use crate::values::Time;

/// Parses a timestamp that is written out in a test, and so must be valid.
pub fn time(text: &str) -> Time {
    Time::try_from(text.to_owned()).unwrap_or_else(|error| unreachable!("{text}: {error}"))
}

/// Returns the time that is this many seconds after a fixed midnight.
pub fn at(second: i64) -> Time {
    time("2027-01-01T00:00:00Z").plus(SignedDuration::from_secs(second))
}

/// Returns `base` with a JSON merge patch applied.
pub fn merged(base: &Value, patch: &Value) -> Value {
    let mut result = base.clone();
    json_patch::merge(&mut result, patch);
    result
}

/// Parses a PodChaos, IOChaos or NetworkChaos spec, and infers which it is from its fields.
pub fn parse_spec(spec: &Value) -> Result<Spec, Invalid> {
    let action = spec["action"].as_str().unwrap_or_default();
    let kind = if action.starts_with("pod-") || action == "container-kill" {
        "PodChaos"
    } else if spec.get("volumePath").is_some() {
        "IOChaos"
    } else {
        "NetworkChaos"
    };
    let kind = Kind::named(kind).ok_or_else(|| Invalid::new("action", "has no kind"))?;
    (kind.parse)(spec)
}

/// Returns the objects that a released build stored, which every later build must still read.
///
/// A missing or empty folder is an error, so that no test passes by checking nothing.
pub fn released_objects() -> io::Result<Vec<Value>> {
    let folder = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../tests/fixtures/v1alpha1-08fa10c"
    );
    match read_objects(Path::new(folder)) {
        Ok(objects) if objects.is_empty() => {
            Err(io::Error::other(format!("{folder} has no objects")))
        }
        Ok(objects) => Ok(objects),
        Err(error) => Err(io::Error::other(format!("cannot read {folder}: {error}"))),
    }
}

/// Reads every JSON file under a folder. A file holds one object or a list of objects.
#[expect(clippy::disallowed_methods, reason = "only tests read these files")]
fn read_objects(folder: &Path) -> io::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            objects.extend(read_objects(&path)?);
        } else if path
            .extension()
            .is_some_and(|extension| extension == "json")
        {
            let file: Value = serde_json::from_slice(&fs::read(&path)?)?;
            match file.get("items").unwrap_or(&file) {
                Value::Array(items) => objects.extend_from_slice(items),
                object => objects.push(object.clone()),
            }
        }
    }
    Ok(objects)
}
