//! Times injection and recovery for the metrics, from the statuses that were stored.

use faultline_api::status::{Phase, Status};
use tokio::time::Instant;

use crate::runtime::metrics::{self, METRICS};

#[derive(Default)]
pub struct PhaseTimer {
    /// The start time of the reconcile that began the current phase.
    began: Option<Instant>,
    /// The same for a recovery that the stored status does not show yet.
    unstored_recovery: Option<Instant>,
}

impl PhaseTimer {
    pub fn begin_recovery(&mut self, at: Instant) {
        self.unstored_recovery = Some(at);
    }

    pub fn observe(&mut self, kind: &str, old: &Status, new: &Status, reconcile_started: Instant) {
        let kind = metrics::kind(kind);
        if let Some(total) = new.matched_packets {
            METRICS
                .matched_packets
                .get_or_create(&kind)
                .inc_by(total.saturating_sub(old.matched_packets.unwrap_or(0)));
        }
        let (mut old, new) = (phase_of_fault(old), phase_of_fault(new));
        if let Some(began) = self.unstored_recovery.take() {
            old = Some(Phase::Recovering);
            self.began = Some(began);
        }
        if old == new {
            return;
        }
        let histograms = match (old, new) {
            (Some(Phase::Injecting), Some(Phase::Running | Phase::Finished)) => {
                Some(&METRICS.inject_seconds)
            }
            (Some(Phase::Recovering), Some(Phase::Paused | Phase::Finished)) => {
                Some(&METRICS.recover_seconds)
            }
            _ => None,
        };
        if let Some((histograms, started)) = histograms.zip(self.began.replace(reconcile_started)) {
            histograms
                .get_or_create(&kind)
                .observe(started.elapsed().as_secs_f64());
        }
    }
}

/// The wait for a recovery check is the service's time, so it does not count as the fault's recovery.
fn phase_of_fault(status: &Status) -> Option<Phase> {
    if status.awaits_check() {
        Some(Phase::Finished)
    } else {
        status.phase
    }
}
