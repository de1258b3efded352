//! Fetches what a fault needs that is not in the cache: the addresses of host names, and a Secret.

use std::time::Duration;

use faultline_client::request;
use faultline_plan::faults::{Dependencies, FetchedDependencies};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use tokio::time::Instant;

use super::resolver::{Resolver, StoredHosts};

const SECRET_REFRESH: Duration = Duration::from_secs(10);

pub struct Fetcher {
    pub latest: FetchedDependencies,
    resolver: Resolver,
    secret_read: Option<Instant>,
}

impl Fetcher {
    pub fn new(resolver: Resolver) -> Self {
        Self {
            latest: FetchedDependencies::default(),
            resolver,
            secret_read: None,
        }
    }

    pub async fn fetch(
        &mut self,
        dependencies: &Dependencies,
        in_force: Option<&StoredHosts>,
        client: &Client,
        namespace: &str,
    ) {
        self.latest.hosts = self.resolver.resolve(&dependencies.hosts, in_force).await;
        let Some(name) = &dependencies.secret else {
            self.latest.secret = None;
            self.secret_read = None;
            return;
        };
        if self
            .secret_read
            .is_some_and(|read| read.elapsed() < SECRET_REFRESH)
        {
            return;
        }
        self.secret_read = Some(Instant::now());
        match request(Api::<Secret>::namespaced(client.clone(), namespace).get(name)).await {
            // The last answer is kept, because an outage of the API server is no reason to end the
            // fault.
            Err(error)
                if !matches!(error.refusal(), Some(403 | 404)) && self.latest.secret.is_some() => {}
            result => {
                self.latest.secret = Some(
                    result
                        .map(|secret| secret.data.unwrap_or_default())
                        .map_err(|error| error.to_string()),
                )
            }
        }
    }

    /// Returns how soon to read the Secret again, if there is one. A change of address wakes the
    /// experiment by itself.
    pub fn refresh(&self) -> Option<Duration> {
        self.secret_read.map(|_| SECRET_REFRESH)
    }
}
