//! Follows the recovery of every experiment once the emergency stop is on.

use std::time::Duration;

use faultline_api::FINALIZER;
use faultline_api::installation::RENEW_DEADLINE;
use faultline_api::kinds::KINDS;
use faultline_api::status::{Condition, ConditionType, Status};
use faultline_api::status_parts::ConditionStatus;
use faultline_api::values::Time;
use faultline_client::Error;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::pods::restore_pods;
use super::report::{Account, Recovery};
use crate::shared::clock::POLL;
use crate::shared::cluster::Cluster;
use crate::shared::installation::{Installation, Settings};
use crate::shared::lookup;
use crate::shared::object::Object;
use crate::shared::output::{self, span};

/// How long a controller gets before failed pods are restored from here.
const HEAD_START: Duration = Duration::from_secs(3);

struct Vigil<'a> {
    cluster: &'a Cluster,
    installation: &'a Installation,
    settings: Settings,
    /// When this command turned the stop on, by the cluster's clock.
    began: Option<Time>,
    start: Instant,
    last_led: Instant,
    last_sweep: Option<Instant>,
    account: Account,
}

pub async fn await_recovery(
    cluster: &Cluster,
    installation: &Installation,
    began: Option<Time>,
    timeout: Duration,
) -> anyhow::Result<Account> {
    let (settings, start) = (installation.settings().await?, Instant::now());
    let account = Account {
        halted: true,
        ..Account::default()
    };
    let mut vigil = Vigil {
        cluster,
        installation,
        settings,
        began,
        start,
        last_led: start,
        last_sweep: None,
        account,
    };
    loop {
        let is_late = start.elapsed() >= timeout;
        match vigil.look().await {
            // A fault may be what keeps the API server from answering.
            Err(error) if error.is::<Error>() && !is_late => output::transient(&error.to_string()),
            Err(error) => return Err(error),
            Ok(()) if vigil.account.is_complete() || is_late => {
                output::transient("");
                return Ok(vigil.account);
            }
            Ok(()) => output::transient(&format!("{} left to recover", vigil.account.left())),
        }
        sleep(POLL).await;
    }
}

impl Vigil<'_> {
    async fn look(&mut self) -> anyhow::Result<()> {
        let only = self.settings.safety.target_namespace.as_deref();
        let has_leader = self.installation.leader().await?.is_some();
        if has_leader {
            self.last_led = Instant::now();
        }
        let is_sweep_due = self
            .last_sweep
            .map_or(!has_leader || self.start.elapsed() >= HEAD_START, |last| {
                last.elapsed() >= 3 * HEAD_START
            });
        if is_sweep_due {
            self.account
                .update(true, restore_pods(self.cluster, only).await?);
            self.last_sweep = Some(Instant::now());
        }
        let lease_left = (self.last_led + RENEW_DEADLINE + self.settings.lease)
            .saturating_duration_since(Instant::now());
        let experiments =
            lookup::list_all(self.cluster, KINDS.iter().map(|kind| kind.name), only).await?;
        let stands = experiments.iter().filter_map(|experiment| {
            let state = if has_leader {
                as_led(experiment, self.began)
            } else {
                as_unled(experiment, lease_left)
            };
            Some((
                format!("{} in {}", experiment.label(), experiment.namespace()),
                state?,
            ))
        });
        // An experiment that lost its finalizer may have gone and left its fault.
        let nodes = (!has_leader).then(|| ("every node".into(), by_lease(lease_left)));
        self.account.update(false, stands.chain(nodes).collect());
        Ok(())
    }
}

/// `None` if the stop has made no difference to it.
fn as_led(experiment: &Object, began: Option<Time>) -> Option<Recovery> {
    if !experiment.is_at_rest() {
        return Some(Recovery {
            recovered: false,
            detail: experiment.message().into(),
        });
    }
    let status: Status = experiment.status();
    let was_stopped_now = |condition: &Condition| {
        condition.status == ConditionStatus::True
            && began.is_some()
            && condition.last_transition_time >= began
    };
    status
        .condition(ConditionType::AllRecovered)
        .is_some_and(was_stopped_now)
        .then(|| Recovery {
            recovered: true,
            detail: String::new(),
        })
}

/// With no controller, its status is out of date.
fn as_unled(experiment: &Object, lease_left: Duration) -> Option<Recovery> {
    experiment
        .stored
        .finalizers()
        .iter()
        .find(|finalizer| *finalizer == FINALIZER)?;
    let restored = || Recovery {
        recovered: true,
        detail: "no controller is at work, so its pods were restored from here".into(),
    };
    Some(if experiment.action() == "pod-failure" {
        restored()
    } else {
        by_lease(lease_left)
    })
}

fn by_lease(left: Duration) -> Recovery {
    let detail = if left.is_zero() {
        "no controller is at work, and its lease has run out".into()
    } else {
        format!(
            "no controller is at work; it ends with its lease, within {}",
            span(left)
        )
    };
    Recovery {
        recovered: left.is_zero(),
        detail,
    }
}
