//! The spec of a DNSChaos.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::experiment::KindSpec;
use crate::schema::{matching, rule_on};
use crate::values::Latency;
use crate::{Invalid, ensure};

const DELAY_ADVICE: &str = "action delay needs its time, such as delay: 2s";
const PATTERN_ADVICE: &str = "must be a host name, in which * stands for any text and ? for one \
    character, such as *.example.com";

/// Fails, falsifies or delays the answers to a pod's DNS queries.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule_on("delay", "self.action != 'delay' || has(self.delay)", DELAY_ADVICE),
]))]
pub struct DnsChaos {
    /// What to do to a query. The action error fails it, random answers it with an address that
    /// leads nowhere, and delay holds back the true answer.
    pub action: Action,
    /// The host names to affect. A pattern must match the whole name. The default is every name.
    #[serde(default)]
    #[schemars(
        length(max = 1024),
        extend("items" = matching(254, "^[-a-zA-Z0-9_.*?]+$", PATTERN_ADVICE)),
    )]
    pub patterns: Vec<String>,
    /// The response code that action error returns. The default is SERVFAIL.
    pub rcode: Option<ResponseCode>,
    /// How long action delay holds back each answer.
    pub delay: Option<Latency>,
    /// This field has no effect, because a pod's containers share one network.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 63)))]
    pub container_names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Error,
    Random,
    Delay,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ResponseCode {
    ServFail = 2,
    NxDomain = 3,
    Refused = 5,
}

impl KindSpec for DnsChaos {
    const KIND: &str = "DNSChaos";
    const TEMPLATE_FIELD: &str = "dnsChaos";
    const PARAMETERS: &[&str] = &["rcode", "delay"];

    fn warnings(&self) -> Vec<String> {
        [
            (
                self.rcode.is_some() && self.action != Action::Error,
                "spec.rcode has no effect: only action error uses it",
            ),
            (
                self.delay.is_some() && self.action != Action::Delay,
                "spec.delay has no effect: only action delay uses it",
            ),
            (
                !self.container_names.is_empty(),
                "spec.containerNames has no effect: the fault covers the whole pod",
            ),
        ]
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, warning)| warning.into())
        .collect()
    }

    fn validate(&self) -> Result<(), Invalid> {
        let is_pattern = |pattern: &String| {
            !pattern.is_empty()
                && pattern
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_.*?".contains(&byte))
        };
        for (index, pattern) in self.patterns.iter().enumerate() {
            ensure(
                is_pattern(pattern),
                &format!("patterns[{index}]"),
                PATTERN_ADVICE,
            )?;
        }
        ensure(
            self.action != Action::Delay || self.delay.is_some(),
            "delay",
            DELAY_ADVICE,
        )
    }
}
