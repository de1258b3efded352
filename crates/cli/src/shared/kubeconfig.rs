//! Finds the cluster and the user, as kubectl does.

use std::env;
use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::proxy;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, in place of its current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate, together with --as. It can be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
}

impl Flags {
    pub async fn load(&self) -> anyhow::Result<Config> {
        let is_chosen = self.kubeconfig.is_some()
            || self.context.is_some()
            || env::var_os("KUBECONFIG").is_some();
        let mut config = match self.read() {
            Ok(file) => self.select(file).await?,
            // Use the in-cluster configuration only if no cluster was named, so that a typo cannot
            // aim a command at the cluster that it runs in.
            Err(error) => (Config::incluster().ok().filter(|_| !is_chosen))
                .ok_or_else(|| anyhow!("{error}"))?,
        };
        let user = &mut config.auth_info;
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        Ok(config)
    }

    fn read(&self) -> anyhow::Result<Kubeconfig> {
        if let Some(path) = &self.kubeconfig {
            return Ok(Kubeconfig::read_from(path)?);
        }
        let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
            return Ok(Kubeconfig::read()?);
        };
        // kubectl skips a file that does not exist, and kube does not.
        let paths: Vec<PathBuf> = env::split_paths(&list)
            .filter(|path| path.exists())
            .collect();
        ensure!(
            !paths.is_empty(),
            "no file of KUBECONFIG={} exists",
            list.display()
        );
        paths
            .iter()
            .try_fold(Kubeconfig::default(), |merged, path| {
                Ok(merged.merge(Kubeconfig::read_from(path)?)?)
            })
    }

    async fn select(&self, file: Kubeconfig) -> anyhow::Result<Config> {
        let own_proxy = self.proxy_url(&file).cloned();
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let mut config = Config::from_custom_kubeconfig(file, &options).await?;
        // kube would panic at the first request.
        ensure!(
            config.cluster_url.scheme().is_some(),
            "the kubeconfig's server has no scheme: write https://{}",
            config.cluster_url
        );
        proxy::choose(&mut config, own_proxy.as_deref())?;
        Ok(config)
    }

    fn proxy_url<'a>(&self, file: &'a Kubeconfig) -> Option<&'a String> {
        let name = self.context.as_ref().or(file.current_context.as_ref())?;
        let context = file.contexts.iter().find(|context| context.name == *name)?;
        let name = &context.context.as_ref()?.cluster;
        let cluster = file.clusters.iter().find(|cluster| cluster.name == *name)?;
        cluster
            .cluster
            .as_ref()?
            .proxy_url
            .as_ref()
            .filter(|url| !url.is_empty())
    }
}
