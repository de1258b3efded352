//! The connection to the cluster, together with what is known of it.

use std::rc::Rc;

use anyhow::ensure;
use faultline_api::catalog;
use futures::future::try_join_all;

use super::state::{Right, State};
use crate::shared::cluster::{Cluster, Flags};
use crate::shared::installation::Installation;

pub struct App {
    pub cluster: Cluster,
    pub installation: Installation,
    pub state: State,
    /// Each open stream of events holds a clone.
    pub streams: Rc<()>,
}

impl App {
    pub async fn connect(flags: &Flags, is_read_only: bool) -> anyhow::Result<Self> {
        let cluster = flags.connect().await?;
        let installation = Installation::find(&cluster).await?;
        let state = State {
            scope: scope(&cluster).await?,
            default_namespace: cluster.namespace.clone(),
            faultline_namespace: installation.namespace.clone(),
            server: cluster.address.clone(),
            is_read_only,
            ..State::default()
        };
        Ok(Self {
            cluster,
            installation,
            state,
            streams: Rc::default(),
        })
    }
}

/// Returns the one namespace to show, or `None` for all of them.
async fn scope(cluster: &Cluster) -> anyhow::Result<Option<String>> {
    if !cluster.is_namespace_given && may_list_any(cluster, "").await? {
        return Ok(None);
    }
    let namespace = &cluster.namespace;
    ensure!(
        may_list_any(cluster, namespace).await?,
        "you may not list experiments in namespace {namespace}: name yours with --namespace, or ask \
         for the role faultline-viewer"
    );
    ensure!(
        !cluster.lacks_namespace().await,
        "there is no namespace {namespace}: see kubectl get namespaces"
    );
    Ok(Some(namespace.clone()))
}

async fn may_list_any(cluster: &Cluster, namespace: &str) -> anyhow::Result<bool> {
    let reviews =
        catalog::names().map(|kind| Right::on_kind("list", kind, namespace).review(cluster));
    Ok(try_join_all(reviews).await?.contains(&true))
}
