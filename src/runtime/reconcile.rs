//! The reconcile loop, which every experiment, Schedule, Workflow and StatusCheck runs in.
//!
//! Each object has a task of its own for the life of its UID, so no object holds up another.
//! The loop decodes the status, requeues, backs off, logs errors and keeps the metrics.
//! kube's `Controller` is not used: a reconciler here keeps state between reconciles, such as
//! running probes and the faults asked of the nodes, and that state must end with the object.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use faultline_api::object;
use faultline_api::values::Time;
use faultline_client::Error;
use kube::api::DynamicObject;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::backoff::Backoff;
use super::cache::Cache;
use super::clock;
use super::events::Event;
use super::metrics::{self, METRICS, QueueEntry};
use super::tracked::Tracked;

/// Reconciles that a trigger asked for are this far apart on average, so that a stream of changes is
/// handled together.
const MIN_INTERVAL: Duration = Duration::from_millis(2);
/// This many may come sooner, since an object's own writes trigger it just before its nodes answer.
const BURST: u32 = 4;

/// The controller of one object. It is dropped when the object has gone.
pub trait Reconciler: Send + 'static {
    type Status: DeserializeOwned + Default + Send;

    /// The longest time between reconciles. It bounds the harm of a trigger that was missed.
    const RESYNC_PERIOD: Duration;

    fn reconcile(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
        stored: Self::Status,
    ) -> impl Future<Output = Outcome> + Send;

    /// Stops all work for an object whose status cannot be read.
    ///
    /// A newer release may have written that status, so it must not be overwritten.
    fn stop(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
    ) -> impl Future<Output = Result<(), Error>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    /// The reconcile changed something that the next one must act on.
    Now,
    /// Something failed that the status already reports, and must be tried again.
    WithBackoff,
    /// Nothing is left to do until a trigger, a deadline or the next resync.
    OnChange,
}

/// How a reconcile ended, and when the next one is due. An error is retried with back-off.
pub struct Outcome {
    result: Result<Requeue, Error>,
    max_wait: Duration,
}

impl Outcome {
    pub fn new(result: Result<Requeue, Error>) -> Self {
        Self {
            result,
            max_wait: Duration::MAX,
        }
    }

    pub fn idle() -> Self {
        Self::new(Ok(Requeue::OnChange))
    }

    /// Asks for the next reconcile within `wait`, even while backing off.
    pub fn within(mut self, wait: Option<Duration>) -> Self {
        self.max_wait = self.max_wait.min(wait.unwrap_or(Duration::MAX));
        self
    }

    /// Asks for a reconcile as soon as `deadline` has passed, even while backing off.
    pub fn by(self, deadline: Option<Time>) -> Self {
        // Times are kept to the millisecond, so one more makes sure that the deadline has passed.
        let wait = |deadline: Time| deadline.since(clock::now()) + Duration::from_millis(1);
        self.within(deadline.map(wait))
    }
}

/// Reconciles the object until it has gone. `trigger` cuts any wait short.
pub async fn run<R: Reconciler>(
    mut reconciler: R,
    mut tracked: Tracked,
    cache: Arc<RwLock<Cache>>,
    trigger: Arc<Notify>,
) {
    let mut backoff = Backoff::default();
    let mut last_unreadable = None;
    let mut rested_at = Instant::now();
    loop {
        let Some(object) = tracked.latest(&cache.read()) else {
            return;
        };
        let mut queue_entry = Some(QueueEntry::new());

        let outcome = match object::status(&object) {
            Ok(stored) => reconciler.reconcile(&mut tracked, &object, stored).await,
            Err(error) => {
                let version = object.metadata.resource_version.clone();
                if last_unreadable.replace(version.clone()) != Some(version) {
                    report_unreadable(&tracked, &object, &error);
                }
                let stopped = reconciler.stop(&mut tracked, &object).await;
                Outcome::new(stopped.map(|()| Requeue::OnChange))
            }
        };

        let wait = match outcome.result {
            Ok(Requeue::Now) => Duration::ZERO,
            Ok(Requeue::WithBackoff) => backoff.next(),
            Ok(Requeue::OnChange) => {
                backoff.reset();
                R::RESYNC_PERIOD
            }
            Err(error) => {
                // A conflict is routine: the next reconcile starts from the newer version.
                if !error.is_stale() {
                    report_error(&tracked, &error);
                }
                backoff.next()
            }
        };
        queue_entry.take_if(|_| !backoff.is_retrying());

        let wait = wait.min(outcome.max_wait);
        let was_triggered = !wait.is_zero() && timeout(wait, trigger.notified()).await.is_ok();
        if was_triggered {
            let now = Instant::now();
            rested_at = rested_at.max(now) + MIN_INTERVAL;
            if rested_at - now > MIN_INTERVAL * BURST {
                sleep(MIN_INTERVAL).await;
            }
        }
    }
}

fn report_error(tracked: &Tracked, error: &dyn Display) {
    let kind = &tracked.resource.kind;
    METRICS.errors.get_or_create(&metrics::kind(kind)).inc();
    tracing::warn!(
        kind,
        namespace = tracked.namespace,
        name = tracked.name,
        %error,
        "cannot reconcile"
    );
}

/// The status cannot hold this error, so an Event tells the object's owner.
fn report_unreadable(tracked: &Tracked, object: &DynamicObject, error: &serde_json::Error) {
    let cause = format!("the status cannot be read: {error}");
    report_error(tracked, &cause);
    if object.metadata.deletion_timestamp.is_none() {
        let kind = &tracked.resource.kind;
        let message = format!("nothing runs, since {cause}; delete the {kind} and create it again");
        tracked.publish(object, Event::warning("Failed", message));
    }
}
