//! The spec of an HTTPChaos.

use std::collections::BTreeMap;

use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};
use k8s_openapi::ByteString;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::experiment::KindSpec;
use crate::json_scanner::JsonScanner;
use crate::schema::{matching, rule, rule_on, text};
use crate::values::{Latency, Percent};
use crate::{Invalid, ensure};

const METHOD_ADVICE: &str = "must be a method in capitals, such as GET";
const PATH_ADVICE: &str = "must start with / and hold no query or space, such as /api/cart";
const HEADER_ADVICE: &str = "a header's name must be one word, and its value one line";
const BASE64_ADVICE: &str = "must be base64, as `printf TEXT | base64 -w0` writes it";
const RESPOND_ADVICE: &str = "respond needs target: Request; use replace to alter a response";
const STATUS_ADVICE: &str = "needs either code, such as 503, or grpcStatus, such as 14";
const GRPC_MESSAGE_ADVICE: &str = "grpcMessage needs grpcStatus";
const GRPC_BODY_ADVICE: &str = "a response with grpcStatus has no body";
/// The proxy applies a patch by recursion.
const MAX_PATCH_DEPTH: usize = 128;
const JSON_ADVICE: &str = "must be JSON text, such as '{\"status\": \"failed\"}'";

fn method_rules() -> [Value; 1] {
    [rule("self.matches('^[-A-Z]*$')", METHOD_ADVICE)]
}

fn pairs() -> Value {
    json!({"type": "array", "minItems": 2, "maxItems": 2, "items": text(4096)})
}

type Map = BTreeMap<String, String>;

/// Aborts, delays or alters the HTTP traffic that a pod serves or sends on one port.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    rule_on("respond", "!has(self.respond) || self.target == 'Request'", RESPOND_ADVICE),
]))]
pub struct HttpChaos {
    /// Whether the fault alters the request or the response.
    pub target: Message,
    /// The server's port. If the server is behind a Service, use the target port when you select
    /// the server's pods, and the Service's port when you select a client's pods.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// Limits the fault to paths that match this pattern, in which * stands for any text and ? for
    /// one character.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub path: String,
    /// Limits the fault to requests with this method.
    #[serde(default)]
    #[schemars(length(max = 24), extend("x-kubernetes-validations" = method_rules()))]
    pub method: String,
    /// Limits the fault to requests that have these headers.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(4096)))]
    pub request_headers: Map,
    /// Limits the fault to responses with this status code.
    #[schemars(range(min = 100, max = 999))]
    pub code: Option<u16>,
    /// Limits the fault to responses that have these headers.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(4096)))]
    pub response_headers: Map,
    /// The percentage of matching messages to alter, chosen at random. The default is 100.
    pub percent: Option<Percent>,
    /// Closes the connection with no reply, or resets the stream in HTTP/2.
    #[serde(default)]
    pub abort: bool,
    /// How long to delay the message.
    pub delay: Option<Latency>,
    #[serde(default)]
    pub replace: Replace,
    #[serde(default)]
    pub patch: Patch,
    pub respond: Option<Respond>,
    pub tls: Option<Tls>,
    /// What becomes of the connections that are open when the fault starts. With keep, the default,
    /// they escape the fault. With reset, their clients must connect again, through the fault.
    #[serde(default, rename = "existingConnections")]
    pub existing_connections: ExistingConnections,
    /// Exempts the kubelet's probes, so that the fault neither restarts the pod nor makes it
    /// unready. A probe is known by its User-Agent.
    #[serde(default, rename = "exemptKubeletProbes")]
    pub exempt_kubelet_probes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExistingConnections {
    #[default]
    Keep,
    Reset,
}

/// Answers a request in place of the server, which gets nothing of it. It needs target Request.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("has(self.code) != has(self.grpcStatus)", STATUS_ADVICE),
    rule("!has(self.grpcMessage) || has(self.grpcStatus)", GRPC_MESSAGE_ADVICE),
    rule("!has(self.body) || !has(self.grpcStatus)", GRPC_BODY_ADVICE),
]))]
pub struct Respond {
    /// The status code of the response.
    #[schemars(range(min = 200, max = 999))]
    pub code: Option<u16>,
    /// The headers of the response. Content-Length is added.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(4096)))]
    pub headers: Map,
    /// The body of the response, in base64.
    #[serde(deserialize_with = "decode")]
    #[schemars(schema_with = "base64")]
    pub body: Option<ByteString>,
    /// Ends a gRPC call with this status, such as 14 for UNAVAILABLE. It takes the place of code.
    #[schemars(range(max = 16))]
    pub grpc_status: Option<u8>,
    /// The message that goes with grpcStatus.
    #[schemars(length(max = 1024))]
    pub grpc_message: Option<String>,
}

impl Respond {
    fn validate(&self) -> Result<(), Invalid> {
        let is_grpc = self.grpc_status.is_some();
        ensure(self.code.is_some() != is_grpc, "respond", STATUS_ADVICE)?;
        ensure(
            self.code.is_none_or(|code| (200..1000).contains(&code)),
            "respond.code",
            "must be from 200 to 999",
        )?;
        ensure(
            self.grpc_message.is_none() || is_grpc,
            "respond",
            GRPC_MESSAGE_ADVICE,
        )?;
        ensure(self.body.is_none() || !is_grpc, "respond", GRPC_BODY_ADVICE)?;
        ensure(
            are_headers(self.headers.iter()),
            "respond.headers",
            HEADER_ADVICE,
        )?;
        let frames_body = |name: &String| {
            ["content-length", "transfer-encoding"].contains(&&*name.to_ascii_lowercase())
        };
        ensure(
            !self.headers.keys().any(frames_body),
            "respond.headers",
            "must not have Content-Length or Transfer-Encoding, which follow from the body",
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Message {
    Request,
    Response,
}

/// Overwrites parts of the message.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Replace {
    /// The new path of the request. The request keeps its query.
    #[schemars(
        length(max = 1024),
        extend("x-kubernetes-validations" = [rule("self.matches('^(/[^?# ]*)?$')", PATH_ADVICE)]),
    )]
    pub path: String,
    /// The new method of the request.
    #[schemars(length(max = 24), extend("x-kubernetes-validations" = method_rules()))]
    pub method: String,
    /// The new status code of the response.
    #[schemars(range(min = 200, max = 999))]
    pub code: Option<u16>,
    /// The query parameters to set on the request. Other parameters are kept.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(4096)))]
    pub queries: Map,
    /// The headers to set on the message. Other headers are kept.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(4096)))]
    pub headers: Map,
    /// The new body of the message, in base64.
    #[serde(deserialize_with = "decode")]
    #[schemars(schema_with = "base64")]
    pub body: Option<ByteString>,
}

fn decode<'de, D: Deserializer<'de>>(text: D) -> Result<Option<ByteString>, D::Error> {
    Deserialize::deserialize(text).map_err(|_| serde::de::Error::custom(BASE64_ADVICE))
}

fn base64(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let pattern = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$";
    matching(256 << 10, pattern, BASE64_ADVICE)
        .try_into()
        .unwrap_or_default()
}

/// Adds to the message.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Patch {
    /// Parameters to append to a request's query, each as [name, value].
    #[schemars(with = "Vec<Vec<String>>", length(max = 64), extend("items" = pairs()))]
    pub queries: Vec<(String, String)>,
    /// Headers to append, each as [name, value].
    #[schemars(with = "Vec<Vec<String>>", length(max = 64), extend("items" = pairs()))]
    pub headers: Vec<(String, String)>,
    pub body: Option<BodyPatch>,
}

/// A patch to merge into a JSON body of at most 1 MiB. If the body is larger or is not JSON, the
/// request fails.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BodyPatch {
    /// The format of the patch, which must be JSON.
    #[serde(rename = "type")]
    _format: Format,
    /// A JSON merge patch, as text.
    #[schemars(length(max = 65_536))]
    pub value: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Format {
    Json,
}

/// The certificate that the proxy presents in place of the server. Without it, TLS connections pass
/// through unchanged.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tls {
    /// The name of the Secret that holds the certificate. You must be allowed to read it.
    #[schemars(length(min = 1, max = 253), pattern("^[a-z0-9][-.a-z0-9]*$"))]
    pub secret_name: String,
    /// The namespace of the Secret, which must be the experiment's namespace.
    #[schemars(length(max = 63))]
    pub secret_namespace: String,
    /// The key in the Secret that holds the certificate.
    #[schemars(length(max = 253))]
    pub cert_name: String,
    /// The key in the Secret that holds the private key.
    #[schemars(length(max = 253))]
    pub key_name: String,
    /// The key in the Secret that holds the CA for verifying the real server. Without a CA, the
    /// real server must present the same certificate as the proxy.
    #[schemars(length(max = 253))]
    pub ca_name: Option<String>,
}

/// The text is not decoded, since a megabyte of small objects would then take a hundred.
fn is_json(text: &str) -> bool {
    let mut scanner = JsonScanner::default();
    let is_shallow = text.bytes().all(|byte| {
        scanner.advance(byte);
        scanner.depth < MAX_PATCH_DEPTH
    });
    is_shallow && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn are_headers<'a>(mut headers: impl Iterator<Item = (&'a String, &'a String)>) -> bool {
    headers.all(|(name, value)| {
        name.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok()
    })
}

impl HttpChaos {
    /// Whether `replace` or `patch` changes anything.
    fn edits_message(&self) -> bool {
        let Self { replace, patch, .. } = self;
        !replace.path.is_empty()
            || !replace.method.is_empty()
            || replace.code.is_some_and(|code| code != 0)
            || !replace.queries.is_empty()
            || !replace.headers.is_empty()
            || replace.body.is_some()
            || !patch.queries.is_empty()
            || !patch.headers.is_empty()
            || patch.body.is_some()
    }
}

impl KindSpec for HttpChaos {
    const KIND: &str = "HTTPChaos";
    const TEMPLATE_FIELD: &str = "httpChaos";
    const PARAMETERS: &[&str] = &[
        "percent",
        "abort",
        "delay",
        "replace",
        "patch",
        "respond",
        "existingConnections",
    ];

    fn warnings(&self) -> Vec<String> {
        let Self { replace, patch, .. } = self;
        let on_request = self.target == Message::Request;
        let fields = [
            ("code", self.code.is_some(), false),
            ("response_headers", !self.response_headers.is_empty(), false),
            ("replace.code", replace.code.is_some(), false),
            ("replace.path", !replace.path.is_empty(), true),
            ("replace.method", !replace.method.is_empty(), true),
            ("replace.queries", !replace.queries.is_empty(), true),
            ("patch.queries", !patch.queries.is_empty(), true),
        ];
        let unused = fields
            .into_iter()
            .filter(|(_, is_given, for_requests)| *is_given && *for_requests != on_request);
        let mut warnings: Vec<String> = unused
            .map(|(field, ..)| format!("spec.{field} has no effect with target {:?}", self.target))
            .collect();
        let responds = self.respond.is_some();
        let alters = self.delay.is_some() || self.edits_message() || responds;
        let unused = match (self.abort, alters) {
            (true, true) => Some(
                "spec.abort ends the exchange, so delay, replace, patch and respond have no effect",
            ),
            (false, false) => {
                Some("with no abort, delay, replace, patch or respond, messages are only counted")
            }
            _ if responds && self.edits_message() => {
                Some("spec.respond answers the request, so replace and patch have no effect")
            }
            _ => None,
        };
        warnings.extend(unused.map(String::from));
        warnings
    }

    fn validate(&self) -> Result<(), Invalid> {
        let Self { replace, patch, .. } = self;
        if let Some(respond) = &self.respond {
            ensure(self.target == Message::Request, "respond", RESPOND_ADVICE)?;
            respond.validate()?;
        }
        for (field, method) in [
            ("method", &self.method),
            ("replace.method", &replace.method),
        ] {
            ensure(
                method
                    .bytes()
                    .all(|byte| byte.is_ascii_uppercase() || byte == b'-'),
                field,
                METHOD_ADVICE,
            )?;
        }
        let is_path = |path: &str| {
            path.starts_with('/')
                && path
                    .parse::<PathAndQuery>()
                    .is_ok_and(|parsed| parsed.path() == path)
        };
        ensure(
            replace.path.is_empty() || is_path(&replace.path),
            "replace.path",
            PATH_ADVICE,
        )?;
        ensure(
            are_headers(self.request_headers.iter()),
            "request_headers",
            HEADER_ADVICE,
        )?;
        ensure(
            are_headers(self.response_headers.iter()),
            "response_headers",
            HEADER_ADVICE,
        )?;
        ensure(
            are_headers(replace.headers.iter()),
            "replace.headers",
            HEADER_ADVICE,
        )?;
        ensure(
            are_headers(patch.headers.iter().map(|(name, value)| (name, value))),
            "patch.headers",
            HEADER_ADVICE,
        )?;
        ensure(
            patch.body.as_ref().is_none_or(|body| is_json(&body.value)),
            "patch.body.value",
            JSON_ADVICE,
        )?;
        let is_name = |name: &str| {
            !name.starts_with(['-', '.'])
                && name
                    .bytes()
                    .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        ensure(
            self.tls
                .as_ref()
                .is_none_or(|tls| is_name(&tls.secret_name)),
            "tls.secretName",
            "must be the name of a Secret, in lower case",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_is_valid_exactly_if_it_could_be_decoded() {
        let nested = |depth| format!("{}1{}", r#"{"[":"#.repeat(depth), "}".repeat(depth));
        for text in ["", "{", "{} 1", " [1] ", "null", &nested(127), &nested(128)] {
            assert_eq!(is_json(text), text.parse::<Value>().is_ok(), "{text}");
        }
    }
}
