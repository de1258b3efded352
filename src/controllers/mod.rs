//! The controllers: a folder for each kind of resource, and the order in which they start.

mod context;
mod experiment;
mod needs;
mod orphaned_pods;
mod schedule;
mod status_check;
#[cfg(test)]
mod tests;
mod watches;
mod workflow;

use std::sync::Arc;
use std::time::Duration;

use faultline_api::kinds::KINDS;
use faultline_api::resource;
use tokio::time::{Instant, timeout, timeout_at};

use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::context::{Context, Settings};
use self::experiment::ExperimentReconciler;
use self::schedule::ScheduleReconciler;
use self::status_check::StatusCheckReconciler;
use self::workflow::WorkflowReconciler;
use crate::runtime::controller::Controller;
use crate::runtime::spawner;
use crate::runtime::tracked::Tracked;

/// How long start-up still waits for listings once it has seen that everything is halted.
const HALTED_WAIT: Duration = Duration::from_secs(3);

/// Starts every controller, and returns once all are running.
///
/// A resource that cannot be listed delays this for a bounded time. Whatever needs that resource is
/// then halted until it syncs, and everything else goes on.
pub async fn start(context: &Arc<Context>) {
    let controller = Controller {
        client: context.client.clone(),
        shared: context.reflectors(),
        spec_shares: Arc::default(),
        namespace: context.safety.target_namespace.clone(),
    };
    watches::start(context);
    if let Some(events) = context.victim_events.clone() {
        spawner::spawn(events.run(context.client.clone()));
    }
    // The previous leader's faults have at least three quarters of a lease left at a handover.
    await_listings(context, context.lease / 2).await;

    // A daemon ends every fault that a request leaves out, and `orphaned_pods` restores every pod
    // that no experiment tracks. So both wait until each experiment has said what it has in force.
    start_experiments(&controller, context).await;
    context.daemons.start_syncing();
    spawner::spawn(orphaned_pods::run(context.clone()));

    let shared = context.clone();
    let new = move |_: &Tracked| ScheduleReconciler::new(shared.clone());
    controller.start(resource(faultline_api::schedule::KIND), new);
    let shared = context.clone();
    let new = move |_: &Tracked| StatusCheckReconciler::new(shared.clone());
    controller.start(resource(faultline_api::status_check::KIND), new);
    // A Workflow reads its steps' objects from the cache.
    await_listings(context, context.lease / 8).await;

    let shared = context.clone();
    let new = move |tracked: &Tracked| WorkflowReconciler::new(shared.clone(), tracked);
    controller.start(resource(faultline_api::workflow::KIND), new);
    await_listings(context, context.lease / 8).await;
}

/// Waits for the first listing of every resource that is being watched. One that has not ended
/// within `limit` counts as lost until it does.
async fn await_listings(context: &Context, limit: Duration) {
    let health = &context.health;
    let mut deadline = Instant::now() + limit;
    while !health.starting().is_empty() {
        if context.halt().is_some() {
            deadline = deadline.min(Instant::now() + HALTED_WAIT);
        }
        if timeout_at(deadline, health.progress.notified())
            .await
            .is_err()
        {
            for resource in health.starting() {
                tracing::warn!(resource, "starting without a resource that has not synced");
                health.lose(&resource);
            }
            context.triggers.wake_all();
        }
    }
}

/// Returns once every experiment that could be listed has declared its faults.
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
        controller.start(kind.resource(), new);
    }
    await_listings(context, context.lease / 6).await;
    startup_guard.lock().take();
    // An experiment that is slow to fetch what it needs must not hold up the others.
    _ = timeout(context.lease / 12, all_declared.closed()).await;
}
