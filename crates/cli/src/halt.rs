//! `faultline halt`: the emergency stop.
//!
//! A controller does the recovering. If none is at work, this restores failed pods itself, and waits
//! until the nodes' leases have certainly run out.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use faultline_api::installation::RENEW_DEADLINE;
use faultline_api::kinds::KINDS;
use faultline_api::status::{Condition, ConditionType, Status};
use faultline_api::status_parts::ConditionStatus;
use faultline_api::values::{Time, parse_duration};
use faultline_api::{FINALIZER, HALT};
use faultline_client::pod_actions::{self, Outcome, PodRequest};
use faultline_client::{Error, request};
use faultline_plan::faults::PodAction;
use faultline_plan::pod_failure::Undo;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{DeleteParams, ObjectMeta, PartialObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::shared::cluster::{Cluster, Flags, NotInstalled, call, explain, list_map};
use crate::shared::installation::{Installation, Settings};
use crate::shared::objects::{self, Object};
use crate::shared::output::{self, Output, Page, span};
use crate::shared::{self, POLL};

/// How long a controller gets before failed pods are restored from here.
const HEAD_START: Duration = Duration::from_secs(3);
/// How a pod's name starts in an account.
const POD: &str = "pod ";
const CONCURRENCY: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// Lift the stop. Whatever has not expired resumes
    #[arg(long)]
    lift: bool,
    /// Why, for everyone who looks at an experiment meanwhile
    #[arg(long, conflicts_with = "lift")]
    reason: Option<String>,
    /// How long to wait for recovery. The stop stays on after that
    #[arg(long, default_value = "2m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Account {
    halted: bool,
    /// By experiment or pod.
    recovery: BTreeMap<String, Recovery>,
}

#[derive(Serialize)]
struct Recovery {
    recovered: bool,
    detail: String,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        flags.namespace.is_none(),
        "the emergency stop covers the whole cluster: leave out --namespace, or use faultline pause"
    );
    let found = async {
        let cluster = flags.connect().await?;
        anyhow::Ok((Installation::find(&cluster).await?, cluster))
    };
    let (installation, cluster) = match found.await {
        Err(absent) if absent.is::<NotInstalled>() && !options.lift => {
            return sweep_up(options, flags, absent).await;
        }
        found => found?,
    };
    let stops = installation.api::<ConfigMap>();
    if options.lift {
        let was_on = call(stops.delete_opt(HALT, &DeleteParams::default()))
            .await?
            .is_some();
        let text = if was_on {
            "The emergency stop is lifted. Whatever has not expired resumes.\n"
        } else {
            "The emergency stop was not on.\n"
        };
        return options
            .output
            .show(&Account::default(), |_| text.into())
            .map(|()| ExitCode::SUCCESS);
    }

    let data = options
        .reason
        .clone()
        .map(|reason| [("reason".into(), reason)].into());
    let stop = ConfigMap {
        metadata: ObjectMeta {
            name: Some(HALT.into()),
            ..ObjectMeta::default()
        },
        data,
        ..ConfigMap::default()
    };
    // The stop comes before any reading, which could be slow or refused.
    let began = match request(stops.create(&PostParams::default(), &stop)).await {
        Ok(created) => created.creation_timestamp().map(|time| Time(time.0)),
        Err(error) if error.refusal() == Some(409) => None,
        Err(error) => return Err(explain(error)),
    };
    output::note("The emergency stop is on. Waiting for recovery.");
    let account = await_recovery(&cluster, &installation, began, options.timeout)
        .await
        .map_err(|error| error.context("the stop is on, but the recovery cannot be followed"))?;
    options.output.show(&account, Account::text)?;
    Ok(shared::exit_code(account.is_complete()))
}

/// A removal that skipped the chart's hooks leaves failed pods, and nothing to restore them.
async fn sweep_up(
    options: &Options,
    flags: &Flags,
    absent: anyhow::Error,
) -> anyhow::Result<ExitCode> {
    // Naming the wrong namespace must not pass for a stop.
    let restored = match absent.downcast_ref() {
        Some(NotInstalled::InCluster) => restore_pods(&flags.connect_to_any().await?, None)
            .await
            .unwrap_or_default(),
        _ => Vec::new(),
    };
    if restored.is_empty() {
        return Err(absent);
    }
    let account = Account {
        halted: false,
        recovery: restored.into_iter().collect(),
    };
    options.output.show(&account, Account::text)?;
    Ok(shared::exit_code(account.is_complete()))
}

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

async fn await_recovery(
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
            objects::list_all(self.cluster, KINDS.iter().map(|kind| kind.name), only).await?;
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

/// Goes by the pods' own annotations, so it also finds those whose experiment has gone.
async fn restore_pods(
    cluster: &Cluster,
    only: Option<&str>,
) -> anyhow::Result<Vec<(String, Recovery)>> {
    let client = &cluster.client;
    let pods: Api<PartialObjectMeta<Pod>> = only.map_or_else(
        || Api::all(client.clone()),
        |only| Api::namespaced(client.clone(), only),
    );
    let failed = |pod: PartialObjectMeta<Pod>| {
        let order = PodRequest::new(
            (&pod.namespace()?, &pod.name_any()),
            &pod.uid()?,
            PodAction::Restore,
        );
        Some((
            order,
            Undo::of(&Pod {
                metadata: pod.metadata,
                ..Pod::default()
            })?
            .holders,
        ))
    };
    let restore = async |(order, holders): (PodRequest, std::collections::BTreeSet<String>)| {
        let mut state = Recovery {
            recovered: true,
            detail: "its images are restored".into(),
        };
        for holder in holders {
            if let Outcome::Failed { error, .. } =
                pod_actions::perform(client, &holder, &order).await
            {
                state = Recovery {
                    recovered: false,
                    detail: error,
                };
            }
        }
        (format!("{POD}{}/{}", order.namespace, order.name), state)
    };
    Ok(
        stream::iter(list_map(&pods, "", failed).await.map_err(explain)?)
            .map(restore)
            .buffer_unordered(CONCURRENCY)
            .collect()
            .await,
    )
}

impl Account {
    /// Replaces what is known of pods, or of all else. What is no longer listed was recovered first.
    fn update(&mut self, of_pods: bool, latest: Vec<(String, Recovery)>) {
        for (name, recovery) in &mut self.recovery {
            if name.starts_with(POD) == of_pods && !recovery.recovered {
                *recovery = Recovery {
                    recovered: true,
                    detail: String::new(),
                };
            }
        }
        self.recovery.extend(latest);
    }

    fn left(&self) -> usize {
        self.recovery
            .values()
            .filter(|state| !state.recovered)
            .count()
    }

    fn is_complete(&self) -> bool {
        self.left() == 0
    }

    fn text(&self) -> String {
        let mut page = Page::default();
        for (name, Recovery { recovered, detail }) in &self.recovery {
            page.row(&[
                if *recovered {
                    "Recovered"
                } else {
                    "Recovering"
                },
                name,
                detail,
            ]);
        }
        page.line(match (self.is_complete(), self.halted) {
            (true, true) => "Nothing is in force. faultline halt --lift lifts the stop.",
            (true, false) => {
                "Faultline is not installed. The pods that it left failed are restored."
            }
            (false, _) => "Some faults may still be in force. Run this again to keep waiting.",
        });
        page.finish()
    }
}
