//! The controllers: a folder for each kind of resource, and the order in which they start.

mod context;
mod experiment;
mod orphaned_pods;
mod schedule;
mod status_check;
#[cfg(test)]
mod tests;
mod watches;
mod workflow;

use std::sync::Arc;

use faultline_api::kinds::KINDS;
use faultline_api::resource;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::context::{Context, Settings};
use self::experiment::ExperimentReconciler;
use self::schedule::ScheduleReconciler;
use self::status_check::StatusCheckReconciler;
use self::workflow::WorkflowReconciler;
use crate::runtime::controller::Controller;
use crate::runtime::spawner;
use crate::runtime::term::Term;
use crate::runtime::tracked::Tracked;

/// Starts every controller, and returns once all are running.
///
/// `client` must be guarded by `term`, so that nothing is written after the Lease is lost.
pub async fn start(client: Client, term: Term, settings: Settings) -> Arc<Context> {
    let context = Context::new(client, term, settings);
    let controller = Controller {
        client: context.client.clone(),
        cache: context.cache.clone(),
        triggers: context.triggers.clone(),
        namespace: context.safety.target_namespace.clone(),
    };
    watches::start(&context).await;

    // A daemon ends every fault that a request leaves out, and `orphaned_pods` restores every pod
    // that no experiment tracks. So both wait until each experiment has said what it has in force.
    start_experiments(&controller, &context).await;
    context.daemons.start_syncing();
    spawner::spawn(orphaned_pods::run(context.clone()));

    let shared = context.clone();
    let new = move |_: &Tracked| ScheduleReconciler::new(shared.clone());
    controller
        .start(resource(faultline_api::schedule::KIND), new)
        .await;

    let shared = context.clone();
    let new = move |_: &Tracked| StatusCheckReconciler::new(shared.clone());
    controller
        .start(resource(faultline_api::status_check::KIND), new)
        .await;

    let shared = context.clone();
    let new = move |tracked: &Tracked| WorkflowReconciler::new(shared.clone(), tracked);
    controller
        .start(resource(faultline_api::workflow::KIND), new)
        .await;
    context
}

/// Returns once every experiment that exists now has declared its faults.
async fn start_experiments(controller: &Controller, context: &Arc<Context>) {
    // Each experiment of the first listing gets a receiver, and drops it when it has done so.
    let (all_declared, startup_guard) = watch::channel(());
    let startup_guard = Arc::new(Mutex::new(Some(startup_guard)));
    for kind in KINDS {
        let context = context.clone();
        let startup_guard = startup_guard.clone();
        let new = move |tracked: &Tracked| {
            ExperimentReconciler::new(context.clone(), kind, tracked, startup_guard.lock().clone())
        };
        controller.start(kind.resource(), new).await;
    }
    startup_guard.lock().take();
    all_declared.closed().await;
}
