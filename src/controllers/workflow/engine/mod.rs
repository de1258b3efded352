//! Moves every step of a Workflow as far as it can go.
//!
//! ```text
//!   Pending ──► Running ──► CleaningUp ──► Finished
//!      └──► Skipped
//! ```
//!
//! A step starts when the steps that it depends on are ready. A step that is torn down, or is held
//! only for others, is cleaned up after all its dependents. Its own deadline applies at once,
//! without waiting for them.

mod clean_up;
mod run;
mod settle;
mod start;
mod state;
mod stop;

use faultline_api::graph::Step;
use faultline_api::workflow::{StepPhase, StepStatus};

use self::state::{Engine, Outcome};
use super::input::{Snapshot, Workflow};

pub fn advance<'a>(
    workflow: &Workflow<'a>,
    stored: &[StepStatus],
    snapshot: &Snapshot,
) -> Outcome<'a> {
    let fresh = |step: &Step| StepStatus {
        path: step.path.clone(),
        ..StepStatus::default()
    };
    let steps = if stored.len() == workflow.graph.steps.len() {
        stored.into()
    } else {
        workflow.graph.steps.iter().map(fresh).collect()
    };
    let dependents = (0..workflow.graph.steps.len())
        .map(|index| workflow.graph.dependents(index))
        .collect();
    let mut engine = Engine {
        workflow,
        snapshot,
        stored,
        dependents,
        outcome: Outcome {
            steps,
            ..Outcome::default()
        },
    };
    // Phases only move forward, so the loop ends.
    loop {
        let before = engine.outcome.steps.clone();
        engine.outcome.checks = Vec::new();
        engine.outcome.wake_at = None;
        (0..before.len()).for_each(|index| engine.watch_precondition(index));
        (0..before.len()).for_each(|index| advance_step(&mut engine, index));
        if engine.outcome.steps == before {
            return engine.outcome;
        }
    }
}

fn advance_step(engine: &mut Engine, index: usize) {
    match engine.status(index).phase {
        StepPhase::Pending => engine.start(index),
        StepPhase::Running => engine.run(index),
        StepPhase::CleaningUp => engine.clean_up(index),
        StepPhase::Finished | StepPhase::Skipped => {}
    }
}
