//! Watches the resources that are not our own, and triggers the objects that each change concerns.

use std::sync::Arc;

use faultline_api::HALT;
use faultline_plan::cluster::pod::Pod;
use faultline_plan::safety::has_opted_in;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};

use super::context::Context;
use crate::runtime::reflector;
use crate::runtime::triggers::Change;
use crate::runtime::watched_pod::WatchedPod;

const MAX_REASON_CHARS: usize = 200;

/// Returns once every store has had its first listing.
pub async fn start(context: &Arc<Context>) {
    tokio::join!(
        pods(context.clone()),
        daemons(context.clone()),
        nodes(context.clone()),
        namespaces(context.clone()),
        services(context.clone()),
        endpoint_slices(context.clone()),
        halts(context.clone())
    );
}

/// Watches the target namespace if there is one, and otherwise the whole cluster.
fn in_scope<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
    context: &Context,
) -> (Api<K>, Config) {
    let client = context.client.clone();
    let only = context.safety.target_namespace.as_ref();
    (
        only.map_or_else(
            || Api::all(client.clone()),
            |only| Api::namespaced(client.clone(), only),
        ),
        Config::default(),
    )
}

async fn pods(context: Arc<Context>) {
    let source = in_scope::<WatchedPod>(&context);
    let cache = context.cache.clone();
    let changed = move |old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>| {
        track_chaos_mesh(&context, old, new);
        old.into_iter()
            .chain(new)
            .for_each(|pod| context.triggers.announce(Change::Pod(pod)));
    };
    reflector::start(
        source,
        cache,
        |cache| &mut cache.cluster.pods,
        |pod| pod.reduced,
        changed,
    )
    .await;
}

/// Keeps the set of Chaos Mesh's running controllers, for which every experiment stands by.
fn track_chaos_mesh(context: &Context, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
    let chaos_mesh_controller = |pod: Option<&Arc<Pod>>| {
        // Only these namespaces count, or any tenant could halt the cluster by giving a pod two
        // labels.
        let mut trusted = context
            .chaos_mesh_namespaces
            .iter()
            .chain([&context.namespace]);
        let pod = pod.filter(|pod| {
            pod.is_chaos_mesh_controller() && trusted.any(|namespace| **namespace == *pod.namespace)
        })?;
        Some(format!("{}/{}", pod.namespace, pod.name))
    };
    match (chaos_mesh_controller(old), chaos_mesh_controller(new)) {
        (None, Some(pod)) => {
            tracing::warn!(pod, "standing by while Chaos Mesh's controller runs");
            context.cache.write().chaos_mesh_controllers.insert(pod);
            context.triggers.wake_all();
        }
        (Some(pod), None) => {
            context.cache.write().chaos_mesh_controllers.remove(&pod);
            context.triggers.wake_all();
        }
        _ => {}
    }
}

async fn daemons(context: Arc<Context>) {
    let api = Api::<WatchedPod>::namespaced(context.client.clone(), &context.namespace);
    let source = (
        api,
        Config::default().labels("app.kubernetes.io/component=daemon"),
    );
    let cache = context.cache.clone();
    reflector::start(
        source,
        cache,
        |cache| &mut cache.daemons,
        |pod| Arc::unwrap_or_clone(pod.reduced),
        move |old, new| context.daemons.pod_changed(old, new),
    )
    .await;
}

async fn nodes(context: Arc<Context>) {
    let api = Api::<PartialObjectMeta<Node>>::all(context.client.clone());
    let cache = context.cache.clone();
    let changed = move |_: Option<&_>, _: Option<&_>| context.triggers.announce(Change::Nodes);
    reflector::start(
        (api, Config::default()),
        cache,
        |cache| &mut cache.cluster.nodes,
        |node| node.metadata.labels.into(),
        changed,
    )
    .await;
}

async fn namespaces(context: Arc<Context>) {
    if !context.safety.filter_namespaces {
        return;
    }
    let api = Api::<PartialObjectMeta<Namespace>>::all(context.client.clone());
    let cache = context.cache.clone();
    let changed = move |_: Option<&_>, _: Option<&_>| context.triggers.announce(Change::Namespaces);
    reflector::start(
        (api, Config::default()),
        cache,
        |cache| &mut cache.cluster.opted_in,
        |namespace| has_opted_in(&namespace),
        changed,
    )
    .await;
}

async fn services(context: Arc<Context>) {
    reflector::start(
        in_scope::<Service>(&context),
        context.cache.clone(),
        |cache| &mut cache.cluster.services,
        Into::into,
        move |old, new| {
            new.or(old).inspect(|service| {
                context
                    .triggers
                    .announce(Change::Services(&service.namespace))
            });
        },
    )
    .await;
}

async fn endpoint_slices(context: Arc<Context>) {
    reflector::start(
        in_scope::<EndpointSlice>(&context),
        context.cache.clone(),
        |cache| &mut cache.cluster.slices,
        Into::into,
        move |old, new| {
            new.or(old).inspect(|slice| {
                context
                    .triggers
                    .announce(Change::Services(&slice.namespace))
            });
        },
    )
    .await;
}

async fn halts(context: Arc<Context>) {
    let api = Api::<ConfigMap>::namespaced(context.client.clone(), &context.namespace);
    let source = (
        api,
        Config::default().fields(&format!("metadata.name={HALT}")),
    );
    let cache = context.cache.clone();
    reflector::start(
        source,
        cache,
        |cache| &mut cache.halts,
        |halt| halt_reason(&halt),
        move |_, _| context.triggers.wake_all(),
    )
    .await;
}

fn halt_reason(halt: &ConfigMap) -> String {
    let given = halt.data.as_ref().and_then(|data| data.get("reason"));
    let given = given.map(|reason| {
        format!(
            " ({})",
            reason.chars().take(MAX_REASON_CHARS).collect::<String>()
        )
    });
    format!(
        "the emergency stop is on{}; deleting the ConfigMap {}/{HALT} lifts it",
        given.unwrap_or_default(),
        halt.namespace().unwrap_or_default()
    )
}
