//! Cuts an object's JSON down to what Faultline reads, before the object is decoded.
//!
//! The API server stores things that the decoder refuses, such as a time in the year 9999 or 10,000
//! levels of nesting, and things that would fill the memory. Trimming removes:
//!
//! - `managedFields`, which any writer can fill with anything. An update that omits it keeps it.
//! - The fields that `used_fields` does not list.
//! - Whatever is nested too deeply. No valid spec is, so validation then refuses the spec.
//! - The spec of one of our resources, if it is over the size limit.

use std::collections::BTreeMap;

use faultline_api::json_scanner::JsonScanner;
use faultline_api::{GROUP, size};
use http::{Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::value::{RawValue, to_raw_value};

use crate::used_fields::{self, Fields};

/// The decoder accepts 128 levels.
const MAX_DEPTH: usize = 100;
const TOO_DEEP: &[u8] = br#""nested too deeply""#;
/// `serde_json` gives this key a meaning of its own. It fails even where it only skips the key, or
/// decodes the text under it as JSON.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";
const RENAMED_KEY: &str = "_serde_json::private::RawValue";

/// A map whose values are not decoded, and so may hold anything.
type RawMap<'a> = BTreeMap<String, &'a RawValue>;

/// Marks a list or a watch, whose objects are trimmed one by one as they arrive.
#[derive(Clone)]
pub(crate) struct Streamed;

/// Wraps a client so that every single object that it receives is trimmed.
pub fn responses(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let client = client.clone();
        async move {
            let path = request.uri().path().to_owned();
            let is_streamed = request.extensions().get::<Streamed>().is_some();
            let response = client.send(request).await?;
            if is_streamed || !response.status().is_success() || !Route::of(&path).is_json {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            let json = rename_reserved_key(body.collect_bytes().await?.into());
            let trimmed = object(&path, &json);
            let body = trimmed.map_err(kube::Error::SerdeError)?;
            Ok::<_, kube::Error>(Response::from_parts(head, body.into()))
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// What a request's path says about its response.
struct Route<'a> {
    is_ours: bool,
    resource: &'a str,
    is_json: bool,
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Self {
        let segments: Vec<&str> = path.split('/').collect();
        let (group, rest) = match &segments[..] {
            ["", "api", _, rest @ ..] => ("", rest),
            ["", "apis", group, _, rest @ ..] => (*group, rest),
            _ => ("", &[][..]),
        };
        let rest = match rest {
            ["namespaces", _, rest @ ..] if !rest.is_empty() => rest,
            rest => rest,
        };
        Self {
            is_ours: group == GROUP,
            resource: rest.first().unwrap_or(&""),
            is_json: !matches!(rest.get(2), Some(&("log" | "proxy"))),
        }
    }
}

/// Renames the key that the decoder reserves. This must come before any decoding.
pub(crate) fn rename_reserved_key(mut json: Vec<u8>) -> Vec<u8> {
    for at in 2..json.len() {
        if json[at] == b'$'
            && matches!(json[at - 2..at], [b'{' | b',', b'"'])
            && json[at..].starts_with(RESERVED_KEY.as_bytes())
        {
            json[at] = b'_';
        }
    }
    json
}

/// Trims one object that the API server sent in answer to a request for `path`.
pub(crate) fn object(path: &str, json: &[u8]) -> serde_json::Result<Vec<u8>> {
    let route = Route::of(path);
    let mut trimmed = BTreeMap::new();
    for (field, value) in serde_json::from_slice::<RawMap>(json)? {
        let kept = match (&*field, used_fields::of(route.resource, &field)) {
            ("metadata", _) => {
                let mut metadata: RawMap = serde_json::from_str(value.get())?;
                metadata.remove("managedFields");
                to_raw_value(&metadata)?
            }
            ("spec", _) if route.is_ours => match refusal(value.get()) {
                None => value.to_owned(),
                Some(why) => to_raw_value(&why)?,
            },
            (_, Some(fields)) => keep(fields, value)?,
            (_, None) => value.to_owned(),
        };
        trimmed.insert(field, kept);
    }
    serde_json::to_vec(&trimmed).map(|json| limit_depth(&json))
}

/// Returns why a spec must not be decoded, if that is so.
fn refusal(spec: &str) -> Option<String> {
    if spec.contains(&format!("\"{RENAMED_KEY}\":")) {
        return Some(format!("the key {RESERVED_KEY} is reserved, so rename it"));
    }
    let too_large = size::check(size::of_json(spec)).err()?;
    Some(too_large.problem)
}

fn keep(fields: &Fields, value: &RawValue) -> serde_json::Result<Box<RawValue>> {
    if !value.get().starts_with('[') {
        return keep_of_map(fields, value);
    }
    let items: Vec<&RawValue> = serde_json::from_str(value.get())?;
    let kept = items.into_iter().map(|item| keep_of_map(fields, item));
    to_raw_value(&kept.collect::<Result<Vec<_>, _>>()?)
}

/// Anything but a map is left as it is. The `status` of a deletion's reply is text, for example.
fn keep_of_map(fields: &Fields, value: &RawValue) -> serde_json::Result<Box<RawValue>> {
    if !value.get().starts_with('{') {
        return Ok(value.to_owned());
    }
    let given: RawMap = serde_json::from_str(value.get())?;
    let mut kept = BTreeMap::new();
    for name in fields.whole {
        kept.extend(given.get(*name).map(|value| (name, (*value).to_owned())));
    }
    for (name, inner) in fields.nested {
        if let Some(value) = given.get(*name) {
            kept.insert(name, keep(inner, value)?);
        }
    }
    to_raw_value(&kept)
}

fn limit_depth(json: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(json.len());
    let mut scanner = JsonScanner::default();
    for byte in json {
        let before = scanner.depth;
        scanner.advance(*byte);
        match (before <= MAX_DEPTH, scanner.depth <= MAX_DEPTH) {
            (true, true) => kept.push(*byte),
            (true, false) => kept.extend(TOO_DEEP),
            (false, _) => {}
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_too_deep_is_cut() {
        let nested = |depth, core: &str| {
            format!(
                "{}{core}{}",
                r#"{"[\"\\":"#.repeat(depth),
                "}".repeat(depth)
            )
        };
        for (given, expected) in [
            (nested(MAX_DEPTH, "1"), nested(MAX_DEPTH, "1")),
            (
                nested(500, r#"["]"]"#),
                nested(MAX_DEPTH, r#""nested too deeply""#),
            ),
        ] {
            assert_eq!(limit_depth(given.as_bytes()), expected.as_bytes());
        }
    }

    #[test]
    fn a_path_names_its_resource_whatever_the_objects_are_called() {
        for (path, expected) in [
            ("/api/v1/pods", (false, "pods", true)),
            ("/api/v1/namespaces/pods", (false, "namespaces", true)),
            ("/api/v1/namespaces/log/pods/log", (false, "pods", true)),
            ("/api/v1/namespaces/a/pods/b/log", (false, "pods", false)),
            (
                "/api/v1/namespaces/a/pods/chaos-mesh.org",
                (false, "pods", true),
            ),
            (
                "/apis/chaos-mesh.org/v1alpha1/namespaces/pods/workflows/b/status",
                (true, "workflows", true),
            ),
            ("/version", (false, "", true)),
        ] {
            let route = Route::of(path);
            assert_eq!(
                (route.is_ours, route.resource, route.is_json),
                expected,
                "{path}"
            );
        }
    }
}
