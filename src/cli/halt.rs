//! `faultline halt`: the emergency stop.
//!
//! A controller does the recovering. If none is at work, this restores failed pods itself, and waits
//! until the nodes' leases have certainly run out.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ObjectMeta, PartialObjectMeta, PostParams},
};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::shared::{
    self, POLL,
    cluster::{Cluster, Flags, call, explain, list_map},
    installation::Installation,
    objects::{self, Object},
    output::{self, Output, Page, span},
};
use crate::{
    api::{
        FINALIZER, HALT,
        status::{Condition, ConditionType, Status, Truth},
        values::Time,
    },
    cluster::{
        leadership,
        pod_actions::{self, Outcome, PodOrder},
        pod_failure::Undo,
        request,
    },
    faults::PodAction,
    kinds::KINDS,
};

/// How long a controller gets before failed pods are restored from here.
const HEAD_START: Duration = Duration::from_secs(3);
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
    #[arg(long, default_value = "2m", value_parser = shared::duration)]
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
    let cluster = flags.connect().await?;
    let installation = Installation::find(&cluster).await?;
    let stops = installation.api::<ConfigMap>();
    if options.lift {
        let was_on = call(stops.delete_opt(HALT, &DeleteParams::default())).await?.is_some();
        let text = if was_on {
            "The emergency stop is lifted. Whatever has not expired resumes.\n"
        } else {
            "The emergency stop was not on.\n"
        };
        return options.output.show(&Account::default(), |_| text.into()).map(|()| ExitCode::SUCCESS);
    }

    let data = options.reason.clone().map(|reason| [("reason".into(), reason)].into());
    let stop = ConfigMap {
        metadata: ObjectMeta { name: Some(HALT.into()), ..ObjectMeta::default() },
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

async fn await_recovery(
    cluster: &Cluster,
    installation: &Installation,
    began: Option<Time>,
    timeout: Duration,
) -> anyhow::Result<Account> {
    let (settings, start) = (installation.settings().await?, Instant::now());
    let only = settings.safety.target_namespace.as_deref();
    let (mut account, mut last_led, mut next_sweep) =
        (Account { halted: true, ..Account::default() }, start, start + HEAD_START);
    loop {
        let has_leader = installation.leader().await?.is_some();
        if has_leader {
            last_led = Instant::now();
        }
        if Instant::now() >= next_sweep || (!has_leader && next_sweep == start + HEAD_START) {
            account.recovery.extend(restore_pods(cluster, only).await?);
            next_sweep = Instant::now() + 3 * HEAD_START;
        }
        let lease_left =
            (last_led + leadership::RENEW_WITHIN + settings.lease).saturating_duration_since(Instant::now());
        let experiments = objects::list_all(cluster, KINDS.iter().map(|kind| kind.name), only).await?;
        // One that has gone was recovered first.
        for (_, recovery) in account.recovery.iter_mut().filter(|(name, _)| !name.starts_with("pod ")) {
            *recovery = Recovery { recovered: true, detail: String::new() };
        }
        for experiment in experiments {
            let name = format!("{} in {}", experiment.label(), experiment.namespace());
            let state = if has_leader { as_led(&experiment, began) } else { as_unled(&experiment, lease_left) };
            account.recovery.extend(state.map(|state| (name, state)));
        }
        if account.is_complete() || start.elapsed() >= timeout {
            output::transient("");
            return Ok(account);
        }
        output::transient(&format!(
            "{} left to recover",
            account.recovery.values().filter(|state| !state.recovered).count()
        ));
        sleep(POLL).await;
    }
}

/// `None` if the stop has made no difference to it.
fn as_led(experiment: &Object, began: Option<Time>) -> Option<Recovery> {
    if !experiment.is_at_rest() {
        return Some(Recovery { recovered: false, detail: experiment.message().into() });
    }
    let status: Status = experiment.status();
    let was_stopped_now = |condition: &Condition| {
        condition.status == Truth::True && began.is_some() && condition.last_transition_time >= began
    };
    status
        .condition(ConditionType::AllRecovered)
        .is_some_and(was_stopped_now)
        .then(|| Recovery { recovered: true, detail: String::new() })
}

/// With no controller, its status is out of date.
fn as_unled(experiment: &Object, lease_left: Duration) -> Option<Recovery> {
    experiment.stored.finalizers().iter().find(|finalizer| *finalizer == FINALIZER)?;
    let (recovered, detail) = match experiment.action() {
        "pod-failure" => (true, "no controller is at work, so its pods were restored from here".into()),
        _ if lease_left.is_zero() => (true, "no controller is at work, and its lease has run out".into()),
        _ => (false, format!("no controller is at work; it ends with its lease, within {}", span(lease_left))),
    };
    Some(Recovery { recovered, detail })
}

/// Goes by the pods' own annotations, so it also finds those whose experiment has gone.
async fn restore_pods(cluster: &Cluster, only: Option<&str>) -> anyhow::Result<Vec<(String, Recovery)>> {
    let client = &cluster.client;
    let pods: Api<PartialObjectMeta<Pod>> =
        only.map_or_else(|| Api::all(client.clone()), |only| Api::namespaced(client.clone(), only));
    let failed = |pod: PartialObjectMeta<Pod>| {
        let order = PodOrder::new((&pod.namespace()?, &pod.name_any()), &pod.uid()?, PodAction::Restore);
        Some((order, Undo::of(&Pod { metadata: pod.metadata, ..Pod::default() })?.holders))
    };
    let restore = async |(order, holders): (PodOrder, std::collections::BTreeSet<String>)| {
        let mut state = Recovery { recovered: true, detail: "its images are restored".into() };
        for holder in holders {
            if let Outcome::Failed { error, .. } = pod_actions::perform(client, &holder, &order).await {
                state = Recovery { recovered: false, detail: error };
            }
        }
        (format!("pod {}/{}", order.namespace, order.name), state)
    };
    Ok(stream::iter(list_map(&pods, "", failed).await.map_err(explain)?)
        .map(restore)
        .buffer_unordered(CONCURRENCY)
        .collect()
        .await)
}

impl Account {
    fn is_complete(&self) -> bool {
        self.recovery.values().all(|state| state.recovered)
    }

    fn text(&self) -> String {
        let mut page = Page::default();
        for (name, Recovery { recovered, detail }) in &self.recovery {
            page.row(&[if *recovered { "Recovered" } else { "Recovering" }, name, detail]);
        }
        page.line(if self.is_complete() {
            "Nothing is in force. faultline halt --lift lifts the stop."
        } else {
            "Some faults may still be in force. Run this again to keep waiting."
        });
        page.finish()
    }
}
