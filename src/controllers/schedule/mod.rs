//! The Schedule controller. It creates one run for each tick of the cron schedule, unless the
//! Schedule is paused, an earlier run is in the way, or the tick is past its starting deadline.
//!
//! `decide` has the rules as a pure function, and `reconciler` carries out what it says.

mod child;
mod children_api;
mod decide;
mod decision;
mod history;
mod input;
mod reconciler;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod ticks;

pub use self::reconciler::ScheduleReconciler;
