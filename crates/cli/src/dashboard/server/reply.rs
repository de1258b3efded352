//! Builds responses. Each gets the headers that keep other pages and the network out.

use std::convert::Infallible;

use bytes::Bytes;
use futures::stream::{self, LocalBoxStream};
use futures::{Stream, StreamExt};
use http::header::{self, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use maud::Markup;
use serde_json::Value;

const HTML: &str = "text/html; charset=utf-8";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // The URL holds the token. With no-referrer, browsers would also hide the origin of a POST.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    // Back must not show an old page as if it were live.
    ("cache-control", "no-store"),
];

pub type Reply = Response<StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

pub fn streamed(content_type: &'static str, parts: impl Stream<Item = String> + 'static) -> Reply {
    let frames = parts.map(|part| Ok(Frame::data(part.into())));
    let mut reply = Response::new(StreamBody::new(frames.boxed_local()));
    for (name, value) in HEADERS.into_iter().chain([("content-type", content_type)]) {
        reply
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    reply
}

pub fn whole(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = streamed(content_type, stream::iter([body]));
    *reply.status_mut() = status;
    reply
}

pub fn text(status: StatusCode, body: &str) -> Reply {
    whole(status, "text/plain; charset=utf-8", body.into())
}

pub fn json(value: &Value) -> Reply {
    whole(StatusCode::OK, "application/json", value.to_string())
}

pub fn page(status: StatusCode, page: Markup) -> Reply {
    whole(status, HTML, page.into_string())
}

/// `name` must be an object's name with an ending, which needs no escaping.
pub fn download(name: &str, page: String) -> Reply {
    let disposition = format!("attachment; filename=\"{name}\"");
    with_header(
        whole(StatusCode::OK, HTML, page),
        header::CONTENT_DISPOSITION,
        &disposition,
    )
}

pub fn redirect(path: &str) -> Reply {
    with_header(text(StatusCode::SEE_OTHER, ""), header::LOCATION, path)
}

fn with_header(mut reply: Reply, name: HeaderName, value: &str) -> Reply {
    if let Ok(value) = value.parse() {
        reply.headers_mut().insert(name, value);
    }
    reply
}
