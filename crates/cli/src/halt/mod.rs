//! `faultline halt`: the emergency stop.
//!
//! The controller recovers the faults. If no controller is running, this command restores the
//! failed pods itself, and waits until the leases of the nodes' faults have certainly run out.

pub mod lift;
mod pods;
mod report;
mod silent_nodes;
mod watcher;

use std::process::ExitCode;
use std::time::Duration;

use faultline_api::HALT;
use faultline_api::values::{Time, parse_duration};
use faultline_client::request;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{ObjectMeta, PostParams};

use self::pods::restore_pods;
use self::report::HaltReport;
pub use self::watcher::await_recovery;
use crate::shared::cluster::{Flags, NotInstalled, explain};
use crate::shared::exit_code;
use crate::shared::installation::Installation;
use crate::shared::output::{self, Output};

#[derive(clap::Args)]
pub struct Options {
    /// Lift the emergency stop. This lists the experiments that will resume, and on a terminal asks
    /// first
    #[arg(long)]
    lift: bool,
    /// Lift the stop without asking
    #[arg(short, long, requires = "lift")]
    yes: bool,
    /// The reason for the stop, which every halted experiment shows in its status
    #[arg(long, conflicts_with = "lift")]
    reason: Option<String>,
    /// How long to wait for recovery. The stop stays on even if this time runs out
    #[arg(long, default_value = "2m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        flags.namespace.is_none(),
        "the emergency stop covers the whole cluster: leave out --namespace, or use faultline abort --all"
    );
    let found = async {
        let cluster = flags.connect().await?;
        anyhow::Ok((Installation::find(&cluster).await?, cluster))
    };
    let (installation, cluster) = match found.await {
        Err(absent) if absent.is::<NotInstalled>() && !options.lift => {
            return restore_after_uninstall(options, flags, absent).await;
        }
        found => found?,
    };
    if options.lift {
        return lift::run(&cluster, &installation, options.yes, &options.output).await;
    }

    // Turn the stop on before reading anything else, because a read could be slow or refused.
    let began = turn_on(&installation, options.reason.clone()).await?;
    output::note("The emergency stop is on. Waiting for recovery.");
    let report = await_recovery(&cluster, &installation, began, options.timeout)
        .await
        .map_err(|error| error.context("the stop is on, but the recovery cannot be followed"))?;
    options.output.show(&report, HaltReport::text)?;
    Ok(exit_code::from_success(report.is_complete()))
}

/// Turns the stop on. Returns when that was by the cluster's clock, or `None` if it was already on.
pub async fn turn_on(
    installation: &Installation,
    reason: Option<String>,
) -> anyhow::Result<Option<Time>> {
    let stop = ConfigMap {
        metadata: ObjectMeta {
            name: Some(HALT.into()),
            ..ObjectMeta::default()
        },
        data: reason.map(|reason| [("reason".into(), reason)].into()),
        ..ConfigMap::default()
    };
    let config_maps = installation.api::<ConfigMap>();
    match request(config_maps.create(&PostParams::default(), &stop)).await {
        Ok(created) => Ok(created.creation_timestamp().map(|time| Time(time.0))),
        Err(error) if error.refusal() == Some(409) => Ok(None),
        Err(error) => Err(explain(error)),
    }
}

/// Restores the failed pods that are left when Faultline is removed without its chart's hooks.
/// Returns the error `absent` if there are none.
async fn restore_after_uninstall(
    options: &Options,
    flags: &Flags,
    absent: anyhow::Error,
) -> anyhow::Result<ExitCode> {
    // A wrong --faultline-namespace stays an error, so that it is not mistaken for a stop.
    let restored = match absent.downcast_ref() {
        Some(NotInstalled::InCluster) => restore_pods(&flags.connect_to_any().await?, None, &[])
            .await
            .unwrap_or_default(),
        _ => Vec::new(),
    };
    if restored.is_empty() {
        return Err(absent);
    }
    let report = HaltReport {
        halted: false,
        recovery: restored.into_iter().collect(),
    };
    options.output.show(&report, HaltReport::text)?;
    Ok(exit_code::from_success(report.is_complete()))
}
