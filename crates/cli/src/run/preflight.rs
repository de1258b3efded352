//! What `faultline run` does before it creates anything.

use std::time::Duration;

use anyhow::{Context, ensure};
use faultline_client::request;
use kube::api::{DynamicObject, PostParams};

use crate::shared::author::Author;
use crate::shared::cluster::{Cluster, call, explain};
use crate::shared::manifest::Manifest;
use crate::shared::object::{Object, kind_named};

/// How long a deletion may take. It is longer than a fault's lease plus a step's clean-up.
pub const RECOVERY_TIMEOUT: Duration = Duration::from_mins(5);

/// Checks with a dry run that the API server would accept every manifest, and deletes the finished
/// objects of an earlier run that have the same names. Returns the objects to create.
pub async fn run(cluster: &Cluster, manifests: &[Manifest]) -> anyhow::Result<Vec<Object>> {
    let mut planned = Vec::<Object>::new();
    let mut earlier = Vec::new();
    let author = Author::ask(cluster).await;
    for manifest in manifests {
        let mut stored: DynamicObject = manifest.to_new_object()?;
        stored.metadata.namespace = Some(manifest.namespace(cluster)?.into());
        author.sign(&mut stored);
        let object = Object {
            kind: kind_named(manifest.kind()).context("no such kind")?,
            stored,
        };
        let is_repeat = |other: &Object| {
            object.stored.metadata.name.is_some()
                && (other.label(), other.namespace()) == (object.label(), object.namespace())
        };
        ensure!(
            !planned.iter().any(is_repeat),
            "{} is given twice",
            object.label()
        );
        match request(object.api(cluster).create(
            &PostParams {
                dry_run: true,
                ..PostParams::default()
            },
            &object.stored,
        ))
        .await
        {
            Err(error) if error.refusal() == Some(409) => earlier.push(Object {
                kind: object.kind,
                stored: call(object.api(cluster).get(manifest.name())).await?,
            }),
            result => drop(result.map_err(explain)?),
        }
        planned.push(object);
    }
    for object in &earlier {
        ensure!(
            object.status()?.ended_at().is_some(),
            "{} exists and has not finished: wait for it, or delete it",
            object.label()
        );
    }
    for object in &earlier {
        object.remove(cluster, RECOVERY_TIMEOUT).await?;
    }
    Ok(planned)
}
