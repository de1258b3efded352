//! The YAML that the editor begins with: a kind's template, or a copy of an earlier run.

use anyhow::Context;
use faultline_api::experiment::KindSpec;
use faultline_api::network_chaos::NetworkChaos;
use faultline_api::{GROUP, VERSION, truncate_name};
use serde_json::json;

use crate::dashboard::state::State;
use crate::dashboard::view::{Key, Query};
use crate::new::{self, Aim};
use crate::shared::object::kind_named;

pub fn yaml(state: &State, query: &Query) -> anyhow::Result<String> {
    if let Some(from) = query.get("from") {
        return copy(state, from);
    }
    let kind = query.get("kind").unwrap_or(NetworkChaos::KIND);
    let kind = kind_named(kind).with_context(|| format!("Faultline has no {kind}"))?;
    let namespace = query.get("namespace").unwrap_or(&state.default_namespace);
    let mut aim = Aim::placeholder(Some(namespace.into()));
    let name_for = |stem: &str| new::name(kind, stem);
    aim.name = unused(&aim.name, |stem| {
        is_free(state, &Key::new(namespace, kind, &name_for(stem)))
    });
    new::manifest(kind, &aim)
}

/// Takes only the spec. Labels and annotations may pause the copy, or tie it to a parent or to Git.
fn copy(state: &State, from: &str) -> anyhow::Result<String> {
    let entry = Key::parse(from).and_then(|key| state.cache.borrow().get(&key));
    let entry = entry.with_context(|| format!("{from} no longer exists"))?;
    let Key {
        namespace,
        kind,
        name,
    } = &entry.key;
    let stem = name.split_once("-again").map_or(&**name, |(stem, _)| stem);
    let stem = format!("{}-again", truncate_name(stem, 50));
    let name = unused(&stem, |name| {
        is_free(state, &Key::new(namespace, kind, name))
    });
    Ok(serde_saphyr::to_string(&json!({
        "apiVersion": format!("{GROUP}/{VERSION}"),
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": entry.object.spec(),
    }))?)
}

fn is_free(state: &State, key: &Key) -> bool {
    state.cache.borrow().get(key).is_none()
}

/// Returns the stem itself, or else the stem with the first number that is free.
fn unused(stem: &str, is_free: impl Fn(&str) -> bool) -> String {
    let numbered = (2..usize::MAX).map(|number| format!("{stem}-{number}"));
    let mut names = [stem.to_owned()].into_iter().chain(numbered);
    names.find(|name| is_free(name)).unwrap_or_default()
}
