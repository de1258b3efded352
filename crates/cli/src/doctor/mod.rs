//! `faultline doctor`

pub mod echo;
mod health;
mod kernels;
mod migration;
mod probe;

use std::process::ExitCode;

use serde::Serialize;

use crate::shared::cluster::Flags;
use crate::shared::exit_code;
use crate::shared::installation::Installation;
use crate::shared::output::{Output, Page, word};

#[derive(clap::Args)]
pub struct Options {
    /// Also prove a delay and a partition with real packets, between two pods made for that in Faultline's namespace or in --namespace
    #[arg(long)]
    probe: bool,
    /// Instead, list what a move from Chaos Mesh would not carry over
    #[arg(long, conflicts_with = "probe")]
    migration: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
enum Level {
    #[serde(rename = "OK")]
    Ok,
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    level: Level,
    subject: String,
    detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

impl Level {
    fn of(self, subject: &str, detail: impl Into<String>, fix: &str) -> Finding {
        Finding {
            level: self,
            subject: subject.into(),
            detail: detail.into(),
            fix: if self == Self::Ok {
                String::new()
            } else {
                fix.into()
            },
        }
    }

    /// This, unless all is well.
    fn unless(self, is_well: bool) -> Self {
        if is_well { Self::Ok } else { self }
    }
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    let findings = if options.migration {
        migration::examine(&flags.connect_to_any().await?).await?
    } else {
        let cluster = flags.connect().await?;
        let installation = Installation::find(&cluster).await?;
        let mut findings = health::examine(&cluster, &installation).await?;
        findings.extend(kernels::examine(&cluster, &installation).await?);
        if options.probe {
            findings.extend(probe::examine(&cluster, &installation).await?);
        }
        findings
    };
    options.output.show(&findings[..], text)?;
    Ok(exit_code(
        findings
            .iter()
            .all(|finding| finding.level != Level::Problem),
    ))
}

fn text(findings: &[Finding]) -> String {
    let mut page = Page::default();
    for Finding {
        level,
        subject,
        detail,
        fix,
    } in findings
    {
        page.row(&[&word(level), subject, detail]);
        if !fix.is_empty() {
            page.row(&["", "", &format!("Fix: {fix}")]);
        }
    }
    page.finish()
}
