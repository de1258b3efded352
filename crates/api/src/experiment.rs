//! What the spec of every kind of experiment has in common.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::check::{Check, CheckSummary};
use crate::schema::rule;
use crate::selector::PodSelection;
use crate::values::GoDuration;
use crate::{Invalid, ensure, parse};

const REMOTE_ADVICE: &str =
    "remote clusters are not supported: install Faultline there, and apply the experiment there";
const SCHEDULER_ADVICE: &str =
    "this field was removed from the API: put the experiment in an object of kind Schedule";
const NAMES_ADVICE: &str = "two checks have the same name: give each its own";
const FOLLOW_ADVICE: &str =
    "a kill strikes once and cannot follow pods: remove followPods, or repeat it with a Schedule";

/// The part of a spec that belongs to one kind.
pub trait KindSpec: DeserializeOwned + JsonSchema {
    const KIND: &str;
    const TEMPLATE_FIELD: &str;
    /// The fields that may change while the experiment runs. The other fields define its targets,
    /// and are immutable.
    const PARAMETERS: &[&str];
    /// The actions that happen once, such as a kill, and leave nothing to recover.
    const ONE_SHOTS: &[&str] = &[];
    /// The name and the path of the printer column that counts the fault's effect.
    const EFFECT_COLUMN: (&str, &str) = ("Packets", ".status.matchedPackets");

    /// Returns the limit that the kind's own fields put on the duration, if they set one.
    fn max_duration(&self) -> Option<GoDuration> {
        None
    }

    /// Returns the selection of pods at the other end of the fault, if the kind has one.
    fn target(&self) -> Option<&PodSelection> {
        None
    }

    /// Checks the rules that span several fields.
    fn validate(&self) -> Result<(), Invalid>;

    /// Returns a warning for each part of the spec that has no effect.
    fn warnings(&self) -> Vec<String>;
}

/// The parsed fields that every kind of experiment has.
pub(crate) struct SharedFields {
    pub selection: PodSelection,
    pub common: CommonSpec,
    pub one_shot: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CommonSpec {
    /// How long the experiment lasts. The time counts from its creation, and keeps running during a
    /// pause. Without a duration, the fault lasts until the experiment is paused or deleted.
    pub duration: Option<GoDuration>,
    /// Keeps selecting pods while the experiment runs. Pods that start to match are injected, and
    /// pods that stop matching are recovered.
    pub follow_pods: bool,
    /// Health checks that must all pass before the fault is injected. If one fails later, the fault
    /// is recovered at once and is not injected again.
    #[schemars(length(max = 8), extend("x-kubernetes-validations" = [rule(
        "self.all(c, !has(c.name) || self.exists_one(d, has(d.name) && d.name == c.name))",
        NAMES_ADVICE,
    )]))]
    pub checks: Vec<Check>,
    /// Gives the verdict Failed if the fault counts packets or file operations, and has counted none.
    pub require_effect: bool,
    /// This field is not supported.
    #[schemars(
        length(max = 253),
        extend("x-kubernetes-validations" = [rule("self == ''", REMOTE_ADVICE)]),
    )]
    remote_cluster: String,
    /// This field is not supported. Use a Schedule to repeat an experiment.
    // The schema names this field so that it can refuse it. The API server would otherwise drop the
    // field, and the experiment would run only once.
    #[schemars(with = "Option<Scheduler>")]
    scheduler: Option<Value>,
}

impl CommonSpec {
    /// Returns an empty summary of each check.
    pub fn check_summaries(&self) -> Vec<CheckSummary> {
        let summary = |(index, check)| CheckSummary::new(check, &format!("checks[{index}]"));
        self.checks.iter().enumerate().map(summary).collect()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let of_check = |(index, check): (usize, &Check)| {
            let path = format!("spec.checks[{index}]");
            check.warning(&path).into_iter().chain(
                self.duration
                    .and_then(|duration| check.too_slow(&path, duration)),
            )
        };
        self.checks.iter().enumerate().flat_map(of_check).collect()
    }
}

#[derive(JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rule("false", SCHEDULER_ADVICE)]))]
#[allow(dead_code, reason = "only its schema is used")]
struct Scheduler {
    /// This field is not supported.
    #[schemars(length(max = 1024))]
    cron: Option<String>,
}

/// Returns the CEL rule that refuses `followPods` with a one-shot action. The rule applies to the
/// whole spec.
pub(crate) fn follow_rule<K: KindSpec>() -> Option<Value> {
    let holds = format!(
        "!(has(self.followPods) && self.followPods && self.action in {:?})",
        K::ONE_SHOTS
    );
    (!K::ONE_SHOTS.is_empty()).then(|| crate::schema::rule_on("followPods", holds, FOLLOW_ADVICE))
}

/// Parses the common fields and the kind's own fields separately, so that an unknown field is still
/// an error.
pub(crate) fn split<K: KindSpec>(spec: &Value) -> Result<(SharedFields, K), Invalid> {
    let mut rest = spec
        .as_object()
        .cloned()
        .ok_or_else(|| Invalid::new("", "is missing"))?;
    let one_shot = rest
        .get("action")
        .and_then(Value::as_str)
        .is_some_and(|action| K::ONE_SHOTS.contains(&action));
    let mut take = |fields: &[&str]| {
        Value::from(
            fields
                .iter()
                .filter_map(|field| rest.remove_entry(*field))
                .collect::<Map<_, _>>(),
        )
    };

    let selection: PodSelection = parse(&take(&["selector", "mode", "value"]))?;
    selection.validate()?;
    let mut common: CommonSpec = parse(&take(&[
        "duration",
        "followPods",
        "checks",
        "requireEffect",
        "remoteCluster",
        "scheduler",
    ]))?;
    ensure(
        common.remote_cluster.is_empty(),
        "remoteCluster",
        REMOTE_ADVICE,
    )?;
    ensure(common.scheduler.is_none(), "scheduler", SCHEDULER_ADVICE)?;
    ensure(
        !(common.follow_pods && one_shot),
        "followPods",
        FOLLOW_ADVICE,
    )?;
    for (index, check) in common.checks.iter().enumerate() {
        check
            .validate()
            .map_err(|invalid| invalid.under(&format!("checks[{index}]")))?;
    }
    let names: BTreeSet<String> = common
        .check_summaries()
        .into_iter()
        .map(|summary| summary.name)
        .collect();
    ensure(names.len() == common.checks.len(), "checks", NAMES_ADVICE)?;
    let own: K = parse(&rest.into())?;
    own.validate()?;
    common.duration = common
        .duration
        .into_iter()
        .chain(own.max_duration())
        .min_by_key(|duration| duration.0);
    Ok((
        SharedFields {
            selection,
            common,
            one_shot,
        },
        own,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{merged, parse_spec};

    #[test]
    fn a_bad_spec_is_refused_with_its_field_and_the_fix() {
        let kill = json!({"action": "pod-kill", "mode": "one", "selector": {}});
        let delay =
            json!({"action": "delay", "mode": "one", "selector": {}, "delay": {"latency": "1ms"}});
        for (base, change, error) in [
            (
                &kill,
                json!({"duration": "1d"}),
                "spec.duration: must be numbers with units",
            ),
            (
                &kill,
                json!({"mode": "fixed"}),
                "spec.value: mode fixed needs a value",
            ),
            (
                &kill,
                json!({"mode": "fixed-percent", "value": 101}),
                "spec.value: this mode needs a whole percentage",
            ),
            (
                &kill,
                json!({"action": "container-kill"}),
                "spec.containerNames: container-kill needs",
            ),
            (
                &kill,
                json!({"followPods": true}),
                "spec.followPods: a kill strikes once",
            ),
            (
                &kill,
                json!({"scheduler": {"cron": "@daily"}}),
                "spec.scheduler: this field was removed",
            ),
            (
                &kill,
                json!({"remoteCluster": "east"}),
                "spec.remoteCluster: remote clusters are not supported",
            ),
            (
                &kill,
                json!({"gracePeriods": 1}),
                "spec.gracePeriods: unknown field",
            ),
            (
                &kill,
                json!({"selector": {"fieldSelectors": {"spec.x": ""}}}),
                "spec.selector.fieldSelectors: the usable fields",
            ),
            (
                &kill,
                json!({"selector": {"podPhaseSelectors": ["running"]}}),
                "spec.selector.podPhaseSelectors: each must be",
            ),
            (
                &delay,
                json!({"action": "loss"}),
                "spec.loss: action loss needs",
            ),
            (
                &delay,
                json!({"loss": {"loss": "120"}}),
                "spec.loss.loss: must be a number from 0 to 100",
            ),
            (
                &delay,
                json!({"externalTargets": ["a", "10.0.0.256"]}),
                "spec.externalTargets[1]: must be an address",
            ),
            (
                &delay,
                json!({"target": {"selector": {}, "mode": "fixed"}}),
                "spec.target.value: mode fixed needs",
            ),
            (
                &delay,
                json!({"ports": [{"port": 9, "endPort": 8}]}),
                "spec.ports: endPort must not be below port",
            ),
        ] {
            let found = parse_spec(&merged(base, &change))
                .err()
                .map(|invalid| invalid.to_string())
                .unwrap_or_default();
            assert!(found.starts_with(error), "{change} gave {found:?}");
        }
    }

    #[test]
    fn a_bad_check_is_refused_with_its_field_and_the_fix() {
        let kill = json!({"action": "pod-kill", "mode": "one", "selector": {}});
        let http = json!({"url": "http://cart", "criteria": {"statusCode": "200"}});
        let named = |name| json!({"name": name, "http": http});
        let with_secret = |secret| json!({"http": merged(&http, &json!({"secret": secret}))});
        for (change, error) in [
            (
                json!({"checks": [named("db"), named("db")]}),
                "spec.checks: two checks have the same name",
            ),
            (
                json!({"checks": [merged(&named("db"), &json!({"recoverWithin": "-5s"}))]}),
                "spec.checks[0].recoverWithin: must be at least 1s",
            ),
            (
                json!({"checks": [with_secret(json!({"name": "../pods", "caKey": "ca"}))]}),
                "spec.checks[0].http.secret.name: must be the name of a Secret",
            ),
            (
                json!({"checks": [with_secret(json!({"name": "unused"}))]}),
                "spec.checks[0].http.secret: say what to take",
            ),
        ] {
            let found = parse_spec(&merged(&kill, &change))
                .err()
                .unwrap()
                .to_string();
            assert!(found.starts_with(error), "{change} gave {found:?}");
        }
    }
}
