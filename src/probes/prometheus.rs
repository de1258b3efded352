//! Decides whether the answer to a Prometheus query is healthy.

use faultline_api::check::{Comparison, NoData, Prometheus};
use faultline_plan::evidence::series::format_value;
use faultline_plan::text::shorten;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

const MAX_QUERY_CHARS: usize = 200;
/// Prometheus 2 lists its hints on style, such as on a counter's name, among the warnings.
const HINT: &str = "PromQL info";

/// Only these fields are decoded, because a megabyte of small maps would take a hundred in memory.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    #[serde(borrow)]
    data: Data<'a>,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics sets this in place of a warning.
    is_partial: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    result_type: String,
    #[serde(borrow)]
    result: &'a RawValue,
}

#[derive(Deserialize)]
struct Series {
    value: (IgnoredAny, String),
}

impl Data<'_> {
    /// Returns `None` unless this is a scalar, or a vector of plain numbers.
    fn values(&self) -> Option<Vec<f64>> {
        let series: Vec<Series> = match &*self.result_type {
            "scalar" => vec![Series {
                value: serde_json::from_str(self.result.get()).ok()?,
            }],
            "vector" => serde_json::from_str(self.result.get()).ok()?,
            _ => return None,
        };
        series
            .iter()
            .map(|series| series.value.1.parse().ok())
            .collect()
    }
}

/// Returns the least healthy sample, and why the answer is not healthy. The reason has that sample
/// only if `quotes_values`.
pub fn evaluate(
    prometheus: &Prometheus,
    answer: &[u8],
    quotes_values: bool,
) -> (Option<f64>, Result<(), String>) {
    let failure = |why: &str| {
        Err(format!(
            "the query {} {why}",
            shorten(&prometheus.query, MAX_QUERY_CHARS)
        ))
    };
    let answer = serde_json::from_slice::<Answer>(answer).ok();
    let Some((values, answer)) = answer.and_then(|answer| Some((answer.data.values()?, answer)))
    else {
        return (
            None,
            failure("gave no vector or scalar of plain numbers under 1 MiB"),
        );
    };
    let has_warning = answer
        .warnings
        .iter()
        .flatten()
        .any(|warning| !warning.starts_with(HINT));
    if has_warning || answer.is_partial == Some(true) {
        return (
            None,
            failure(
                "came with warnings, so its data may be partial; run it in Prometheus to see them",
            ),
        );
    }

    let operator = prometheus.operator;
    let threshold: f64 = prometheus.threshold.0.parse().unwrap_or(f64::NAN);
    let numbers = values.iter().copied().filter(|value| !value.is_nan());
    let worst = match operator {
        Comparison::Below | Comparison::AtMost => numbers.reduce(f64::max),
        Comparison::Above | Comparison::AtLeast => numbers.reduce(f64::min),
        Comparison::Equal | Comparison::Unequal => {
            numbers.min_by_key(|value| operator.holds(value, &threshold))
        }
    };
    let missing = if values.is_empty() {
        Some("no sample")
    } else {
        values.iter().any(|value| value.is_nan()).then_some("NaN")
    };
    let result = match (worst, missing) {
        (Some(value), _) if !operator.holds(&value, &threshold) => {
            let value = if quotes_values {
                format_value(value)
            } else {
                "a value".into()
            };
            failure(&format!(
                "gave {value}, which does not meet the threshold of {} {threshold}",
                operator.symbol()
            ))
        }
        (_, Some(missing)) if prometheus.no_data == NoData::Fail => failure(&format!(
            "gave {missing}; if that is healthy, as on an idle service, set prometheus.noData to Pass"
        )),
        _ => Ok(()),
    };
    (worst, result)
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::merged;
    use serde_json::{Value, json};

    use super::*;

    fn vector(values: &[&str]) -> Value {
        let series: Vec<_> = values
            .iter()
            .map(|value| json!({"value": [0, value]}))
            .collect();
        json!({"data": {"resultType": "vector", "result": series}})
    }

    fn judge(change: &Value, answer: &Value, quotes_values: bool) -> String {
        let query = json!({"url": "", "query": "q", "operator": "<", "threshold": "0.5"});
        let prometheus = faultline_api::parse(&merged(&query, change)).unwrap();
        let (value, result) = evaluate(&prometheus, answer.to_string().as_bytes(), quotes_values);
        result.map_or_else(|why| why, |()| format!("healthy at {value:?}"))
    }

    #[test]
    fn every_sample_must_meet_the_threshold_and_the_data_must_be_whole() {
        let plain = json!({});
        let lenient = json!({"noData": "Pass"});
        let with = |more| merged(&vector(&["0"]), &more);
        let data = |kind, result| json!({"data": {"resultType": kind, "result": result}});
        for (change, answer, expected) in [
            (&plain, vector(&["0", "0.4"]), "healthy at Some(0.4)"),
            (
                &plain,
                vector(&["0.6", "0.7", "0"]),
                "the query q gave 0.7, which does not meet the threshold of < 0.5",
            ),
            (
                &json!({"operator": ">="}),
                data("scalar", json!([0, "+Inf"])),
                "healthy",
            ),
            (
                &json!({"operator": "=="}),
                vector(&["0.5", "0.1"]),
                "gave 0.1,",
            ),
            (
                &json!({"operator": "!="}),
                vector(&["1", "NaN"]),
                "gave NaN; if that is healthy",
            ),
            (&plain, vector(&[]), "gave no sample; if that is healthy"),
            (&lenient, vector(&[]), "healthy at None"),
            (&lenient, vector(&["NaN", "0.1"]), "healthy at Some(0.1)"),
            (&lenient, vector(&["NaN", "0.9"]), "gave 0.9,"),
            (&lenient, data("matrix", json!([])), "gave no vector"),
            (
                &lenient,
                data("vector", json!([{"histogram": [0, {}]}])),
                "gave no vector",
            ),
            (
                &lenient,
                merged(&vector(&[]), &json!({"warnings": ["a store is down"]})),
                "came with warnings",
            ),
            (
                &plain,
                with(json!({"isPartial": true})),
                "came with warnings",
            ),
            (
                &plain,
                with(json!({"warnings": ["PromQL info: not a counter"]})),
                "healthy",
            ),
        ] {
            let found = judge(change, &answer, true);
            assert!(found.contains(expected), "{change} {answer}: {found}");
        }
    }

    #[test]
    fn the_value_can_be_kept_out_of_the_message() {
        assert_eq!(
            judge(&json!({}), &vector(&["0.7"]), false),
            "the query q gave a value, which does not meet the threshold of < 0.5"
        );
    }
}
