//! Watches the resources that are not our own, and triggers the objects that each change concerns.

use std::sync::Arc;

use faultline_api::{HALT, HALT_IS_ON, SHIELD};
use faultline_plan::cluster::pod::Pod;
use faultline_plan::safety::has_opted_in;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{self, ConfigMap, Namespace, Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::PartialObjectMeta;
use kube::{Api, Resource, ResourceExt};

use super::context::Context;
use crate::runtime::health::{
    DAEMONS, ENDPOINT_SLICES, HALTS, NAMESPACES, NODES, PODS, SERVICES, SHIELDS,
};
use crate::runtime::triggers::Change;
use crate::runtime::watcher::Source;

const MAX_REASON_CHARS: usize = 200;

pub fn start(context: &Arc<Context>) {
    for watch in [
        halts,
        shields,
        pods,
        daemons,
        nodes,
        namespaces,
        services,
        endpoint_slices,
    ] {
        watch(context.clone());
    }
}

/// Watches the target namespace if there is one, and otherwise the whole cluster.
fn in_scope<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
    context: &Context,
) -> Source<K> {
    let client = context.client.clone();
    Source::all(match &context.safety.target_namespace {
        Some(only) => Api::namespaced(client, only),
        None => Api::all(client),
    })
}

fn pods(context: Arc<Context>) {
    let source = in_scope::<v1::Pod>(&context);
    let reflectors = context.reflectors();
    let cache = context.cache.clone();
    // A relist that replaced every pod with its copy would fragment the heap. A failed pod is
    // replaced all the same, since that tells `orphaned_pods` to look at it again.
    let reduce = move |pod: v1::Pod| {
        let pod = Pod::from(pod);
        let known = cache
            .read()
            .cluster
            .pods
            .get(&pod.namespace, &pod.name)
            .cloned();
        let same = known.filter(|known| **known == pod && pod.failure.is_none());
        same.unwrap_or_else(|| Arc::new(pod))
    };
    let changed = move |old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>| {
        track_chaos_mesh(&context, old, new);
        track_failure(&context, old, new);
        for pod in old.into_iter().chain(new) {
            context.triggers.announce(Change::Pod(pod));
        }
    };
    reflectors.start(
        PODS,
        source,
        |cache| &mut cache.cluster.pods,
        reduce,
        changed,
    );
}

/// Keeps the set of failed pods, so that the search for orphans need not read every pod.
fn track_failure(context: &Context, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
    let failed = |pod: Option<&Arc<Pod>>| {
        let pod = pod.filter(|pod| pod.failure.is_some())?;
        Some((pod.namespace.clone(), pod.name.clone()))
    };
    match (failed(old), failed(new)) {
        (_, Some(pod)) => _ = context.cache.write().pods_with_failure.insert(pod),
        (Some(pod), None) => _ = context.cache.write().pods_with_failure.remove(&pod),
        (None, None) => {}
    }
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

fn daemons(context: Arc<Context>) {
    let api = Api::<v1::Pod>::namespaced(context.client.clone(), &context.namespace);
    let source = Source {
        labels: Some("app.kubernetes.io/component=daemon".into()),
        ..Source::all(api)
    };
    context.reflectors().start(
        DAEMONS,
        source,
        |cache| &mut cache.daemons,
        Pod::from,
        move |old, new| context.daemons.pod_changed(old, new),
    );
}

fn nodes(context: Arc<Context>) {
    let api = Api::<PartialObjectMeta<Node>>::all(context.client.clone());
    context.reflectors().start(
        NODES,
        Source::all(api),
        |cache| &mut cache.cluster.nodes,
        |node| node.metadata.labels.into(),
        move |_, _| context.triggers.announce(Change::Nodes),
    );
}

fn namespaces(context: Arc<Context>) {
    // With one target namespace and no filter, the chart grants no right to list namespaces.
    if context.safety.target_namespace.is_some() && !context.safety.filter_namespaces {
        return;
    }
    let api = Api::<PartialObjectMeta<Namespace>>::all(context.client.clone());
    context.reflectors().start(
        NAMESPACES,
        Source::all(api),
        |cache| &mut cache.cluster.opted_in,
        |namespace| has_opted_in(&namespace),
        move |_, _| context.triggers.announce(Change::Namespaces),
    );
}

fn services(context: Arc<Context>) {
    context.reflectors().start(
        SERVICES,
        in_scope::<Service>(&context),
        |cache| &mut cache.cluster.services,
        Into::into,
        move |old, new| {
            if let Some(service) = new.or(old) {
                context
                    .triggers
                    .announce(Change::Services(&service.namespace));
            }
        },
    );
}

fn endpoint_slices(context: Arc<Context>) {
    context.reflectors().start(
        ENDPOINT_SLICES,
        in_scope::<EndpointSlice>(&context),
        |cache| &mut cache.cluster.slices,
        Into::into,
        move |old, new| {
            if let Some(slice) = new.or(old) {
                context
                    .triggers
                    .announce(Change::Services(&slice.namespace));
            }
        },
    );
}

fn shields(context: Arc<Context>) {
    let source = Source {
        fields: Some(format!("metadata.name={SHIELD}")),
        ..in_scope::<PartialObjectMeta<ConfigMap>>(&context)
    };
    context.reflectors().start(
        SHIELDS,
        source,
        |cache| &mut cache.cluster.shields,
        |shield| shield.namespace().unwrap_or_default(),
        move |old, new| {
            if let Some(namespace) = new.or(old) {
                context.triggers.announce(Change::Shield(namespace));
            }
        },
    );
}

fn halts(context: Arc<Context>) {
    let api = Api::<ConfigMap>::namespaced(context.client.clone(), &context.namespace);
    context.reflectors().start(
        HALTS,
        Source::urgent(api, HALT),
        |cache| &mut cache.halts,
        |halt| halt_reason(&halt),
        move |_, _| {
            context.health.progress.notify_one();
            context.triggers.wake_all();
        },
    );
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
        "{HALT_IS_ON}{}; deleting the ConfigMap {}/{HALT} lifts it",
        given.unwrap_or_default(),
        halt.namespace().unwrap_or_default()
    )
}
