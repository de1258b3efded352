//! Runs one HTTP, Prometheus or Kubernetes probe, and decides whether its result is healthy.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::check::{self, Check, Headers, Http, Prometheus, Readiness};
use faultline_plan::cluster::state::ClusterState;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};
use url::Url;

use super::guard::Guard;
use super::http::{Limits, Request, Response, fetch};
use crate::runtime::cache::Cache;
use crate::runtime::health::{Health, PODS};
use crate::runtime::resolver::LOOKUPS_PER_NAMESPACE;
use crate::runtime::share::Share;
use crate::runtime::triggers::Triggers;

const CONNECTIONS_PER_NAMESPACE: usize = 1024;
const BODY_BYTES_PER_NAMESPACE: usize = 16 << 20;

/// The state that all probes share.
pub struct Prober {
    pub cache: Arc<RwLock<Cache>>,
    pub triggers: Arc<Triggers>,
    pub health: Arc<Health>,
    pub guard: Guard,
    connections: Share,
    lookups: Share,
    body_bytes: Share,
}

impl Prober {
    pub fn new(
        cache: Arc<RwLock<Cache>>,
        triggers: Arc<Triggers>,
        health: Arc<Health>,
        guard: Guard,
    ) -> Self {
        Self {
            cache,
            triggers,
            health,
            guard,
            connections: Share::new(CONNECTIONS_PER_NAMESPACE),
            lookups: Share::new(LOOKUPS_PER_NAMESPACE),
            body_bytes: Share::new(BODY_BYTES_PER_NAMESPACE),
        }
    }

    async fn fetch(&self, request: Request, namespace: &str) -> Result<Response, String> {
        let _permit = self
            .connections
            .of(namespace)
            .try_acquire_owned()
            .map_err(|_| {
                format!("its namespace already has {CONNECTIONS_PER_NAMESPACE} probes under way")
            })?;
        let limits = Limits {
            lookups: self.lookups.of(namespace),
            body_bytes: self.body_bytes.of(namespace),
        };
        fetch(request, &limits, |address| self.guard.allows(address)).await
    }
}

/// Probes once, within the check's timeout. An error says why the probe failed.
pub async fn run(check: &Check, prober: &Prober, namespace: &str) -> Result<(), String> {
    let probe = async {
        match (&check.http, &check.prometheus, &check.kubernetes) {
            (Some(http), ..) => probe_http(http, prober, namespace).await,
            (_, Some(prometheus), _) => probe_prometheus(prometheus, prober, namespace).await,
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

async fn probe_http(http: &Http, prober: &Prober, namespace: &str) -> Result<(), String> {
    let criteria = &http.criteria;
    let start = Instant::now();
    let method = if http.method == check::Method::Post {
        Method::POST
    } else {
        Method::GET
    };
    let reads_body = !criteria.body_contains.is_empty();
    let response = prober
        .fetch(
            Request {
                url: parse_url(&http.url)?,
                method,
                headers: header_map(&http.headers),
                body: http.body.clone().into(),
                reads_body,
            },
            namespace,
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

async fn probe_prometheus(
    prometheus: &Prometheus,
    prober: &Prober,
    namespace: &str,
) -> Result<(), String> {
    let mut url = parse_url(&prometheus.url)?;
    url.set_path(&format!(
        "{}/api/v1/query",
        url.path().trim_end_matches('/')
    ));
    url.query_pairs_mut()
        .append_pair("query", &prometheus.query);
    let response = prober
        .fetch(
            Request {
                url,
                method: Method::GET,
                headers: header_map(&prometheus.headers),
                body: Vec::new().into(),
                reads_body: true,
            },
            namespace,
        )
        .await?;
    if !response.status.is_success() {
        return Err(format!(
            "Prometheus answered {}; see that the query is valid",
            response.status.as_u16()
        ));
    }
    evaluate_samples(prometheus, &response.body)
}

/// Returns the value of each sample, or `None` for an answer that is not a vector or a scalar.
///
/// Nothing else is decoded, because a megabyte of small maps would take a hundred in memory.
fn sample_values(answer: &[u8]) -> Option<Vec<Option<String>>> {
    type Sample = (IgnoredAny, String);
    #[derive(Deserialize)]
    struct Answer<'a> {
        #[serde(borrow)]
        data: Data<'a>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Data<'a> {
        result_type: String,
        #[serde(borrow)]
        result: &'a RawValue,
    }
    /// A native histogram has no value.
    #[derive(Deserialize)]
    struct Series {
        value: Option<Sample>,
    }
    let data = serde_json::from_slice::<Answer>(answer).ok()?.data;
    let series: Vec<Series> = match &*data.result_type {
        "scalar" => vec![Series {
            value: serde_json::from_str(data.result.get()).ok(),
        }],
        "vector" => serde_json::from_str(data.result.get()).ok()?,
        _ => return None,
    };
    Some(
        series
            .into_iter()
            .map(|series| Some(series.value?.1))
            .collect(),
    )
}

fn evaluate_samples(prometheus: &Prometheus, answer: &[u8]) -> Result<(), String> {
    let samples =
        sample_values(answer).ok_or("the answer is not a vector or a scalar of under 1 MiB")?;
    let number = |text: Option<&str>| text.and_then(|text| text.parse().ok()).unwrap_or(f64::NAN);
    let threshold = number(Some(&prometheus.threshold.0));
    // The message omits the sample's value, because only the server may decide who can read that.
    match samples
        .iter()
        .map(|sample| number(sample.as_deref()))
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
            let found =
                evaluate_samples(&prometheus, json!({"data": data}).to_string().as_bytes()).err();
            assert!(
                found
                    .as_ref()
                    .map(|found| found.starts_with(error.unwrap_or("?")))
                    == error.map(|_| true),
                "{data}: {found:?}"
            );
        }
    }

    #[tokio::test]
    async fn a_namespace_that_has_spent_its_share_fails_its_own_probes_alone() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(async || "ok")).into_future(),
        );
        let criteria = json!({"statusCode": "200", "bodyContains": "ok"});
        let check = faultline_api::parse(
            &json!({"timeoutSeconds": 60, "http": {"url": url, "criteria": criteria}}),
        )
        .unwrap();
        let guard = Guard { allows_local: true };
        let prober = Prober::new(Arc::default(), Arc::default(), Arc::default(), guard);
        for (share, error) in [
            (&prober.connections, "probes under way"),
            (&prober.body_bytes, "16 MiB of bodies"),
        ] {
            let spent = share.of("a");
            spent.forget_permits(usize::MAX);
            assert!(run(&check, &prober, "a").await.unwrap_err().contains(error));
            assert_eq!(run(&check, &prober, "b").await, Ok(()));
        }
    }
}
