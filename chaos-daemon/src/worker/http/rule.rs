//! Decides which HTTP messages a fault matches, and edits them.

use std::time::Duration;

use anyhow::Context;
use faultline_proto::{HttpFault, Pair};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body as _, Bytes};
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderName, HeaderValue, TRANSFER_ENCODING,
};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use wildmatch::WildMatch;

use super::merge_patch;
use super::tls::TlsInterceptor;

pub type Body = UnsyncBoxBody<Bytes, anyhow::Error>;
type Headers = Vec<(HeaderName, HeaderValue)>;

const MAX_PATCHED_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const TOO_LARGE: &str =
    "a body to patch was over 1 MiB or did not end within 10 s, so its exchange failed with 502";
const NOT_JSON: &str = "a body to patch was not JSON, so its exchange failed with 502";
const BAD_URI: &str = "an edit gave an invalid URI, so its exchange failed with 502";

/// Bounds memory, by limiting how many bodies are read for patching at once.
static PATCH_PERMITS: Semaphore = Semaphore::const_new(32);

pub fn full_body(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(Into::into).boxed_unsync()
}

pub struct HttpRule {
    pub port: u16,
    pub on_response: bool,
    pub abort: bool,
    pub delay: u64,
    pub tls: Option<TlsInterceptor>,
    when: faultline_proto::HttpMatch,
    path: WildMatch,
    edit: faultline_proto::HttpEdit,
    method: Option<Method>,
    code: Option<StatusCode>,
    set_headers: Headers,
    append_headers: Headers,
    /// The body to put in place of the real one. All messages share one copy.
    body: Option<Bytes>,
    body_patch: Option<Box<RawValue>>,
}

fn has_all(headers: &HeaderMap, wanted: &[Pair], authority: Option<&str>) -> bool {
    // HTTP/2 carries the host outside the headers.
    let is_host =
        |pair: &Pair| pair.name.eq_ignore_ascii_case("host") && authority == Some(&pair.value);
    wanted.iter().all(|pair| {
        headers
            .get_all(&pair.name)
            .iter()
            .any(|value| *value == pair.value)
            || is_host(pair)
    })
}

impl HttpRule {
    pub fn new(fault: &HttpFault) -> anyhow::Result<Self> {
        let when = fault.when.clone().unwrap_or_default();
        let mut edit = fault.edit.clone().unwrap_or_default();
        let headers = |pairs: &[Pair]| -> anyhow::Result<Headers> {
            pairs
                .iter()
                .map(|pair| Ok((pair.name.parse()?, pair.value.parse()?)))
                .collect()
        };
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        Ok(Self {
            port: fault.port.try_into()?,
            on_response: fault.on_response,
            abort: fault.abort,
            delay: fault.delay,
            tls: fault
                .tls
                .as_ref()
                .map(TlsInterceptor::new)
                .transpose()
                .context("cannot use the Secret in spec.tls")?,
            path: WildMatch::new(if when.path.is_empty() {
                "*"
            } else {
                &when.path
            }),
            method: given(&edit.method)
                .map(|method| method.parse())
                .transpose()?,
            code: (edit.code != 0)
                .then(|| StatusCode::from_u16(edit.code.try_into().unwrap_or(0)))
                .transpose()?,
            set_headers: headers(&edit.set_headers)?,
            append_headers: headers(&edit.append_headers)?,
            body: edit.body.take().map(Bytes::from),
            body_patch: given(&edit.body_patch)
                .map(|patch| serde_json::from_str(&patch))
                .transpose()?,
            when,
            edit,
        })
    }

    pub fn matches_request(&self, request: &Request<Body>) -> bool {
        let authority = request
            .uri()
            .authority()
            .map(hyper::http::uri::Authority::as_str);
        self.path.matches(request.uri().path())
            && (self.when.method.is_empty() || request.method() == self.when.method.as_str())
            && has_all(request.headers(), &self.when.request_headers, authority)
            && fastrand::f64() < self.when.probability
    }

    /// Whether the fault applies to this response, given that its request matched.
    pub fn matches_response(&self, response: &Response<Body>) -> bool {
        self.on_response
            && [0, response.status().as_u16().into()].contains(&self.when.code)
            && has_all(response.headers(), &self.when.response_headers, None)
    }

    /// Asks the server for an uncompressed response, since a compressed body cannot be patched.
    pub fn prepare_for_response(&self, request: &mut Request<Body>) {
        if self.body_patch.is_some() {
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
    }

    pub async fn edit_request(
        &self,
        request: Request<Body>,
    ) -> Result<Request<Body>, &'static str> {
        let (mut head, body) = request.into_parts();
        head.method = self.method.clone().unwrap_or(head.method);
        head.uri = self.edit_uri(head.uri).ok_or(BAD_URI)?;
        let body = self.edit_message(&mut head.headers, body).await?;
        Ok(Request::from_parts(head, body))
    }

    pub async fn edit_response(
        &self,
        response: Response<Body>,
    ) -> Result<Response<Body>, &'static str> {
        let (mut head, body) = response.into_parts();
        if let Some(code) = self.code {
            head.status = code;
            head.extensions.remove::<hyper::ext::ReasonPhrase>();
        }
        let body = self.edit_message(&mut head.headers, body).await?;
        Ok(Response::from_parts(head, body))
    }

    fn edit_uri(&self, uri: Uri) -> Option<Uri> {
        let set = &self.edit.set_queries;
        let append = &self.edit.append_queries;
        if self.edit.path.is_empty() && set.is_empty() && append.is_empty() {
            return Some(uri);
        }
        // The parameters that are not replaced keep their original encoding.
        let is_kept = |part: &&str| {
            form_urlencoded::parse(part.as_bytes())
                .next()
                .is_some_and(|(name, _)| set.iter().all(|pair| pair.name != name))
        };
        let kept: Vec<&str> = uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(is_kept)
            .collect();
        let query = form_urlencoded::Serializer::for_suffix(kept.join("&"), 0)
            .extend_pairs(
                set.iter()
                    .chain(append)
                    .map(|pair| (&pair.name, &pair.value)),
            )
            .finish();
        let path = if self.edit.path.is_empty() {
            uri.path()
        } else {
            &self.edit.path
        };
        let target = if query.is_empty() {
            path.to_owned()
        } else {
            format!("{path}?{query}")
        };
        let mut parts = uri.into_parts();
        parts.path_and_query = Some(target.parse().ok()?);
        Uri::from_parts(parts).ok()
    }

    async fn edit_message(
        &self,
        headers: &mut HeaderMap,
        mut body: Body,
    ) -> Result<Body, &'static str> {
        let mut trailers = None;
        let mut bytes = self.body.clone();
        // A message with no body, such as a GET or a 204, has nothing to patch.
        if let Some(patch) = self
            .body_patch
            .as_ref()
            .filter(|_| bytes.is_some() || !body.is_end_stream())
        {
            if bytes.is_none() {
                let read = async {
                    let _permit = PATCH_PERMITS.acquire().await;
                    Limited::new(&mut body, MAX_PATCHED_BYTES)
                        .collect()
                        .await
                        .ok()
                };
                let read = timeout(BODY_TIMEOUT, read)
                    .await
                    .ok()
                    .flatten()
                    .ok_or(TOO_LARGE)?;
                trailers = read.trailers().cloned();
                bytes = Some(read.to_bytes());
            }
            let patched = merge_patch::apply(&bytes.unwrap_or_default(), patch);
            bytes = Some(patched.map_err(|_| NOT_JSON)?.into());
        }
        if let Some(bytes) = bytes {
            headers.remove(TRANSFER_ENCODING);
            headers.remove(CONTENT_ENCODING);
            headers.insert(CONTENT_LENGTH, bytes.len().into());
            // gRPC has its status in the trailers, so the old body is read to its end for them.
            let has_grpc_status = headers
                .get("content-type")
                .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
            let old_trailers = async move {
                while trailers.is_none() && has_grpc_status {
                    trailers = body.frame().await?.ok()?.into_trailers().ok();
                }
                trailers.map(Ok)
            };
            body = full_body(bytes).with_trailers(old_trailers).boxed_unsync();
        }
        for (name, value) in &self.set_headers {
            headers.insert(name, value.clone());
        }
        for (name, value) in &self.append_headers {
            headers.append(name, value.clone());
        }
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::HttpEdit;

    use super::*;

    #[test]
    fn a_uri_keeps_what_is_not_edited_and_new_values_stay_text() {
        let pair = |name: &str, value: &str| {
            vec![Pair {
                name: name.into(),
                value: value.into(),
            }]
        };
        for (edit, uri, expected) in [
            (HttpEdit::default(), "/a?x=%7e&&y", "/a?x=%7e&&y"),
            (
                HttpEdit {
                    path: "/b".into(),
                    ..HttpEdit::default()
                },
                "http://h/a?x=%7e",
                "http://h/b?x=%7e",
            ),
            (
                HttpEdit {
                    set_queries: pair("x y", "1&z=#"),
                    ..HttpEdit::default()
                },
                "/a?x+y=0&k&x%20y=2",
                "/a?k&x+y=1%26z%3D%23",
            ),
            (
                HttpEdit {
                    append_queries: pair("x", "2"),
                    ..HttpEdit::default()
                },
                "/a?x=1",
                "/a?x=1&x=2",
            ),
        ] {
            let rule = HttpRule::new(&HttpFault {
                edit: Some(edit),
                ..HttpFault::default()
            })
            .unwrap();
            assert_eq!(
                rule.edit_uri(uri.parse().unwrap()).unwrap().to_string(),
                expected
            );
        }
    }
}
