//! `faultline doctor` checks the installation and each node's kernel.

pub mod echo;
mod finding;
mod health;
mod kernels;
mod migration;
mod missing_daemon;
mod probe;
mod probe_objects;

use std::process::ExitCode;

pub use self::finding::{Finding, Level};
use crate::shared::cluster::{Cluster, Flags};
use crate::shared::exit_code;
use crate::shared::installation::Installation;
use crate::shared::output::Output;

#[derive(clap::Args)]
pub struct Options {
    /// Also measure network, DNS and HTTP faults between two temporary pods, in Faultline's
    /// namespace or in --namespace
    #[arg(long)]
    probe: bool,
    /// List what a move from Chaos Mesh would not carry over, in place of the usual checks
    #[arg(long, conflicts_with = "probe")]
    migration: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    let findings = if options.migration {
        migration::check(&flags.connect_to_any().await?).await?
    } else {
        let cluster = flags.connect().await?;
        let installation = Installation::find(&cluster).await?;
        let mut findings = examine(&cluster, &installation).await?;
        if options.probe {
            findings.extend(probe::check(&cluster, &installation).await?);
        }
        findings
    };
    options.output.show(&findings[..], finding::text)?;
    Ok(exit_code::from_success(
        findings
            .iter()
            .all(|finding| finding.level != Level::Problem),
    ))
}

/// Makes the checks that change nothing in the cluster.
pub async fn examine(
    cluster: &Cluster,
    installation: &Installation,
) -> anyhow::Result<Vec<Finding>> {
    let mut findings = health::check(cluster, installation).await?;
    findings.extend(kernels::check(cluster, installation).await?);
    Ok(findings)
}
