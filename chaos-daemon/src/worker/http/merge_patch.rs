//! Applies a JSON merge patch (RFC 7386) to a body.
//!
//! `json_patch` is not used, because it needs the body decoded, and a megabyte of small objects
//! then takes a hundred. Here only the objects that the patch names are taken apart.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub fn apply(body: &[u8], patch: &Value) -> serde_json::Result<String> {
    let merged = merge(Some(serde_json::from_slice(body)?), patch)?;
    Ok(Box::<str>::from(merged).into())
}

fn merge(document: Option<&RawValue>, patch: &Value) -> serde_json::Result<Box<RawValue>> {
    let Value::Object(patch) = patch else {
        return to_raw_value(patch);
    };
    let object = document
        .map(RawValue::get)
        .filter(|json| json.starts_with('{'));
    let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_str(object.unwrap_or("{}"))?;
    for (name, value) in patch {
        let old = fields.remove(name);
        if !value.is_null() {
            fields.insert(name.clone(), merge(old.as_deref(), value)?);
        }
    }
    to_raw_value(&fields)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_result_is_that_of_json_patch() {
        let values = [
            json!(null),
            json!([{"a": null}]),
            json!({}),
            json!({"a": 1, "b": null}),
            json!({"a": {"b": null, "c": [1]}, "d": "é"}),
            json!({"a": {"b": {"c": null}}}),
        ];
        for body in &values {
            for patch in &values {
                let mut expected = body.clone();
                json_patch::merge(&mut expected, patch);
                let found = apply(format!(" {body:#}").as_bytes(), patch).unwrap();
                assert_eq!(found.parse::<Value>().unwrap(), expected, "{body} {patch}");
            }
        }
        assert!(apply(b"{", &json!({})).is_err());
    }
}
