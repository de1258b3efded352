//! Says what each of a NetworkChaos's external targets resolves to.

use std::collections::BTreeSet;
use std::time::Duration;

use faultline_api::kinds::{FaultSpec, Spec};
use faultline_api::values::{Address, External};
use faultline_plan::faults::{ExternalMeaning, external_meaning};
use faultline_plan::text::abbreviate;
use futures::{StreamExt, stream};
use serde::Serialize;
use tokio::net::lookup_host;
use tokio::time::{Instant, timeout_at};

use super::snapshot::ClusterSnapshot;

/// The time for all of an experiment's lookups together.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExternalTarget {
    pub target: String,
    pub resolves_to: String,
    /// Whether the fault would miss it. A name that only the cluster's DNS may know does not count.
    pub is_missed: bool,
}

pub async fn resolve(
    spec: &Spec,
    own: &str,
    snapshot: &ClusterSnapshot<'_>,
) -> Vec<ExternalTarget> {
    let FaultSpec::NetworkChaos(network) = &spec.fault else {
        return Vec::new();
    };
    let deadline = Instant::now() + LOOKUP_TIMEOUT;
    stream::iter(&network.external_targets)
        .map(|external| resolve_one(external, own, snapshot, deadline))
        .buffered(CONCURRENCY)
        .collect()
        .await
}

async fn resolve_one(
    external: &External,
    own: &str,
    snapshot: &ClusterSnapshot<'_>,
    deadline: Instant,
) -> ExternalTarget {
    let (resolves_to, is_missed) = match external_meaning(external, own, &snapshot.state) {
        ExternalMeaning::Address => ("an address, which is used as it is".into(), false),
        ExternalMeaning::Service(name, Ok(addresses)) => (
            format!("Service {name} (backend addresses: {addresses})"),
            false,
        ),
        ExternalMeaning::Service(name, Err(why)) => (format!("Service {name}, but {why}"), true),
        ExternalMeaning::Dns(name, similar) => match look_up(&name, deadline).await {
            Some(addresses) => (format!("{addresses}, in this machine's DNS"), false),
            None => unresolved(&name, similar, own, snapshot),
        },
    };
    let address = match &external.address {
        Address::Network(network) => network.to_string(),
        Address::Host(host) => host.clone(),
    };
    let port = external.port.map(|port| format!(":{port}"));
    ExternalTarget {
        target: address + &port.unwrap_or_default(),
        resolves_to,
        is_missed,
    }
}

async fn look_up(name: &str, deadline: Instant) -> Option<String> {
    // A lookup cannot be cancelled, so none is started once the time is up.
    if Instant::now() >= deadline {
        return None;
    }
    let found = timeout_at(deadline, lookup_host((name, 0)))
        .await
        .ok()?
        .ok()?;
    let addresses: BTreeSet<String> = found.map(|address| address.ip().to_string()).collect();
    Some(abbreviate(addresses))
}

/// A name that has the form of a Service's is certainly missed, if those Services could be listed.
fn unresolved(
    name: &str,
    similar: Option<String>,
    own: &str,
    snapshot: &ClusterSnapshot<'_>,
) -> (String, bool) {
    let has_services = |namespace| snapshot.state.services.within(namespace).next().is_some();
    let namespace = match name.split('.').collect::<Vec<_>>()[..] {
        [_] => Some(own),
        [_, namespace, "svc", ..] => Some(namespace),
        [_, namespace] if has_services(namespace) => Some(namespace),
        _ => None,
    };
    let advice = similar.map(|service| format!("; did you mean {service}?"));
    let advice = advice.unwrap_or_default();
    match namespace.filter(|namespace| snapshot.has_services_of(namespace)) {
        Some(namespace) => (
            format!("nothing: no Service in {namespace} has that name{advice}"),
            true,
        ),
        None => (
            format!("nothing from this machine, though the cluster's DNS may know it{advice}"),
            false,
        ),
    }
}
