//! Starts the operator's background tasks.

use std::sync::OnceLock;

use futures::future::BoxFuture;

pub type Task = BoxFuture<'static, ()>;

static WRAPPER: OnceLock<fn(Task) -> Task> = OnceLock::new();

/// Wraps every later task, so that the simulation can freeze or kill all the tasks of one replica.
/// Only the first call has an effect.
pub fn set_wrapper(wrapper: fn(Task) -> Task) {
    WRAPPER.get_or_init(|| wrapper);
}

pub fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    let task: Task = Box::pin(task);
    tokio::spawn(match WRAPPER.get() {
        Some(wrap) => wrap(task),
        None => task,
    });
}
