//! Where Faultline runs in a cluster, and with which settings.

use std::time::Duration;

use anyhow::{Context, bail};
use clap::{CommandFactory, Parser};
use faultline_api::HALT;
use faultline_api::installation::{DEPLOYMENT, LEASE_NAME, PROBLEMS, Problem, RETRY_PERIOD};
use faultline_api::values::{Time, parse_duration};
use faultline_client::request;
use faultline_plan::safety::Safety;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec};
use kube::{Api, Client, Resource, ResourceExt};

use super::clock;
use super::cluster::{Cluster, NotInstalled, call};

/// The part of the controller's flags that matters to the command line.
#[derive(Parser)]
#[command(no_binary_name = true)]
pub struct Settings {
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    pub lease: Duration,
    #[arg(long = "chaos-mesh-namespace")]
    pub chaos_mesh_namespaces: Vec<String>,
    #[command(flatten)]
    pub safety: Safety,
}

pub struct Installation {
    client: Client,
    pub namespace: String,
}

impl Installation {
    pub async fn find(cluster: &Cluster) -> anyhow::Result<Self> {
        let found = Self {
            client: cluster.client.clone(),
            namespace: cluster
                .faultline_namespace
                .clone()
                .unwrap_or_else(|| "faultline".into()),
        };
        if let Ok(None) = request(found.api::<Deployment>().get_opt(DEPLOYMENT)).await {
            bail!(NotInstalled::InNamespace(found.namespace));
        }
        Ok(found)
    }

    /// Why no controller keeps the status of this kind up to date, if that is so. It is `None` if the
    /// user may not read the leader Lease.
    pub async fn why_unattended(cluster: &Cluster, kind: &str) -> Option<String> {
        let installation = Self::find(cluster).await.ok()?;
        if installation.leader().await.ok()?.is_none() {
            return Some("no controller is at work to renew its lease".into());
        }
        let plural = faultline_api::resource(kind).plural;
        let mut problems = installation.problems().await.ok()?.into_iter();
        problems
            .any(|problem| problem.unsynced.as_ref() == Some(&plural))
            .then(|| {
                format!("the controller cannot read {plural}; faultline doctor gives the cause")
            })
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn deployment(&self) -> anyhow::Result<Deployment> {
        call(self.api::<Deployment>().get(DEPLOYMENT)).await
    }

    pub async fn controller_pod(&self) -> anyhow::Result<PodSpec> {
        self.deployment()
            .await?
            .spec
            .and_then(|spec| spec.template.spec)
            .context("the controller's Deployment has no pod")
    }

    pub async fn settings(&self) -> anyhow::Result<Settings> {
        let command = Settings::command();
        let is_known = |argument: &String| {
            command
                .get_arguments()
                .any(|known| argument.trim_start_matches('-').split('=').next() == known.get_long())
        };
        let arguments = self
            .controller_pod()
            .await?
            .containers
            .into_iter()
            .take(1)
            .flat_map(|container| container.args.unwrap_or_default());
        Settings::try_parse_from(arguments.filter(is_known))
            .context("cannot understand the controller's flags")
    }

    pub async fn is_halted(&self) -> anyhow::Result<bool> {
        Ok(call(self.api::<ConfigMap>().get_opt(HALT)).await?.is_some())
    }

    /// Returns the problems that the leader has listed on its Lease.
    pub async fn problems(&self) -> anyhow::Result<Vec<Problem>> {
        let lease = call(self.api::<Lease>().get_opt(LEASE_NAME))
            .await?
            .unwrap_or_default();
        let listed = lease
            .annotations()
            .get(PROBLEMS)
            .map_or("[]", String::as_str);
        serde_json::from_str(listed)
            .with_context(|| format!("cannot read the Lease's annotation {PROBLEMS}"))
    }

    /// Returns the identity of the controller that holds and renews the leader Lease, if any does.
    pub async fn leader(&self) -> anyhow::Result<Option<String>> {
        let read = async || {
            let spec = call(self.api::<Lease>().get_opt(LEASE_NAME))
                .await?
                .and_then(|lease| lease.spec)
                .unwrap_or_default();
            anyhow::Ok(
                spec.holder_identity
                    .filter(|holder| !holder.is_empty())
                    .zip(spec.renew_time.map(|time| Time(time.0))),
            )
        };
        let Some((holder, renewed)) = read().await? else {
            return Ok(None);
        };
        if renewed.0.duration_since(clock::now().0).unsigned_abs() < 2 * RETRY_PERIOD {
            return Ok(Some(holder));
        }
        // The local clock may be wrong, so wait and see whether the Lease gets renewed.
        tokio::time::sleep(2 * RETRY_PERIOD).await;
        Ok(read()
            .await?
            .filter(|(_, latest)| *latest != renewed)
            .map(|(holder, _)| holder))
    }
}
