//! `faultline run` runs experiments or Workflows to their end, and exits by the verdict.
//!
//! Objects that finish stay in the cluster, for `faultline report`. Objects that the run gives up
//! on are deleted, which recovers their faults first.

mod command;
mod junit;
mod lifecycle;
mod outcome;
mod preflight;
mod progress;
mod run_object;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use faultline_api::kinds::Kind;
use faultline_api::values::parse_duration;
use faultline_api::{schedule, status_check};

use self::command::UserCommand;
use self::lifecycle::{Monitored, Run};
use self::outcome::Outcome;
use crate::report;
use crate::shared::cluster::Flags;
use crate::shared::exit_code;
use crate::shared::load::valid_manifests;
use crate::shared::manifest::{Files, Manifest};
use crate::shared::object::is_one_shot;
use crate::shared::output::Output;
use crate::shared::signals::Signals;

/// An experiment with no duration gets this one, so that its fault ends even if this program is
/// killed.
const DEFAULT_DURATION: &str = "10m";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    /// Override each experiment's duration. An experiment with no duration at all gets 10m
    #[arg(long, value_parser = |text: &str| parse_duration(text).map(|_| text.to_owned()))]
    duration: Option<String>,
    /// Give up on an experiment that has not taken effect within this time
    #[arg(long, default_value = "1m", value_parser = parse_duration, value_name = "DURATION")]
    start_timeout: Duration,
    /// Delete whatever has not ended within this time, and fail
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// Also fail if a fault that counts packets or file operations has counted none
    #[arg(long)]
    require_effect: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write a report, as Markdown if the name ends in .md and as HTML otherwise
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    /// Run this command once the faults are in force, and return its exit code. Experiments end
    /// when it exits, and a Workflow runs to its own end
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<ExitCode> {
    let mut manifests = valid_manifests(&options.files)?;
    manifests
        .iter_mut()
        .try_for_each(|manifest| options.prepare(manifest))?;
    // Write the output files first, so that nothing is injected if they cannot be written. This
    // also erases the results of an earlier run.
    for path in options.junit.iter().chain(&options.report) {
        fs::write(path, "").with_context(|| format!("cannot write {}", path.display()))?;
    }
    let cluster = flags.connect().await?;
    let mut run = Run::prepare(&cluster, &manifests, options.start_timeout).await?;

    let mut signals = Signals::catch()?;
    let mut command = None;
    // Signals do not interrupt the creation, so every object that was created is known and can be
    // deleted.
    let created = run.create().await;
    let driven = async {
        created?;
        drive(&mut run, options, &mut command).await
    };
    let (given_up, result) = tokio::select! {
        biased;
        code = signals.next() => ("it was interrupted", Ok(Some(code))),
        result = driven => ("the run ended early", result.map(|()| None)),
        () = tokio::time::sleep(options.timeout.unwrap_or(Duration::MAX)) => {
            ("it had not ended at --timeout", Ok(None))
        }
    };
    let deleted = run.delete_unfinished(given_up, signals.next()).await;
    if let Some(command) = &mut command {
        // A second signal drops the command, which kills it at once.
        tokio::select! {
            () = command.stop(given_up) => {}
            _ = signals.next() => {}
        }
    }

    let command = command.map(|command| command.result);
    let outcome = Outcome::of(&run, options.require_effect, command);
    let saved = options.save(&outcome, &run);
    let interruption = deleted.and(result)?;
    saved?;
    options.output.show(&outcome, Outcome::text)?;
    Ok(interruption
        .or(outcome.command_exit_code.filter(|code| *code != 0))
        .map_or_else(|| exit_code::from_success(outcome.passed), ExitCode::from))
}

/// Runs the user's command, if any, and waits for the objects to end. The caller owns `command`,
/// because if this is interrupted, the faults must be recovered before the command is stopped.
async fn drive(
    run: &mut Run<'_>,
    options: &Options,
    command: &mut Option<UserCommand>,
) -> anyhow::Result<()> {
    if let [program, arguments @ ..] = &options.command[..] {
        if !run.await_effect().await? {
            return Ok(());
        }
        let command = command.insert(UserCommand::spawn(
            program,
            arguments,
            options.output.is_machine_readable(),
        )?);
        match run.monitor_while(command.wait()).await? {
            Monitored::Ended { lapse } => {
                command.result.problem = lapse;
                run.await_probes().await?;
                run.expire().await?;
            }
            Monitored::Doomed(why) => {
                run.expire().await?;
                command.stop(&why).await;
            }
        }
    }
    run.await_end().await
}

impl Options {
    fn save(&self, outcome: &Outcome, run: &Run) -> anyhow::Result<()> {
        if let Some(path) = &self.junit {
            fs::write(path, junit::render(outcome))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let objects = run.objects.iter().map(|tracked| &tracked.object);
        self.report.as_ref().map_or(Ok(()), |path| {
            report::save(path, objects.zip(outcome.verdicts()))
        })
    }

    fn prepare(&self, manifest: &mut Manifest) -> anyhow::Result<()> {
        let kind = manifest.kind().to_owned();
        let name = manifest.name().to_owned();
        ensure!(
            kind != schedule::KIND,
            "the Schedule {name} would never end: use kubectl apply, and then faultline trigger"
        );
        if self.require_effect && kind != status_check::KIND {
            manifest.value["spec"]["requireEffect"] = true.into();
        }
        if Kind::named(&kind).is_none() {
            ensure!(
                self.command.is_empty() || kind != status_check::KIND,
                "a command runs only beside experiments and Workflows, and {name} is a {kind}: put \
                 it in an experiment's checks"
            );
            ensure!(
                self.duration.is_none(),
                "--duration is for experiments, and {name} is a {kind}: use --timeout"
            );
            return Ok(());
        }
        let spec = &mut manifest.value["spec"];
        // A kill needs a duration too, because it waits if it finds no pod. A kill with checks gets
        // one only beside a command, because the checks run for all of that duration.
        let has_checks = spec["checks"]
            .as_array()
            .is_some_and(|checks| !checks.is_empty());
        let ends_by_itself = has_checks && is_one_shot(&kind, spec) && self.command.is_empty();
        let is_endless = spec["duration"].is_null() && !ends_by_itself;
        if let Some(duration) = self
            .duration
            .as_deref()
            .or(is_endless.then_some(DEFAULT_DURATION))
        {
            spec["duration"] = duration.into();
        }
        Ok(())
    }
}
