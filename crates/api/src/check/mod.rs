//! A check of a service's health. StatusChecks, Workflows and experiments all use this one type.

mod probes;
mod summary;

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use self::probes::URL_ADVICE;
pub use self::probes::{
    Comparison, Criteria, Headers, Http, Method, NoData, ProbeSecret, Prometheus, Readiness,
};
pub use self::summary::{CheckSummary, Conclusion, Point};
use crate::schema::{RULES, rule, rule_on};
use crate::values::GoDuration;
use crate::{Invalid, ensure};

const CODE_ADVICE: &str = "must be a status code or a rising range, such as \"200\" or \"200-299\"";
const POSITIVE_ADVICE: &str = "must be at least 1s, such as 60s";
pub(crate) const RECOVERY_ADVICE: &str = "only an experiment's checks and a step's cleanedUpWhen have a fault to recover from: remove it";
const BLOCK_ADVICE: &str = "give exactly the block that type names: http, prometheus or kubernetes";

/// Probes a service at regular intervals, and passes or fails by the results.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule_on(
    "type",
    "has(self.http) == (!has(self.type) || self.type in ['', 'HTTP']) \
     && has(self.prometheus) == (has(self.type) && self.type == 'Prometheus') \
     && has(self.kubernetes) == (has(self.type) && self.type == 'Kubernetes')",
    BLOCK_ADVICE,
)]))]
pub struct Check {
    /// The name that messages, reports and metrics use for this check.
    #[schemars(length(min = 1, max = 63))]
    pub name: Option<String>,
    /// Makes this a recovery check. It may fail during the fault, and must pass again within this
    /// time after the fault ends or a kill strikes. In a Workflow's cleanedUpWhen, it makes the
    /// step fail if the check does not pass in time.
    #[schemars(schema_with = "at_least_a_second")]
    #[serde(default)]
    recover_within: Option<GoDuration>,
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

fn at_least_a_second(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = GoDuration::json_schema(generator);
    if let Some(Value::Array(rules)) = schema.get_mut(RULES) {
        rules.push(rule("duration(self) >= duration('1s')", POSITIVE_ADVICE));
    }
    schema
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(extend("enum" = ["HTTP", "Prometheus", "Kubernetes", ""]))]
pub enum CheckType {
    // Chaos Mesh's Go types send an empty string when this is not set.
    #[default]
    #[serde(rename = "HTTP", alias = "")]
    Http,
    Prometheus,
    Kubernetes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Mode {
    Synchronous,
    Continuous,
}

fn is_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| {
        (text.starts_with("http://") || text.starts_with("https://"))
            && url.username().is_empty()
            && url.password().is_none()
    })
}

fn validate_headers(headers: &Headers, secret: Option<&ProbeSecret>) -> Result<(), Invalid> {
    secret
        .map_or(Ok(()), ProbeSecret::validate)
        .map_err(|invalid| invalid.under("secret"))?;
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
    /// Parses a check that follows no fault: a StatusCheck, a precondition or a readyWhen.
    pub fn parse(value: &Value) -> Result<Self, Invalid> {
        let check = Self::parse_with_recovery(value)?;
        ensure(
            check.recover_within.is_none(),
            "recoverWithin",
            RECOVERY_ADVICE,
        )?;
        Ok(check)
    }

    pub(crate) fn parse_with_recovery(value: &Value) -> Result<Self, Invalid> {
        crate::parse::<Self>(value).and_then(|check| check.validate().map(|()| check))
    }

    /// Returns the check's name, or `field` if it has none.
    pub fn name_or(&self, field: &str) -> String {
        self.name.clone().unwrap_or_else(|| field.into())
    }

    pub fn recover_within(&self) -> Option<Duration> {
        self.recover_within.map(|time| time.0.unsigned_abs())
    }

    pub fn is_continuous(&self) -> bool {
        self.mode == Some(Mode::Continuous)
    }

    /// Returns the Secret that the probe takes headers or a CA from.
    pub fn secret(&self) -> Option<&ProbeSecret> {
        let of_http = self.http.as_ref().and_then(|http| http.secret.as_ref());
        of_http.or_else(|| self.prometheus.as_ref()?.secret.as_ref())
    }

    /// Returns the longest that the check can take to reach its result once its fault has ended.
    pub fn time_to_settle(&self) -> Duration {
        let probe = self.interval() + self.timeout();
        self.recover_within().unwrap_or_default()
            + probe.saturating_mul(self.threshold(true).saturating_add(1))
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
        ensure(
            self.recover_within.is_none_or(|time| time.0.as_secs() >= 1),
            "recoverWithin",
            POSITIVE_ADVICE,
        )?;
        let url_advice = format!("{URL_ADVICE}, with no user or password");
        if let Some(http) = &self.http {
            ensure(is_url(&http.url), "http.url", &url_advice)?;
            ensure(
                http.criteria.codes().is_some(),
                "http.criteria.statusCode",
                CODE_ADVICE,
            )?;
            validate_headers(&http.headers, http.secret.as_ref())
                .map_err(|invalid| invalid.under("http"))?;
        }
        if let Some(prometheus) = &self.prometheus {
            ensure(is_url(&prometheus.url), "prometheus.url", &url_advice)?;
            validate_headers(&prometheus.headers, prometheus.secret.as_ref())
                .map_err(|invalid| invalid.under("prometheus"))?;
            ensure(
                prometheus.threshold.0.parse().is_ok_and(f64::is_finite),
                "prometheus.threshold",
                "must be a number, such as \"0.05\"",
            )?;
        }
        Ok(())
    }

    /// Warns if the check cannot reach its failure threshold within `time`, because such a check
    /// cannot stop the fault early.
    pub(crate) fn too_slow(&self, path: &str, time: GoDuration) -> Option<String> {
        let needed = self.interval().saturating_mul(self.threshold(false));
        (self.recover_within.is_none() && time.0.unsigned_abs() <= needed).then(|| {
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
