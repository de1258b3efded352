//! The connection to the cluster, with errors that say what to do.

use anyhow::{Context, anyhow, bail, ensure};
use faultline_api::{GROUP, VERSION, is_object_name};
use faultline_client::{Error, listing, request, trim};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::api::DynamicObject;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::{credentials, kubeconfig, output, proxy};

/// The subject of this binding tells which namespace Faultline is in. It can be trusted because
/// only an administrator can create it, while any tenant can label a Deployment.
const CLUSTER_ROLE_BINDING: &str = "faultline-controller-cluster";

#[derive(Debug, thiserror::Error)]
pub enum NotInstalled {
    #[error(
        "Faultline is not installed in this cluster: install its Helm chart, or choose another \
         cluster with --context"
    )]
    InCluster,
    #[error(
        "Faultline is not installed in namespace {0}: name the right one with --faultline-namespace"
    )]
    InNamespace(String),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Flags {
    #[command(flatten)]
    kubeconfig: kubeconfig::Flags,
    /// The namespace, in place of the context's
    #[arg(short, long, global = true, value_parser = name)]
    pub namespace: Option<String>,
    /// The namespace in which Faultline is installed. By default it is looked up in the cluster,
    /// and is faultline if you lack the right to look it up
    #[arg(long, global = true, value_name = "NAMESPACE", value_parser = name)]
    faultline_namespace: Option<String>,
}

/// Validates the name of an object or a namespace, which must be safe to put into a URL.
pub fn name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.into()).ok_or(
        "must be up to 253 lower-case letters, digits, dashes and dots, with a letter or \
            digit at each end",
    )
}

/// kube says only that it could not connect, whether DNS, a proxy or TLS is at fault.
fn root_cause(error: Error) -> String {
    match error {
        Error::Transport(error) => anyhow!(*error).root_cause().to_string(),
        error => error.to_string(),
    }
}

pub struct Cluster {
    pub client: Client,
    /// The API server's host and port.
    pub address: String,
    pub namespace: String,
    pub is_namespace_given: bool,
    pub faultline_namespace: Option<String>,
    /// The resources and subresources of our API group.
    pub served: Vec<String>,
}

impl Flags {
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let mut cluster = self.connect_to_any().await?;
        // Chaos Mesh's CRDs have no status subresource, which tells them apart from Faultline's.
        if !cluster.serves("podchaos/status") {
            ensure!(
                !cluster.serves("podchaos"),
                "this cluster has Chaos Mesh's definitions and not Faultline's: see faultline \
                 doctor --migration"
            );
            bail!(NotInstalled::InCluster);
        }
        if cluster.faultline_namespace.is_none() {
            match request(
                Api::<ClusterRoleBinding>::all(cluster.client.clone()).get(CLUSTER_ROLE_BINDING),
            )
            .await
            {
                Ok(binding) => {
                    cluster.faultline_namespace = binding
                        .subjects
                        .into_iter()
                        .flatten()
                        .find_map(|subject| subject.namespace)
                }
                // The CRDs remain after an uninstall, so only the missing binding reveals it.
                Err(error) if error.refusal() == Some(404) => bail!(NotInstalled::InCluster),
                Err(error) if error.refusal() == Some(403) => {}
                Err(error) => return Err(explain(error)),
            }
        }
        Ok(cluster)
    }

    /// Connects to the cluster without requiring that Faultline is installed in it.
    pub async fn connect_to_any(&self) -> anyhow::Result<Cluster> {
        let config =
            self.kubeconfig.load().await.context(
                "cannot find a cluster: set KUBECONFIG, or pass --kubeconfig or --context",
            )?;
        let user = &config.auth_info;
        ensure!(
            user.impersonate.is_some()
                || user.impersonate_groups.as_ref().is_none_or(Vec::is_empty),
            "--as-group needs a user too: add --as"
        );
        let route = proxy::describe(&config);
        let address = config.cluster_url.clone();
        let namespace = self
            .namespace
            .clone()
            .unwrap_or_else(|| config.default_namespace.clone());
        let client = trim::responses(credentials::client(config)?);
        let served = match request(client.list_api_group_resources(&format!("{GROUP}/{VERSION}")))
            .await
        {
            Ok(group) => group
                .resources
                .into_iter()
                .map(|resource| resource.name)
                .collect(),
            Err(error) if error.refusal() == Some(404) => Vec::new(),
            Err(error) if error.refusal().is_some() => return Err(explain(error)),
            Err(error) if let Some(why) = credentials::explain(&error) => bail!(why),
            Err(error) => {
                bail!(
                    "no cluster answers at {address}{route}: see that it runs, and that --context is \
                     right ({})",
                    root_cause(error)
                )
            }
        };
        Ok(Cluster {
            client,
            address: [
                address.host(),
                address.port().as_ref().map(http::uri::Port::as_str),
            ]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(":"),
            namespace,
            is_namespace_given: self.namespace.is_some(),
            faultline_namespace: self.faultline_namespace.clone(),
            served,
        })
    }
}

impl Cluster {
    pub fn serves(&self, resource: &str) -> bool {
        self.served.iter().any(|served| served == resource)
    }

    /// Whether the cluster has Faultline's CRD of this kind. Chaos Mesh's has no status subresource.
    pub fn has_kind(&self, kind: &str) -> bool {
        self.serves(&format!("{}/status", faultline_api::resource(kind).plural))
    }

    /// Whether the user's namespace is known not to exist. Listing in such a one gives no error.
    pub async fn lacks_namespace(&self) -> bool {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        matches!(
            request(namespaces.get_metadata_opt(&self.namespace)).await,
            Ok(None)
        )
    }

    /// Returns the API for one of Faultline's kinds, in one namespace or in all of them.
    pub fn api(&self, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
        let client = self.client.clone();
        let resource = faultline_api::resource(kind);
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        }
    }
}

pub fn explain(error: Error) -> anyhow::Error {
    match &error {
        Error::Refused(status) if status.code == 401 => {
            anyhow!("the cluster does not accept your credentials: log in again")
        }
        Error::Refused(status) if status.code == 403 && status.message.contains(" cannot ") => {
            let role = if status.message.contains(GROUP) {
                ", which the roles faultline-viewer and faultline-experimenter grant"
            } else {
                ""
            };
            anyhow!("{}; ask for that right{role}", status.message)
        }
        Error::Refused(status) => anyhow!("{}", status.message),
        _ => error.into(),
    }
}

pub async fn call<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    request(call).await.map_err(explain)
}

/// Lists objects, and keeps only what `keep` returns for each, to save memory.
///
/// An object that cannot be read is named on standard error, and left out.
pub async fn list_map<K: Resource + Clone + DeserializeOwned, T>(
    api: &Api<K>,
    labels: &str,
    keep: impl Fn(K) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let mut kept = Vec::new();
    let resource = api.resource_url().rsplit('/').next().unwrap_or_default();
    let each = |object| match object {
        Ok(object) => kept.extend(keep(object)),
        Err(error) => output::note(&format!("warning: skipped one of the {resource}: {error}")),
    };
    listing::list(api, labels, each).await.map(|_| kept)
}

pub async fn list<K: Resource + Clone + DeserializeOwned>(
    api: &Api<K>,
    labels: &str,
) -> anyhow::Result<Vec<K>> {
    list_map(api, labels, Some).await.map_err(explain)
}
