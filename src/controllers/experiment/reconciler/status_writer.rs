//! Writes an experiment's status and finalizer, in an order that is safe if the controller crashes.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::status::{Phase, Status};
use faultline_client::Error;
use kube::api::DynamicObject;
use tokio::time::Instant;

use super::phase_timer::PhaseTimer;
use crate::controllers::experiment::input::Experiment;
use crate::controllers::experiment::records::compaction;
use crate::runtime::events::Event;
use crate::runtime::tracked::Tracked;

/// The least time between writes that only show progress. Without it, the number of writes would
/// grow with the number of nodes.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// When a running experiment is deleted, the nodes have this long to recover before `Recovering` is
/// written. They usually need less time than that write would take.
const QUICK_RECOVERY: Duration = Duration::from_millis(25);

pub struct Update<'a> {
    pub experiment: &'a Experiment<'a>,
    /// The status exactly as the API server has it.
    pub packed: &'a Status,
    pub status: Status,
    pub finalizer: bool,
    pub events: Vec<Event>,
    /// When this reconcile started.
    pub started: Instant,
}

impl Update<'_> {
    /// Whether it changes only how far an injection or a recovery has come.
    fn is_only_progress(&self) -> bool {
        matches!(
            self.status.phase,
            Some(Phase::Injecting | Phase::Recovering)
        ) && self.status.phase == self.experiment.stored.phase
            && self.status.awaits_check() == self.experiment.stored.awaits_check()
            && self.events.is_empty()
            && self.finalizer == self.experiment.has_finalizer
    }

    fn begins_deletion(&self) -> bool {
        self.experiment.deleting
            && self.finalizer
            && self.experiment.stored.phase == Some(Phase::Running)
            && self.status.phase == Some(Phase::Recovering)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Nothing,
    Something,
    /// The status has changed, and may be written after this long.
    Postponed(Duration),
}

#[derive(Default)]
pub struct StatusWriter {
    last_write: Option<Instant>,
    deletion_began: Option<Instant>,
    phase_timer: PhaseTimer,
}

impl StatusWriter {
    /// The finalizer is added before the status that needs it, and removed after the status that
    /// no longer does. So a crash between the two writes leaves the finalizer on.
    pub async fn write(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
        update: Update<'_>,
    ) -> Result<Written, Error> {
        let experiment = update.experiment;
        let wait = match self.last_write {
            Some(last) if update.is_only_progress() => {
                PROGRESS_INTERVAL.saturating_sub(last.elapsed())
            }
            _ if update.begins_deletion() => {
                let began = *self.deletion_began.get_or_insert(update.started);
                self.phase_timer.begin_recovery(began);
                QUICK_RECOVERY.saturating_sub(began.elapsed())
            }
            _ => Duration::ZERO,
        };
        let status = compaction::pack(update.status);
        let has_changed = status != *update.packed;
        if has_changed && !wait.is_zero() {
            return Ok(Written::Postponed(wait));
        }

        let mut latest = object.clone();
        if update.finalizer && !experiment.has_finalizer {
            latest = tracked.set_finalizer(&latest, true).await?;
        }
        if has_changed {
            match tracked.write_status(&latest, &status).await {
                Ok(written) => {
                    self.last_write = Some(Instant::now());
                    let kind = &tracked.resource.kind;
                    self.phase_timer
                        .observe(kind, experiment.stored, &status, update.started);
                    for event in update.events {
                        tracked.publish(object, event);
                    }
                    latest = written;
                }
                // A status that the API server rejects must not block the object's deletion.
                Err(error) if experiment.deleting && !update.finalizer && !error.is_stale() => {}
                Err(error) => return Err(error),
            }
        }
        if !update.finalizer && experiment.has_finalizer {
            latest = tracked.set_finalizer(&latest, false).await?;
        }
        // Under an older CRD the API server drops a new field, so the write changes nothing.
        // Reconciling again at once would then never end.
        Ok(
            if latest.metadata.resource_version == object.metadata.resource_version {
                Written::Nothing
            } else {
                Written::Something
            },
        )
    }
}
