//! Runs one HTTP, Prometheus or Kubernetes probe, and decides whether its result is healthy.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::check::{self, Check, Headers, Http, Prometheus, Readiness};
use faultline_plan::cluster::state::ClusterState;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use url::Url;

use super::guard::Guard;
use super::http::{Request, fetch};
use crate::runtime::cache::Cache;
use crate::runtime::health::{Health, PODS};
use crate::runtime::triggers::Triggers;

/// The state that all probes share.
pub struct Prober {
    pub cache: Arc<RwLock<Cache>>,
    pub triggers: Arc<Triggers>,
    pub health: Arc<Health>,
    pub guard: Guard,
}

/// Probes once, within the check's timeout. An error says why the probe failed.
pub async fn run(check: &Check, prober: &Prober, namespace: &str) -> Result<(), String> {
    let probe = async {
        match (&check.http, &check.prometheus, &check.kubernetes) {
            (Some(http), ..) => probe_http(http, prober.guard).await,
            (_, Some(prometheus), _) => probe_prometheus(prometheus, prober.guard).await,
            (.., Some(readiness)) => {
                prober.health.first_lost([PODS]).map_or(Ok(()), Err)?;
                probe_readiness(readiness, &prober.cache.read().cluster, namespace)
            }
            _ => Err("there is nothing to probe".into()),
        }
    };
    timeout(check.timeout(), probe)
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {:?}", check.timeout())))
}

fn probe_readiness(
    readiness: &Readiness,
    cluster: &ClusterState,
    own_namespace: &str,
) -> Result<(), String> {
    let pods = cluster
        .pods
        .within(readiness.namespace.as_deref().unwrap_or(own_namespace));
    let ready = pods
        .filter(|(_, pod)| {
            pod.is_ready && !pod.terminating && pod.labels.include(&readiness.label_selectors)
        })
        .count();
    (ready >= readiness.min_ready as usize)
        .then_some(())
        .ok_or_else(|| {
            format!(
                "{ready} pods are Ready, and it needs {}",
                readiness.min_ready
            )
        })
}

fn parse_url(url: &str) -> Result<Url, String> {
    Url::parse(url).map_err(|error| format!("its URL is invalid: {error}"))
}

fn header_map(headers: &Headers) -> HeaderMap {
    let values = headers
        .iter()
        .flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
    values
        .filter_map(|(name, value)| {
            name.parse::<HeaderName>()
                .ok()
                .zip(value.parse::<HeaderValue>().ok())
        })
        .collect()
}

async fn probe_http(http: &Http, guard: Guard) -> Result<(), String> {
    let criteria = &http.criteria;
    let start = Instant::now();
    let method = if http.method == check::Method::Post {
        Method::POST
    } else {
        Method::GET
    };
    let reads_body = !criteria.body_contains.is_empty();
    let response = fetch(
        Request {
            url: parse_url(&http.url)?,
            method,
            headers: header_map(&http.headers),
            body: http.body.clone().into(),
            reads_body,
        },
        |address| guard.allows(address),
    )
    .await?;
    match criteria
        .max_latency
        .map(|max_latency| Duration::from_nanos(max_latency.nanos))
    {
        _ if !criteria
            .codes()
            .is_some_and(|codes| codes.contains(&response.status.as_u16())) =>
        {
            Err(format!(
                "the status is {}, not {}",
                response.status.as_u16(),
                criteria.status_code.0
            ))
        }
        _ if !String::from_utf8_lossy(&response.body).contains(&criteria.body_contains) => {
            Err("the body lacks the text in bodyContains".into())
        }
        Some(max_latency) if start.elapsed() > max_latency => {
            Err(format!("it took more than {max_latency:?}"))
        }
        _ => Ok(()),
    }
}

async fn probe_prometheus(prometheus: &Prometheus, guard: Guard) -> Result<(), String> {
    let mut url = parse_url(&prometheus.url)?;
    url.set_path(&format!(
        "{}/api/v1/query",
        url.path().trim_end_matches('/')
    ));
    url.query_pairs_mut()
        .append_pair("query", &prometheus.query);
    let response = fetch(
        Request {
            url,
            method: Method::GET,
            headers: header_map(&prometheus.headers),
            body: Vec::new().into(),
            reads_body: true,
        },
        |address| guard.allows(address),
    )
    .await?;
    if !response.status.is_success() {
        return Err(format!(
            "Prometheus answered {}; see that the query is valid",
            response.status.as_u16()
        ));
    }
    evaluate_samples(
        prometheus,
        &serde_json::from_slice(&response.body).unwrap_or_default(),
    )
}

fn evaluate_samples(prometheus: &Prometheus, response: &Value) -> Result<(), String> {
    let result = &response["data"]["result"];
    let samples: Vec<&Value> = match (response["data"]["resultType"].as_str(), result.as_array()) {
        (Some("scalar"), _) => vec![result],
        (Some("vector"), Some(series)) => series.iter().map(|series| &series["value"]).collect(),
        _ => return Err("the answer is not a vector or a scalar of under 1 MiB".into()),
    };
    let number = |text: Option<&str>| text.and_then(|text| text.parse().ok()).unwrap_or(f64::NAN);
    let threshold = number(Some(&prometheus.threshold.0));
    // The message omits the sample's value, because only the server may decide who can read that.
    match samples
        .iter()
        .map(|sample| number(sample[1].as_str()))
        .find(|value| !prometheus.operator.holds(value, &threshold))
    {
        Some(value) if value.is_nan() => Err("a sample is not a number".into()),
        Some(_) => Err(format!(
            "a sample does not meet the threshold of {threshold}"
        )),
        None if samples.is_empty() => Err("the query gives no sample".into()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_sample_must_meet_the_threshold_and_there_must_be_one() {
        let vector = |values: &[&str]| {
            let series: Vec<_> = values
                .iter()
                .map(|value| json!({"value": [0, value]}))
                .collect();
            json!({"resultType": "vector", "result": series})
        };
        for (operator, data, error) in [
            ("<", vector(&["0", "0.4"]), None),
            (
                "<",
                vector(&["0", "0.5"]),
                Some("a sample does not meet the threshold of 0.5"),
            ),
            (
                ">=",
                json!({"resultType": "scalar", "result": [0, "+Inf"]}),
                None,
            ),
            ("!=", vector(&["NaN"]), Some("a sample is not a number")),
            ("<", vector(&[]), Some("the query gives no sample")),
            (
                "<",
                json!({"resultType": "matrix", "result": []}),
                Some("the answer is not"),
            ),
        ] {
            let prometheus = faultline_api::parse(
                &json!({"url": "", "query": "q", "operator": operator, "threshold": "0.5"}),
            )
            .unwrap();
            let found = evaluate_samples(&prometheus, &json!({"data": data})).err();
            assert!(
                found
                    .as_ref()
                    .map(|found| found.starts_with(error.unwrap_or("?")))
                    == error.map(|_| true),
                "{data}: {found:?}"
            );
        }
    }
}
