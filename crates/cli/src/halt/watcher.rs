//! Follows the recovery of every experiment once the emergency stop is on.

use std::time::Duration;

use faultline_api::FINALIZER;
use faultline_api::installation::RENEW_DEADLINE;
use faultline_api::kinds::KINDS;
use faultline_api::status::{Condition, ConditionType};
use faultline_api::values::Time;
use faultline_client::Error;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::pods::restore_pods;
use super::report::{HaltReport, Recovery};
use super::silent_nodes::SilentNodes;
use crate::shared::clock::{self, POLL_INTERVAL};
use crate::shared::cluster::Cluster;
use crate::shared::installation::{Installation, Settings};
use crate::shared::lookup;
use crate::shared::object::Object;
use crate::shared::output::{self, format_duration};

/// How long a controller has to restore failed pods before this command restores them itself.
const CONTROLLER_GRACE_PERIOD: Duration = Duration::from_secs(3);

struct RecoveryWatcher<'a> {
    cluster: &'a Cluster,
    installation: &'a Installation,
    settings: Settings,
    /// When this command turned the stop on, by the cluster's clock. It is `None` if the stop was
    /// already on.
    began: Option<Time>,
    start: Instant,
    leader_last_seen: Instant,
    last_pod_restore: Option<Instant>,
    silent_nodes: SilentNodes,
    report: HaltReport,
}

pub async fn await_recovery(
    cluster: &Cluster,
    installation: &Installation,
    began: Option<Time>,
    timeout: Duration,
) -> anyhow::Result<HaltReport> {
    let settings = installation.settings().await?;
    let start = Instant::now();
    let report = HaltReport {
        halted: true,
        ..HaltReport::default()
    };
    let mut watcher = RecoveryWatcher {
        cluster,
        installation,
        settings,
        began,
        start,
        leader_last_seen: start,
        last_pod_restore: None,
        silent_nodes: SilentNodes::default(),
        report,
    };
    loop {
        let is_late = start.elapsed() >= timeout;
        match watcher.poll().await {
            // Retry, because a fault may be what keeps the API server from answering.
            Err(error) if error.is::<Error>() && !is_late => output::transient(&error.to_string()),
            Err(error) => return Err(error),
            Ok(()) if watcher.is_done() || is_late => {
                output::transient("");
                return Ok(watcher.report);
            }
            Ok(()) => output::transient(&format!("{} left to recover", watcher.report.left())),
        }
        sleep(POLL_INTERVAL).await;
    }
}

impl RecoveryWatcher<'_> {
    /// An unreadable experiment is not waited for. The controller may be unable to read it too, so
    /// its failed pods must have been restored from here first.
    fn is_done(&self) -> bool {
        self.report.is_complete() || (self.report.is_settled() && self.last_pod_restore.is_some())
    }

    async fn poll(&mut self) -> anyhow::Result<()> {
        let target_namespace = self.settings.safety.target_namespace.as_deref();
        let has_leader = self.installation.leader().await?.is_some();
        if has_leader {
            self.leader_last_seen = Instant::now();
        }
        let is_restore_due = self.last_pod_restore.map_or(
            !has_leader || self.start.elapsed() >= CONTROLLER_GRACE_PERIOD,
            |last| last.elapsed() >= 3 * CONTROLLER_GRACE_PERIOD,
        );
        let kinds = KINDS.iter().map(|kind| kind.name);
        // The pods are restored even if the experiments cannot be listed.
        let experiments = lookup::list_all(self.cluster, kinds, target_namespace).await;
        if is_restore_due {
            let unattended = experiments.as_deref().ok().filter(|_| !has_leader);
            let restored = restore_pods(
                self.cluster,
                target_namespace,
                unattended.unwrap_or_default(),
            );
            self.report.update(true, restored.await?);
            self.last_pod_restore = Some(Instant::now());
        }
        let lease_left = (self.leader_last_seen + RENEW_DEADLINE + self.settings.lease)
            .saturating_duration_since(Instant::now());
        let experiments = experiments?;
        if has_leader {
            for line in self.silent_nodes.news(&experiments, clock::now()) {
                output::note(&line);
            }
        } else if self.silent_nodes.is_reminder_due("", clock::now()) && !lease_left.is_zero() {
            output::note(&format!(
                "No controller is at work. Waiting up to {} for the nodes' leases to run out.",
                format_duration(lease_left)
            ));
        }
        let experiment_states = experiments.iter().filter_map(|experiment| {
            let state = if has_leader {
                recovery_from_status(experiment, self.began)
            } else {
                recovery_without_leader(experiment, lease_left)
            };
            Some((
                format!("{} in {}", experiment.label(), experiment.namespace()),
                state?,
            ))
        });
        // Wait for every node, because an experiment that lost its finalizer may have been deleted
        // with its fault still in force.
        let nodes = (!has_leader).then(|| ("every node".into(), recovery_by_lease(lease_left)));
        self.report
            .update(false, experiment_states.chain(nodes).collect());
        Ok(())
    }
}

/// Reads an experiment's recovery from its status. Returns `None` if the stop did not affect it.
fn recovery_from_status(experiment: &Object, began: Option<Time>) -> Option<Recovery> {
    let status = match experiment.status() {
        Ok(status) => status,
        Err(error) => return Some(Recovery::unknown(error.to_string())),
    };
    if !status.is_at_rest() {
        return Some(Recovery::new(false, status.recovery_message().into()));
    }
    let was_stopped_now = |condition: &Condition| {
        condition.holds() && began.is_some() && condition.last_transition_time >= began
    };
    status
        .experiment()?
        .condition(ConditionType::AllRecovered)
        .is_some_and(was_stopped_now)
        .then(|| Recovery::new(true, String::new()))
}

/// Infers an experiment's recovery without its status, which is stale when no controller runs.
fn recovery_without_leader(experiment: &Object, lease_left: Duration) -> Option<Recovery> {
    experiment
        .stored
        .finalizers()
        .iter()
        .find(|finalizer| *finalizer == FINALIZER)?;
    let restored = || {
        Recovery::new(
            true,
            "no controller is at work, so its pods were \
        restored from here"
                .into(),
        )
    };
    Some(if experiment.action() == "pod-failure" {
        restored()
    } else {
        recovery_by_lease(lease_left)
    })
}

fn recovery_by_lease(left: Duration) -> Recovery {
    let detail = if left.is_zero() {
        "no controller is at work, and its lease has run out".into()
    } else {
        format!(
            "no controller is at work; it ends with its lease, within {}",
            format_duration(left)
        )
    };
    Recovery::new(left.is_zero(), detail)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shared::testing::{UNREADABLE, object, unreadable};

    #[test]
    fn an_experiment_that_only_awaits_a_check_is_not_waited_for() {
        let is_waited_for = |all_recovered| {
            let condition = json!({"type": "AllRecovered", "status": all_recovered});
            let status = json!({"phase": "Recovering", "conditions": [condition]});
            recovery_from_status(&object("PodChaos", "down", &status), None).is_some()
        };
        assert!(is_waited_for("False"));
        assert!(!is_waited_for("True"));
    }

    #[test]
    fn an_unreadable_experiment_is_named_and_does_not_count_as_recovered() {
        let recovery = recovery_from_status(&unreadable(), None).unwrap();
        assert!(!recovery.recovered);
        assert!(
            recovery.detail.starts_with(UNREADABLE),
            "{}",
            recovery.detail
        );
    }

    #[test]
    fn the_others_are_waited_for_but_an_unreadable_experiment_is_never_called_well() {
        let report_with = |other_has_recovered| {
            let mut report = HaltReport::default();
            let odd = recovery_from_status(&unreadable(), None).unwrap();
            let other = Recovery::new(other_has_recovered, String::new());
            report.update(false, vec![("odd".into(), odd), ("other".into(), other)]);
            report
        };
        assert!(!report_with(false).is_settled());
        let report = report_with(true);
        assert!(report.is_settled() && !report.is_complete());
        assert!(report.text().contains("may still be in force"));
    }
}
