//! A check of a service's health. StatusChecks, Workflows and experiments all use this one type.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::schema::{rule, rule_on, text};
use crate::values::{Count, GoDuration, Latency};
use crate::{Invalid, ensure};

const URL_ADVICE: &str = "must be a whole URL that starts with http:// or https://";
const CODE_ADVICE: &str = "must be a status code or a rising range, such as \"200\" or \"200-299\"";
const BLOCK_ADVICE: &str = "give exactly the block that type names: http, prometheus or kubernetes";

pub type Headers = BTreeMap<String, Vec<String>>;

fn headers(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 32,
        "additionalProperties": {"type": "array", "maxItems": 8, "items": text(8192)},
    })
}

/// Probes a service again and again.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule_on(
    "type",
    "has(self.http) == (self.?type.orValue('HTTP') == 'HTTP') \
     && has(self.prometheus) == (self.?type.orValue('') == 'Prometheus') \
     && has(self.kubernetes) == (self.?type.orValue('') == 'Kubernetes')",
    BLOCK_ADVICE,
)]))]
pub struct Check {
    /// The type of probe to run. The default is HTTP.
    #[serde(rename = "type", default)]
    pub kind: CheckType,
    /// Whether a StatusCheck ends at its first success (Synchronous, the default) or keeps probing
    /// (Continuous).
    pub mode: Option<Mode>,
    /// How long the check may run. In an experiment or a step's condition, this is how long the
    /// check may take to pass.
    pub duration: Option<GoDuration>,
    /// The number of seconds between probes. The default is 10.
    #[schemars(range(min = 1))]
    interval_seconds: Option<u32>,
    /// The number of seconds that one probe may take. The default is 1.
    #[schemars(range(min = 1))]
    timeout_seconds: Option<u32>,
    /// The number of consecutive failures that fail the check. The default is 3.
    #[schemars(range(min = 1))]
    failure_threshold: Option<u32>,
    /// The number of consecutive successes that pass the check. The default is 1.
    #[schemars(range(min = 1))]
    success_threshold: Option<u32>,
    /// The number of results that a StatusCheck keeps. The default is 100.
    #[schemars(range(min = 1, max = 1000))]
    pub records_history_limit: Option<u32>,
    pub http: Option<Http>,
    pub prometheus: Option<Prometheus>,
    pub kubernetes: Option<Readiness>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum CheckType {
    #[default]
    #[serde(rename = "HTTP")]
    Http,
    Prometheus,
    Kubernetes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Mode {
    Synchronous,
    Continuous,
}

/// An HTTP request that the controller sends. The controller follows redirects.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    /// The URL to request. A Service's name must include its namespace, as in
    /// http://cart.shop/health.
    #[schemars(
        length(max = 2048),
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
    pub criteria: Criteria,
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

/// A Prometheus instant query. The probe passes if the query returns at least one sample, and every
/// sample meets the threshold.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prometheus {
    /// The URL of the Prometheus server, without /api/v1/query.
    #[schemars(
        length(max = 2048),
        extend("x-kubernetes-validations" = [rule("self.matches('^https?://')", URL_ADVICE)]),
    )]
    pub url: String,
    /// The request's headers. Each name maps to a list of values.
    #[serde(default)]
    #[schemars(schema_with = "headers")]
    pub headers: Headers,
    /// The query to run, in PromQL.
    #[schemars(length(min = 1, max = 8192))]
    pub query: String,
    /// How a healthy sample compares with the threshold.
    pub operator: Comparison,
    /// The number that each sample is compared with. Put it in quotes unless it is a whole number.
    pub threshold: Count,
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

fn is_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    })
}

fn validate_headers(headers: &Headers) -> Result<(), Invalid> {
    let is_header = |(name, values): (&String, &Vec<String>)| {
        name.parse::<HeaderName>().is_ok()
            && values
                .iter()
                .all(|value| value.parse::<HeaderValue>().is_ok())
    };
    ensure(
        headers.iter().all(is_header),
        "headers",
        "a header's name must be one word, and its value one line",
    )
}

impl Check {
    pub fn parse(value: &Value) -> Result<Self, Invalid> {
        crate::parse::<Self>(value).and_then(|check| check.validate().map(|()| check))
    }

    pub fn interval(&self) -> Duration {
        Duration::from_secs(self.interval_seconds.unwrap_or(10).max(1).into())
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.unwrap_or(1).max(1).into())
    }

    /// Returns how many consecutive successes pass the check, or how many failures fail it.
    pub fn threshold(&self, success: bool) -> u32 {
        if success {
            self.success_threshold.unwrap_or(1)
        } else {
            self.failure_threshold.unwrap_or(3)
        }
        .max(1)
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        let given = [
            (CheckType::Http, self.http.is_some()),
            (CheckType::Prometheus, self.prometheus.is_some()),
            (CheckType::Kubernetes, self.kubernetes.is_some()),
        ];
        ensure(
            given
                .iter()
                .all(|(kind, is_given)| (*kind == self.kind) == *is_given),
            "type",
            BLOCK_ADVICE,
        )?;
        let url_advice = format!("{URL_ADVICE}, with no user or password");
        if let Some(http) = &self.http {
            ensure(is_url(&http.url), "http.url", &url_advice)?;
            ensure(
                http.criteria.codes().is_some(),
                "http.criteria.statusCode",
                CODE_ADVICE,
            )?;
            validate_headers(&http.headers).map_err(|invalid| invalid.under("http"))?;
        }
        if let Some(prometheus) = &self.prometheus {
            ensure(is_url(&prometheus.url), "prometheus.url", &url_advice)?;
            validate_headers(&prometheus.headers).map_err(|invalid| invalid.under("prometheus"))?;
            ensure(
                prometheus.threshold.0.parse().is_ok_and(f64::is_finite),
                "prometheus.threshold",
                "must be a number, such as \"0.05\"",
            )?;
        }
        Ok(())
    }

    /// Warns if the check cannot reach its failure threshold within `time`, because such a check
    /// always passes.
    pub(crate) fn too_slow(&self, path: &str, time: GoDuration) -> Option<String> {
        let needed = self.interval().saturating_mul(self.threshold(false));
        (time.0.unsigned_abs() <= needed).then(|| {
            format!(
                "{path} takes up to {needed:?} to fail, and has {:#}: \
                 lower intervalSeconds or failureThreshold",
                time.0
            )
        })
    }

    /// Warns if a check inside an experiment or a step sets a field that only a StatusCheck uses.
    pub(crate) fn warning(&self, path: &str) -> Option<String> {
        (self.mode.is_some() || self.records_history_limit.is_some()).then(|| {
            format!("{path}: mode and recordsHistoryLimit have an effect only in a StatusCheck")
        })
    }
}
