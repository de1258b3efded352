//! The controllers, and the wiring that gives each object a task of its own.

mod experiment;

mod orphaned_pods;
mod schedule;
mod status_check;
mod watches;
mod workflow;

use std::future::Future;
use std::sync::Arc;

use chrono_tz::Tz;
use faultline_api::kinds::KINDS;
use faultline_plan::pod_failure::TrackedPods;
use faultline_plan::safety::Safety;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use crate::daemons::{self, Daemons};
use crate::probes::{Guard, Prober};
use crate::runtime::cache::Cache;
use crate::runtime::term::Term;
use crate::runtime::tracked::Tracked;
use crate::runtime::triggers::Triggers;
use crate::runtime::{ownership, reflector, spawner};

pub struct Settings {
    pub nodes: daemons::Settings,
    pub default_zone: Tz,
    pub safety: Safety,
    pub chaos_mesh_namespaces: Vec<String>,
    /// Recover everything, and start nothing.
    pub uninstalling: bool,
}

pub struct Context {
    client: Client,
    /// Faultline's own.
    namespace: String,
    default_zone: Tz,
    safety: Safety,
    chaos_mesh_namespaces: Vec<String>,
    uninstalling: bool,
    pub cache: Arc<RwLock<Cache>>,
    triggers: Arc<Triggers>,
    nodes: Arc<Daemons>,
    prober: Arc<Prober>,
    failed_pods: Mutex<TrackedPods>,
}

impl Context {
    /// Why nothing may be in force anywhere, if that is so.
    fn halt(&self) -> Option<String> {
        let cache = self.cache.read();
        let standing_by = |rival| format!("standing by while Chaos Mesh's controller {rival} runs");
        (self
            .uninstalling
            .then(|| "Faultline was uninstalled".into()))
        .or_else(|| cache.halts.all().next().cloned())
        .or_else(|| cache.chaos_mesh_controllers.first().map(standing_by))
    }
}

/// Starts everything, and returns once it is running. `client` must be guarded by the term.
pub async fn start(client: Client, term: Term, settings: Settings) -> Arc<Context> {
    let (triggers, cache) = (Arc::<Triggers>::default(), Arc::<RwLock<Cache>>::default());
    let guard = Guard {
        allows_local: settings.safety.allow_local_probes,
    };
    let context = Arc::new(Context {
        client,
        namespace: settings.nodes.namespace.clone(),
        default_zone: settings.default_zone,
        safety: settings.safety,
        chaos_mesh_namespaces: settings.chaos_mesh_namespaces,
        uninstalling: settings.uninstalling,
        prober: Arc::new(Prober {
            cache: cache.clone(),
            triggers: triggers.clone(),
            guard,
        }),
        cache,
        nodes: Daemons::new(settings.nodes, term, triggers.clone()),
        triggers,
        failed_pods: Mutex::default(),
    });
    watches::start(&context).await;

    // Each experiment found at start holds a receiver until it has placed its orders.
    let (all_placed, unplaced) = watch::channel(());
    let unplaced = Arc::new(Mutex::new(Some(unplaced)));
    for kind in KINDS {
        let unplaced = unplaced.clone();
        let task = move |context, tracked, wake| {
            experiment::run(context, kind, tracked, wake, unplaced.lock().clone())
        };
        task_per_object(&context, kind.resource(), task).await;
    }
    unplaced.lock().take();
    all_placed.closed().await;

    context.nodes.open();
    spawner::spawn(orphaned_pods::run(context.clone()));
    task_per_object(
        &context,
        faultline_api::resource(faultline_api::schedule::KIND),
        schedule::run,
    )
    .await;
    task_per_object(
        &context,
        faultline_api::resource(faultline_api::status_check::KIND),
        status_check::run,
    )
    .await;
    task_per_object(
        &context,
        faultline_api::resource(faultline_api::workflow::KIND),
        workflow::run,
    )
    .await;
    context
}

/// Runs `task` once for each UID of a kind. It is woken when its object, its parent or a child changes,
/// and must end when its object has gone.
async fn task_per_object<F: Future<Output = ()> + Send + 'static>(
    context: &Arc<Context>,
    resource: ApiResource,
    task: impl Fn(Arc<Context>, Tracked, Arc<Notify>) -> F + Send + 'static,
) {
    let api = match &context.safety.target_namespace {
        Some(namespace) => Api::namespaced_with(context.client.clone(), namespace, &resource),
        None => Api::<DynamicObject>::all_with(context.client.clone(), &resource),
    };
    let (cache, context, kind) = (
        context.cache.clone(),
        context.clone(),
        resource.kind.clone(),
    );
    let slim = |mut object: DynamicObject| {
        object.metadata.managed_fields = None;
        Arc::new(object)
    };
    let changed = move |old: Option<&Arc<DynamicObject>>, new: Option<&Arc<DynamicObject>>| {
        if let Some(new) =
            new.filter(|new| old.is_none_or(|old| old.metadata.uid != new.metadata.uid))
        {
            let tracked = Tracked::new(context.client.clone(), resource.clone(), new);
            let (uid, triggers) = (tracked.uid.clone(), context.triggers.clone());
            let running = task(context.clone(), tracked, triggers.register(&uid));
            spawner::spawn(async move {
                running.await;
                triggers.unregister(&uid);
            });
        }
        new.into_iter()
            .flat_map(|new| ownership::listed_by(new))
            .for_each(|child| context.triggers.wake(child));
        for object in old.into_iter().chain(new) {
            let concerned: Vec<String> = ownership::ancestors(object, &context.cache.read())
                .chain([&**object])
                .filter_map(ResourceExt::uid)
                .collect();
            for uid in concerned {
                context.triggers.wake(&uid);
            }
        }
    };
    reflector::start(
        (api, Config::default()),
        cache,
        move |cache| cache.objects.entry(kind.clone()).or_default(),
        slim,
        changed,
    )
    .await;
}
