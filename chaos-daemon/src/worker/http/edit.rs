//! Edits the messages that a fault has matched.

use std::time::Duration;

use bytes::Bytes;
use faultline_proto::HttpEdit;
use http::uri::PathAndQuery;
use http::{Method, StatusCode};
use serde_json::value::RawValue;

use super::head::{Head, METHOD, STATUS, TARGET, Target};
use super::merge_patch;
use super::rule::check_headers;

pub const MAX_PATCHED_BYTES: usize = 1 << 20;
pub const BODY_TIMEOUT: Duration = Duration::from_secs(10);
pub const TOO_LARGE: &str =
    "a body to patch was over 1 MiB or did not end within 10 s, so its exchange failed with 502";
const NOT_JSON: &str = "a body to patch was not JSON, so its exchange failed with 502";

pub struct Edit {
    pub is_empty: bool,
    changes: HttpEdit,
    /// The body to put in place of the real one. All messages share one copy.
    body: Option<Bytes>,
    body_patch: Option<Box<RawValue>>,
}

/// What becomes of a message's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BodyEdit {
    Keep,
    /// The old body is discarded.
    Replace,
    /// The old body must be read whole.
    Patch,
}

impl Edit {
    pub fn new(mut changes: HttpEdit) -> anyhow::Result<Self> {
        check_headers(&changes.set_headers)?;
        check_headers(&changes.append_headers)?;
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        given(&changes.method)
            .map(|method| method.parse::<Method>())
            .transpose()?;
        given(&changes.path)
            .map(PathAndQuery::try_from)
            .transpose()?;
        if changes.code != 0 {
            StatusCode::from_u16(changes.code.try_into()?)?;
        }
        let body_patch = given(&changes.body_patch).map(|patch| serde_json::from_str(&patch));
        Ok(Self {
            is_empty: changes == HttpEdit::default(),
            body: changes.body.take().map(Bytes::from),
            body_patch: body_patch.transpose()?,
            changes,
        })
    }

    /// A message with no body, such as a GET, has nothing to patch.
    pub fn of_body(&self, has_body: bool) -> BodyEdit {
        match (&self.body, &self.body_patch) {
            (Some(_), _) => BodyEdit::Replace,
            (None, Some(_)) if has_body => BodyEdit::Patch,
            _ => BodyEdit::Keep,
        }
    }

    /// Returns the new body, or why there can be none.
    pub fn new_body(&self, old: Bytes) -> Result<Bytes, &'static str> {
        let body = self.body.clone().unwrap_or(old);
        match &self.body_patch {
            Some(patch) => Ok(merge_patch::apply(&body, patch)
                .map_err(|_| NOT_JSON)?
                .into()),
            None => Ok(body),
        }
    }

    /// Asks the server for an uncompressed response, since a compressed body cannot be patched.
    /// Returns whether that changed the request.
    pub fn prepare_for_response(&self, request: &mut Head) -> bool {
        let fields = request.fields.len();
        if self.of_body(true) == BodyEdit::Patch {
            request.remove("accept-encoding");
        }
        request.fields.len() < fields
    }

    /// Edits the method and target of a request, or the status of a response.
    pub fn apply_to_first_line(&self, head: &mut Head) {
        if !head.get(STATUS).is_empty() {
            if self.changes.code != 0 {
                head.set(STATUS, self.changes.code.to_string());
            }
            return;
        }
        if !self.changes.method.is_empty() {
            head.set(METHOD, self.changes.method.clone());
        }
        if let Some(target) = self.new_target(head.get(TARGET)) {
            head.set(TARGET, target);
        }
    }

    pub fn apply_to_headers(&self, head: &mut Head) {
        for header in &self.changes.set_headers {
            head.set(&header.name, header.value.clone());
        }
        for header in &self.changes.append_headers {
            head.append(&header.name, header.value.clone());
        }
    }

    fn new_target(&self, target: &[u8]) -> Option<Vec<u8>> {
        let set = &self.changes.set_queries;
        let append = &self.changes.append_queries;
        let new_path = self.changes.path.as_bytes();
        if target.is_empty() || (new_path.is_empty() && set.is_empty() && append.is_empty()) {
            return None;
        }
        let old = Target::of(target);
        // The parameters that are not replaced keep their original encoding.
        let is_kept = |part: &&[u8]| {
            form_urlencoded::parse(part)
                .next()
                .is_some_and(|(name, _)| set.iter().all(|pair| pair.name != name))
        };
        let added = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(
                set.iter()
                    .chain(append)
                    .map(|pair| (&pair.name, &pair.value)),
            )
            .finish();
        let mut query: Vec<&[u8]> = old
            .query
            .split(|byte| *byte == b'&')
            .filter(is_kept)
            .collect();
        query.extend((!added.is_empty()).then_some(added.as_bytes()));
        let path = if new_path.is_empty() {
            old.path
        } else {
            new_path
        };
        let separator: &[u8] = if query.is_empty() { b"" } else { b"?" };
        Some([old.origin, path, separator, &query.join(&b'&')].concat())
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::Pair;

    use super::*;

    #[test]
    fn a_target_keeps_what_is_not_edited_and_new_values_stay_text() {
        let pair = |name: &str, value: &str| {
            vec![Pair {
                name: name.into(),
                value: value.into(),
            }]
        };
        let path = HttpEdit {
            path: "/b".into(),
            ..HttpEdit::default()
        };
        let set = HttpEdit {
            set_queries: pair("x y", "1&z=#"),
            ..HttpEdit::default()
        };
        let append = HttpEdit {
            append_queries: pair("x", "2"),
            ..HttpEdit::default()
        };
        for (edit, target, expected) in [
            (HttpEdit::default(), "/a?x=%7e&&y", "/a?x=%7e&&y"),
            (path.clone(), "http://h/a?x=%7e", "http://h/b?x=%7e"),
            (path, r#"/a?q={"a":"b"}"#, r#"/b?q={"a":"b"}"#),
            (set, "/a?x+y=0&k&x%20y=2", "/a?k&x+y=1%26z%3D%23"),
            (append, "/a?x=1", "/a?x=1&x=2"),
        ] {
            let mut head = Head::default();
            head.append(TARGET, target);
            Edit::new(edit).unwrap().apply_to_first_line(&mut head);
            assert_eq!(head.get(TARGET), expected.as_bytes());
        }
    }
}
