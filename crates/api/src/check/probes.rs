//! The three kinds of probe that a check can run.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use http::HeaderName;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::schema::{rule, text};
use crate::values::{Count, Latency};
use crate::{Invalid, ensure};

const NAME_ADVICE: &str = "must be the name of a Secret in this namespace";
const USE_ADVICE: &str = "say what to take from the Secret: give headers, caKey or both";

pub(super) const URL_ADVICE: &str = "must be a whole URL that starts with http:// or https://";

// These are patterns and not CEL rules. A check may be in a list, where a rule cannot spare stored
// values, and the API server prices a rule on an int-or-string as if it were 3 MiB long.
const URL_PATTERN: &str = r"^[^/]*(/+@?[^/?#@ ]+([/?#].*| *))?$";
const CODE_PATTERN: &str = "^[+]?0*[0-9]{1,3}(-[+]?0*[0-9]{1,3})?$";
const NUMBER_PATTERN: &str = "^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$";

pub type Headers = BTreeMap<String, Vec<String>>;

fn headers(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 32,
        "additionalProperties": {"type": "array", "maxItems": 8, "items": text(8192)},
    })
}

/// An HTTP request that the controller sends. The controller follows redirects.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// The URL to request. A Service's name must include its namespace, as in
    /// http://cart.shop/health.
    #[schemars(
        length(max = 2048),
        pattern(URL_PATTERN),
        extend("x-kubernetes-validations" = [rule("self.matches('^https?://')", URL_ADVICE)]),
    )]
    pub url: String,
    /// The request's method. The default is GET.
    #[serde(default)]
    pub method: Method,
    /// The request's headers. Each name maps to a list of values.
    #[serde(default)]
    #[schemars(schema_with = "headers")]
    pub headers: Headers,
    /// The request's body.
    #[serde(default)]
    #[schemars(length(max = 65_536))]
    pub body: String,
    pub secret: Option<ProbeSecret>,
    pub criteria: Criteria,
}

/// Headers and a CA to take from a Secret in this object's namespace. You must be allowed to get
/// that Secret.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("has(self.caKey) || (has(self.headers) && size(self.headers) > 0)", USE_ADVICE)
]))]
pub struct ProbeSecret {
    /// The name of the Secret.
    #[schemars(
        length(max = 253),
        extend("x-kubernetes-validations" = [rule("self.matches('^[a-z0-9][a-z0-9.-]*$')", NAME_ADVICE)]),
    )]
    pub name: String,
    /// Maps each header's name to the Secret's key that holds its value, as in
    /// {Authorization: token}.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 32, "additionalProperties" = text(253)))]
    pub headers: BTreeMap<String, String>,
    /// The Secret's key that holds the certificates to trust in place of the public CAs, as PEM.
    #[schemars(length(min = 1, max = 253))]
    pub ca_key: Option<String>,
}

impl ProbeSecret {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        // The name becomes part of a path in the API server.
        let is_name = self.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self
                .name
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-'));
        ensure(is_name, "name", NAME_ADVICE)?;
        ensure(
            self.ca_key.is_some() || !self.headers.is_empty(),
            "",
            USE_ADVICE,
        )?;
        ensure(
            self.headers
                .keys()
                .all(|name| name.parse::<HeaderName>().is_ok()),
            "headers",
            "a header's name must be one word",
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[default]
    Get,
    Post,
}

/// The conditions that a healthy response meets.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Criteria {
    /// The expected status code or range of codes, such as "200" or "200-299".
    #[schemars(extend("pattern" = CODE_PATTERN, "minimum" = 0, "maximum" = 999))]
    pub status_code: Count,
    /// Text that must appear in the first MiB of the response's body.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub body_contains: String,
    /// The longest that the request and its response may take. It has an effect only if it is
    /// shorter than timeoutSeconds.
    pub max_latency: Option<Latency>,
}

impl Criteria {
    pub fn codes(&self) -> Option<RangeInclusive<u16>> {
        let (first, last) = self
            .status_code
            .0
            .split_once('-')
            .unwrap_or((&self.status_code.0, &self.status_code.0));
        Some(first.parse().ok()?..=last.parse().ok()?)
            .filter(|codes| !codes.is_empty() && *codes.end() < 1000)
    }
}

/// A Prometheus instant query. The probe passes if the query returns at least one sample, every
/// sample meets the threshold, and Prometheus gives no warning.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Prometheus {
    /// The URL of the Prometheus server, without /api/v1/query.
    #[schemars(
        length(max = 2048),
        pattern(URL_PATTERN),
        extend("x-kubernetes-validations" = [rule("self.matches('^https?://')", URL_ADVICE)]),
    )]
    pub url: String,
    /// The request's headers. Each name maps to a list of values.
    #[serde(default)]
    #[schemars(schema_with = "headers")]
    pub headers: Headers,
    pub secret: Option<ProbeSecret>,
    /// The query to run, in PromQL.
    #[schemars(length(min = 1, max = 8192))]
    pub query: String,
    /// How a healthy sample compares with the threshold.
    pub operator: Comparison,
    /// The number that each sample is compared with. Put it in quotes unless it is a whole number.
    #[schemars(extend("pattern" = NUMBER_PATTERN))]
    pub threshold: Count,
    /// Whether the probe passes or fails when the answer is empty or NaN, as an error ratio is on an
    /// idle service. The default is Fail.
    #[serde(default)]
    pub no_data: NoData,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum NoData {
    Pass,
    #[default]
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Comparison {
    #[serde(rename = "<")]
    Below,
    #[serde(rename = "<=")]
    AtMost,
    #[serde(rename = "==")]
    Equal,
    #[serde(rename = "!=")]
    Unequal,
    #[serde(rename = ">=")]
    AtLeast,
    #[serde(rename = ">")]
    Above,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Below => "<",
            Self::AtMost => "<=",
            Self::Equal => "==",
            Self::Unequal => "!=",
            Self::AtLeast => ">=",
            Self::Above => ">",
        }
    }

    /// Compares two values. The result is false if they have no order, as when one is NaN.
    pub fn holds<T: PartialOrd>(self, left: &T, right: &T) -> bool {
        left.partial_cmp(right).is_some_and(|order| match self {
            Self::Below => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::AtLeast => order.is_ge(),
            Self::Above => order.is_gt(),
        })
    }
}

/// A probe that passes when enough pods are Ready.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Readiness {
    /// The namespace of the pods. The default is this object's namespace. You must be allowed to
    /// list pods in it.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// Labels that the pods must have.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(63)))]
    pub label_selectors: BTreeMap<String, String>,
    /// The number of matching pods that must be Ready.
    #[schemars(range(min = 1))]
    pub min_ready: u32,
}
