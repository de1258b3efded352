//! Applies a JSON merge patch (RFC 7386) to a body.
//!
//! `json_patch` is not used, because it needs the body and the patch decoded, and a megabyte of
//! small objects then takes a hundred. Here only the objects that the patch names are taken apart.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

type RawMap = BTreeMap<String, Box<RawValue>>;

pub fn apply(body: &[u8], patch: &RawValue) -> serde_json::Result<String> {
    let merged = merge(Some(serde_json::from_slice(body)?), patch)?;
    Ok(Box::<str>::from(merged).into())
}

fn merge(document: Option<&RawValue>, patch: &RawValue) -> serde_json::Result<Box<RawValue>> {
    let is_object = |json: &&str| json.starts_with('{');
    if !is_object(&patch.get()) {
        return Ok(patch.to_owned());
    }
    let object = document.map(RawValue::get).filter(is_object);
    let mut fields: RawMap = serde_json::from_str(object.unwrap_or("{}"))?;
    let changes: BTreeMap<String, &RawValue> = serde_json::from_str(patch.get())?;
    for (name, value) in changes {
        let old = fields.remove(&name);
        if value.get() != "null" {
            fields.insert(name, merge(old.as_deref(), value)?);
        }
    }
    to_raw_value(&fields)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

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
                let spaced = format!(" {patch:#} ");
                let raw = serde_json::from_str(&spaced).unwrap();
                let found = apply(format!(" {body:#}").as_bytes(), raw).unwrap();
                assert_eq!(found.parse::<Value>().unwrap(), expected, "{body} {patch}");
            }
        }
        assert!(apply(b"{", RawValue::NULL).is_err());
    }
}
