//! Finds the objects that a user names on the command line, and lists objects by kind.

use anyhow::{Context, anyhow, bail};
use faultline_api::catalog;
use faultline_client::request;
use futures::future::{join_all, try_join_all};

use super::cluster::{self, Cluster, explain, list};
use super::load::our_manifests;
use super::manifest::{Files, Manifest};
use super::object::{Object, kind_named};
use super::workload::Workload;

/// Lists the objects of these kinds, in one namespace or in all of them.
///
/// An earlier release lacks some kinds. Those are left out, even if Chaos Mesh left their CRDs.
pub async fn list_all(
    cluster: &Cluster,
    kinds: impl Iterator<Item = &'static str>,
    namespace: Option<&str>,
) -> anyhow::Result<Vec<Object>> {
    let of_kind = async |kind| {
        anyhow::Ok(
            list(&cluster.api(kind, namespace), "")
                .await?
                .into_iter()
                .map(move |stored| Object { kind, stored }),
        )
    };
    let kinds = kinds.filter(|kind| cluster.has_kind(kind));
    Ok(try_join_all(kinds.map(of_kind))
        .await?
        .into_iter()
        .flatten()
        .collect())
}

#[derive(clap::Args)]
pub struct ObjectArgs {
    /// The objects, each as NAME or KIND/NAME, or one KIND followed by names
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    files: Files,
}

impl ObjectArgs {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.files.filename.is_empty()
    }

    pub fn has_names(&self) -> bool {
        !self.names.is_empty()
    }

    /// Returns the pod or workload that is named in place of Faultline's objects, if one is.
    pub fn workload(&self) -> anyhow::Result<Option<Workload>> {
        let first = self.names.first().and_then(|word| Workload::parse(word));
        let as_two_words = || match &self.names[..] {
            [kind, name] => Workload::parse(&format!("{kind}/{name}")),
            _ => None,
        };
        let is_alone = self.files.filename.is_empty() && (first.is_none() || self.names.len() == 1);
        let workload = first.or_else(as_two_words).transpose()?;
        anyhow::ensure!(
            workload.is_none() || is_alone,
            "name one pod or workload, and nothing else"
        );
        Ok(workload)
    }

    pub fn manifests(&self) -> anyhow::Result<Vec<Manifest>> {
        if self.files.filename.is_empty() {
            Ok(Vec::new())
        } else {
            our_manifests(&self.files)
        }
    }

    pub async fn fetch(&self, cluster: &Cluster) -> anyhow::Result<Vec<Object>> {
        self.fetch_with(cluster, &self.manifests()?).await
    }

    /// Fetches the named objects, and those of `manifests` in place of those in the `-f` files.
    pub async fn fetch_with(
        &self,
        cluster: &Cluster,
        manifests: &[Manifest],
    ) -> anyhow::Result<Vec<Object>> {
        anyhow::ensure!(
            !self.is_empty(),
            "name an object, as NAME, KIND/NAME or -f FILE"
        );
        let (common_kind, names) = match &self.names[..] {
            [first, rest @ ..] if !rest.is_empty() && kind_named(first).is_some() => {
                (kind_named(first), rest)
            }
            all => (None, all),
        };
        let mut objects = Vec::new();
        for word in names {
            objects.push(find(cluster, &cluster.namespace, common_kind, word).await?);
        }
        for manifest in manifests {
            objects.push(
                find(
                    cluster,
                    manifest.namespace(cluster)?,
                    None,
                    &format!("{}/{}", manifest.kind(), manifest.name()),
                )
                .await?,
            );
        }
        Ok(objects)
    }
}

/// Fetches the object that `word` names, as NAME or KIND/NAME. If no kind is given, every kind that
/// the user may read is tried.
pub async fn find(
    cluster: &Cluster,
    namespace: &str,
    kind: Option<&'static str>,
    word: &str,
) -> anyhow::Result<Object> {
    anyhow::ensure!(
        Workload::parse(word).is_none(),
        "{word} is no experiment: faultline status {word} names those that affect it, and how to stop them"
    );
    let known = || catalog::names().collect::<Vec<_>>().join(", ");
    let (kind, name) = match word.split_once('/') {
        Some((kind, name)) => (
            Some(
                kind_named(kind)
                    .with_context(|| format!("Faultline has no {kind}; it has {}", known()))?,
            ),
            name,
        ),
        None => (kind, word),
    };
    for name in [namespace, name] {
        cluster::name(name).map_err(|advice| anyhow!("the name {name:?} {advice}"))?;
    }
    let get = async |kind| {
        (
            kind,
            request(cluster.api(kind, Some(namespace)).get_opt(name)).await,
        )
    };
    let mut found = Vec::new();
    let mut error = None;
    for (kind, result) in join_all(
        catalog::names()
            .filter(|known| kind.is_none_or(|kind| kind == *known))
            .map(get),
    )
    .await
    {
        match result {
            Ok(stored) => found.extend(stored.map(|stored| Object { kind, stored })),
            Err(refused) if refused.refusal() == Some(403) => error = error.or(Some(refused)),
            Err(error) => return Err(explain(error)),
        }
    }
    match (found.len(), error) {
        (1, _) => Ok(found.remove(0)),
        (0, Some(error)) => Err(explain(error)),
        (0, None) => bail!(
            "namespace {namespace} has no {} named {name}: see faultline status --all -A, or for a victim \
             faultline status pod/NAME or deployment/NAME",
            kind.unwrap_or("experiment, Schedule or Workflow")
        ),
        _ => bail!(
            "{name} could be {}: say which",
            found
                .iter()
                .map(Object::label)
                .collect::<Vec<_>>()
                .join(" or ")
        ),
    }
}
