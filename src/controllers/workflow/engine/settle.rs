//! Holds a step that is ending until there is evidence for its verdict.

use std::time::Duration;

use faultline_api::graph::Purpose;
use faultline_api::values::Time;
use faultline_plan::text::abbreviate;

use super::state::Engine;
use crate::controllers::workflow::watchers::{self, Watcher};

/// An experiment has its verdict after its recovery, and a failed pod may take six minutes to run
/// again.
const MAX_RECOVERY_TIME: Duration = Duration::from_mins(7);

impl Engine<'_, '_> {
    /// Returns how long the step's object may need for its verdict, if the step must wait for that.
    /// A Schedule has no verdict of its own.
    pub fn time_to_settle(&self, index: usize) -> Option<Duration> {
        let role = self.spec(index).role;
        role.time_to_settle
            .filter(|_| role.purpose != Purpose::RepeatedFault)
    }

    /// Sets `stopTime`, which tells the object to end. Returns an error if it takes too long.
    pub fn await_verdict(
        &mut self,
        index: usize,
        time_to_settle: Duration,
    ) -> Option<Result<(), String>> {
        let limit = self
            .stop_time(index)
            .plus(time_to_settle + MAX_RECOVERY_TIME);
        self.has_passed(Some(limit))
            .then(|| Err("its object gave no verdict after it was told to end".into()))
    }

    /// Returns when the step was told to end, and records it the first time. A deadline that has
    /// passed is that time, even if no controller was there to see it.
    pub fn stop_time(&mut self, index: usize) -> Time {
        let deadline = self.status(index).start_time.zip(self.spec(index).deadline);
        let now = self.workflow.now;
        let time = deadline.map_or(now, |(start, deadline)| start.plus(deadline.0).min(now));
        *self.outcome.steps[index].stop_time.get_or_insert(time)
    }

    /// Whether a check runs beside the step's fault, and has not yet succeeded under it.
    pub fn is_unseen(&self, index: usize) -> bool {
        let steps = &self.outcome.steps;
        let watchers = || watchers::of(self.workflow.graph, steps, index);
        self.spec(index).role.lasts() && !steps[index].seen_healthy && watchers().next().is_some()
    }

    /// Says why a step fails that `is_unseen` at its end.
    pub fn why_unseen(&self, index: usize) -> String {
        let graph = self.workflow.graph;
        let name = |watcher| match watcher {
            Watcher::StatusCheck(step) => graph.name(step).to_owned(),
            Watcher::Precondition(step) => format!("the precondition of {}", graph.name(step)),
        };
        format!(
            "a check beside it ({}) was undecided: it never succeeded while the fault was in force; lower \
             its intervalSeconds, timeoutSeconds or failureThreshold, or lengthen the deadline",
            abbreviate(watchers::of(graph, &self.outcome.steps, index).map(name))
        )
    }
}
