//! The two things that the controllers take from their surroundings: tasks and the wall clock.
//!
//! The simulation stands in for both, so that it can freeze or kill a controller and repeat a run.

use k8s_openapi::jiff::Timestamp;

pub fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    #[cfg(test)]
    let task = crate::simulation::process::inherit(task);
    tokio::spawn(task);
}

pub fn wall_clock() -> Timestamp {
    #[cfg(test)]
    if let Some(now) = crate::simulation::process::wall_clock() {
        return now;
    }
    Timestamp::now()
}
