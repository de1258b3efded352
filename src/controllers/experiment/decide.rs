//! Runs the controllers in sequence, so that a reconcile writes the status at most once.

use faultline_api::status::Status;
use faultline_api::values::Time;

use super::input::{Experiment, Snapshot};
use super::records::{self, Actions};
use super::summary::{self, SummaryInput};
use super::{
    abort, chaos_mesh_status, checks, deletion, desired_phase, duration, lapses, migration, verdict,
};
use crate::runtime::events::Event;

#[derive(Default)]
pub struct Decision {
    pub status: Status,
    /// Whether the object should have our finalizer.
    pub finalizer: bool,
    /// These may be carried out before `status` is stored. They inject only the targets that the
    /// stored status already lists.
    pub actions: Actions,
    /// These are published once `status` has been stored.
    pub events: Vec<Event>,
    /// When the decision will change with nothing but the time.
    pub wake_at: Option<Time>,
}

pub fn decide(experiment: &Experiment, snapshot: &Snapshot) -> Decision {
    let now = snapshot.now;
    let migrated = migration::adopt(experiment, snapshot);
    let stored = migrated.as_ref().unwrap_or(experiment.stored);
    let mut experiment = Experiment {
        stored,
        ..*experiment
    };
    if stored.finished_at.is_some() {
        return Decision {
            status: summary::after_finish(&experiment, now),
            ..Decision::default()
        };
    }
    let mut status = stored.clone();

    let expires_at = duration::reconcile(&experiment, now, &mut status);
    let check_at = checks::reconcile(&experiment, snapshot, &mut status);
    abort::reconcile(&experiment, snapshot, &mut status);
    let selection = records::select(&experiment, snapshot, &mut status);
    experiment.refusal = experiment.refusal.or(selection.refusal.as_deref());
    let progress = records::reconcile(&experiment, snapshot, selection.targets, &mut status);
    lapses::reconcile(&experiment, snapshot, &mut status);
    // This follows the records, so that a kill finishes in the reconcile that sees its last strike.
    let stop = desired_phase::reconcile(&experiment, &mut status);
    checks::window::follow_records(&experiment, stop, now, &mut status);
    let summary_input = SummaryInput {
        stop,
        selection: selection.outcome,
        waits_until: progress.waits_until,
        recovery_delay: progress.recovery_delay,
        awaited_check: checks::awaited(&experiment, &status),
        now,
    };
    summary::reconcile(&experiment, &summary_input, &mut status);
    // Nothing is known of a run that ended under Chaos Mesh.
    if migrated.is_none() || !experiment.checks().is_empty() {
        verdict::reconcile(&experiment, stop, &mut status);
    }
    chaos_mesh_status::reconcile(&experiment, snapshot, &mut status);
    let finalizer = deletion::holds_finalizer(&experiment, status.records());

    let status = checks::throttle(stored, status, snapshot, |status| {
        records::packets::throttle(stored, status, now)
    });
    let recount_at = records::packets::next_count(&status, now);
    Decision {
        finalizer,
        // Store the migrated records first: nothing may be injected before it is in the status.
        actions: if migrated.is_some() {
            Actions::default()
        } else {
            progress.actions
        },
        events: summary::events::between(stored, &status, stop),
        wake_at: [expires_at, check_at, progress.waits_until, recount_at]
            .into_iter()
            .flatten()
            .min(),
        status,
    }
}
