//! Runs one HTTP, Prometheus or Kubernetes probe, and decides whether its result is healthy.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::check::{self, Check, Headers, Http, Prometheus, Readiness};
use faultline_api::schema_errors::nearest;
use faultline_plan::cluster::state::ClusterState;
use faultline_plan::history::ProbeResult;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use kube::Client;
use parking_lot::RwLock;
use tokio::time::{Instant, timeout};
use url::Url;

use super::guard::Guard;
use super::handover::Handover;
use super::http::{Limits, Request, Response, UNRESOLVED, fetch};
use super::network::Network;
use super::prometheus;
use super::secret::Credentials;
use crate::runtime::cache::Cache;
use crate::runtime::clock;
use crate::runtime::health::{Health, PODS};
use crate::runtime::resolver::LOOKUPS_PER_NAMESPACE;
use crate::runtime::share::Share;
use crate::runtime::triggers::Triggers;

const CONNECTIONS_PER_NAMESPACE: usize = 1024;
const BODY_BYTES_PER_NAMESPACE: usize = 16 << 20;

pub struct ProberSettings {
    pub client: Client,
    pub network: Box<dyn Network>,
    pub cache: Arc<RwLock<Cache>>,
    pub triggers: Arc<Triggers>,
    pub health: Arc<Health>,
    pub guard: Guard,
    /// Whether results may hold the values that probes measure.
    pub records_values: bool,
}

/// The state that all probes share.
pub struct Prober {
    pub(super) settings: ProberSettings,
    pub(super) handover: Handover,
    connections: Share,
    lookups: Share,
    body_bytes: Share,
}

/// What a probe measured, and why that is not healthy. A probe that got no answer gives an error
/// in place of this.
type Measurement = (Option<f64>, Result<(), String>);

impl Prober {
    pub fn new(settings: ProberSettings) -> Self {
        Self {
            settings,
            handover: Handover::default(),
            connections: Share::new(CONNECTIONS_PER_NAMESPACE),
            lookups: Share::new(LOOKUPS_PER_NAMESPACE),
            body_bytes: Share::new(BODY_BYTES_PER_NAMESPACE),
        }
    }

    /// Whether this leader is stopping, so that every probe must be stored.
    pub fn is_handing_over(&self) -> bool {
        self.handover.has_begun()
    }

    /// Has every object store its latest probes, and waits briefly until they all have.
    pub async fn hand_over(&self) {
        self.handover
            .run(|| self.settings.triggers.wake_all())
            .await;
    }

    /// Probes once, within the check's timeout.
    pub(super) async fn run(
        &self,
        check: &Check,
        credentials: Result<Credentials, String>,
        namespace: &str,
    ) -> ProbeResult {
        let time = clock::now();
        let probe = async {
            match (&check.http, &check.prometheus, &check.kubernetes) {
                (Some(http), ..) => self.probe_http(http, credentials?, namespace).await,
                (_, Some(query), _) => self.probe_prometheus(query, credentials?, namespace).await,
                (.., Some(readiness)) => self.probe_readiness(readiness, namespace),
                _ => Err("there is nothing to probe".into()),
            }
        };
        let (value, result) = timeout(check.timeout(), probe)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {:?}", check.timeout())))
            .unwrap_or_else(|why| (None, Err(why)));
        ProbeResult {
            time,
            ended: clock::now().max(time),
            value: value.filter(|_| self.settings.records_values),
            result,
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
        let settings = &self.settings;
        let host = request.url.host_str().unwrap_or_default().to_owned();
        let allows = |address| settings.guard.allows(address);
        match fetch(request, &*settings.network, &limits, allows).await {
            Err(why) if why == UNRESOLVED => {
                Err(unresolved(&host, namespace, &settings.cache.read().cluster))
            }
            fetched => fetched,
        }
    }

    fn probe_readiness(
        &self,
        readiness: &Readiness,
        own_namespace: &str,
    ) -> Result<Measurement, String> {
        self.settings
            .health
            .first_lost([PODS])
            .map_or(Ok(()), Err)?;
        let cache = self.settings.cache.read();
        let pods = cache
            .cluster
            .pods
            .within(readiness.namespace.as_deref().unwrap_or(own_namespace));
        let ready = pods.filter(|(_, pod)| {
            pod.is_ready && !pod.terminating && pod.labels.include(&readiness.label_selectors)
        });
        let ready = u32::try_from(ready.count()).unwrap_or(u32::MAX);
        let needed = readiness.min_ready;
        let result = match ready {
            _ if ready >= needed => Ok(()),
            _ if self.settings.records_values => {
                Err(format!("{ready} pods are Ready, and it needs {needed}"))
            }
            _ => Err(format!("too few pods are Ready, and it needs {needed}")),
        };
        Ok((Some(ready.into()), result))
    }

    async fn probe_http(
        &self,
        http: &Http,
        credentials: Credentials,
        namespace: &str,
    ) -> Result<Measurement, String> {
        let criteria = &http.criteria;
        let start = Instant::now();
        let request = Request {
            method: if http.method == check::Method::Post {
                Method::POST
            } else {
                Method::GET
            },
            body: http.body.clone().into(),
            reads_body: !criteria.body_contains.is_empty(),
            ..get(&http.url, &http.headers, credentials)?
        };
        let response = self.fetch(request, namespace).await?;
        let latency = start.elapsed();
        let code = response.status.as_u16();
        let result = match criteria
            .max_latency
            .map(|max| Duration::from_nanos(max.nanos))
        {
            _ if !criteria.codes().is_some_and(|codes| codes.contains(&code)) => Err(format!(
                "the status is {code}, not {}",
                criteria.status_code.0
            )),
            _ if !String::from_utf8_lossy(&response.body).contains(&criteria.body_contains) => {
                Err("the body lacks the text in bodyContains".into())
            }
            Some(max_latency) if latency > max_latency => {
                Err(format!("it took more than {max_latency:?}"))
            }
            _ => Ok(()),
        };
        // Tenths of a millisecond are all that one request can show.
        Ok((Some((latency.as_secs_f64() * 1e4).round() / 1e4), result))
    }

    async fn probe_prometheus(
        &self,
        query: &Prometheus,
        credentials: Credentials,
        namespace: &str,
    ) -> Result<Measurement, String> {
        let mut request = get(&query.url, &query.headers, credentials)?;
        let url = &mut request.url;
        url.set_path(&format!(
            "{}/api/v1/query",
            url.path().trim_end_matches('/')
        ));
        url.query_pairs_mut().append_pair("query", &query.query);
        let response = self.fetch(request, namespace).await?;
        let code = response.status.as_u16();
        match code {
            200..300 => Ok(prometheus::evaluate(
                query,
                &response.body,
                self.settings.records_values,
            )),
            401 | 403 => Err(format!(
                "Prometheus answered {code}; give its credentials in secret.headers"
            )),
            _ => Err(format!(
                "Prometheus answered {code}; see that the query is valid"
            )),
        }
    }
}

/// Builds a GET request. A header from the Secret replaces one of the same name in the spec.
fn get(url: &str, headers: &Headers, credentials: Credentials) -> Result<Request, String> {
    let values = headers
        .iter()
        .flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
    let mut headers: HeaderMap = values
        .filter_map(|(name, value)| {
            name.parse::<HeaderName>()
                .ok()
                .zip(value.parse::<HeaderValue>().ok())
        })
        .collect();
    headers.extend(credentials.headers);
    Ok(Request {
        url: Url::parse(url).map_err(|error| format!("its URL is invalid: {error}"))?,
        method: Method::GET,
        headers,
        body: Vec::new().into(),
        reads_body: true,
        tls: credentials.tls,
    })
}

/// Probes leave from the controller's pod, where a Service's bare name means nothing.
///
/// Only the check's own namespace is searched, since its author may know no other.
fn unresolved(host: &str, namespace: &str, cluster: &ClusterState) -> String {
    let (name, rest) = host.split_once('.').unwrap_or((host, ""));
    let services = cluster.services.within(namespace).map(|(name, _)| name);
    let service = nearest(name, services).map(|service| format!("{service}.{namespace}"));
    match service.filter(|service| !host.starts_with(service)) {
        Some(service) => format!("{UNRESOLVED}; did you mean {service}?"),
        None if rest.is_empty() => {
            format!("{UNRESOLVED}; add the Service's namespace, as in {name}.{namespace}")
        }
        None => format!("{UNRESOLVED} in the cluster's DNS; check the spelling of {host}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::probes::TcpNetwork;

    #[test]
    fn a_host_that_does_not_resolve_is_given_the_name_of_a_service() {
        let mut cluster = ClusterState::default();
        let service = k8s_openapi::api::core::v1::Service::default();
        cluster.services.put("shop", "front", service.into());
        for (host, advice) in [
            ("front", "; did you mean front.shop?"),
            ("fronnt.shop.svc", "; did you mean front.shop?"),
            ("db", "; add the Service's namespace, as in db.shop"),
            (
                "db.example",
                " in the cluster's DNS; check the spelling of db.example",
            ),
        ] {
            assert_eq!(
                unresolved(host, "shop", &cluster),
                format!("{UNRESOLVED}{advice}")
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
        let no_api_server =
            tower::service_fn(|_| async { Err::<http::Response<kube::client::Body>, _>("unused") });
        let prober = Prober::new(ProberSettings {
            client: Client::new(no_api_server, "default"),
            network: Box::new(TcpNetwork),
            cache: Arc::default(),
            triggers: Arc::default(),
            health: Arc::default(),
            guard: Guard { allows_local: true },
            records_values: true,
        });
        let run = async |namespace| {
            prober
                .run(&check, Ok(Credentials::default()), namespace)
                .await
                .result
        };
        for (share, error) in [
            (&prober.connections, "probes under way"),
            (&prober.body_bytes, "16 MiB of bodies"),
        ] {
            let spent = share.of("a");
            spent.forget_permits(usize::MAX);
            assert!(run("a").await.unwrap_err().contains(error));
            assert_eq!(run("b").await, Ok(()));
        }
    }
}
