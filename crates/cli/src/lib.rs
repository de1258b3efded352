//! The command line. Each subcommand has a module, and `shared` holds the code that they share.
//! This crate is internal to Faultline: any release may change its items.
//!
//! The command line is an ordinary client: it reaches the operator only through the API server.

#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    reason = "these lints are for the documentation and callers of a published library"
)]

mod crds;
mod dashboard;
mod doctor;
mod halt;
mod history;
mod new;
mod preview;
mod report;
mod run;
mod shared;
mod status;
mod steer;
mod trigger;
mod validate;

use std::process::ExitCode;

use clap::Subcommand;

use self::shared::output;
use self::steer::Action;

#[derive(Subcommand)]
pub enum Command {
    /// Prints a commented manifest to start from
    New(new::Options),
    /// Checks manifests, with no cluster
    Validate(validate::Options),
    /// Shows the pods and Services that manifests would affect, and changes nothing
    Preview(preview::Options),
    /// Runs experiments, Workflows or StatusChecks to their end, and exits with 0 if all of them
    /// pass
    Run(run::Options),
    /// Shows the faults in force, and how long each will last. With pod/NAME or deployment/NAME,
    /// shows the faults that affect that pod or workload
    Status(status::Options),
    /// Lists finished runs with their verdicts, including those that a Schedule has deleted
    History(history::Options),
    /// Removes the faults of an experiment, Schedule or Workflow until it is resumed
    Pause(steer::Options),
    /// Resumes what was paused, or a Schedule that was suspended or aborted
    Resume(steer::Options),
    /// Ends an experiment or a Workflow for good, and keeps it for the report. For a Schedule,
    /// aborts its runs and suspends it
    Abort(steer::AbortOptions),
    /// Runs a Schedule once, now
    Trigger(trigger::Options),
    /// Turns on the emergency stop, which removes every fault in the cluster and blocks new ones
    /// until it is lifted
    Halt(halt::Options),
    /// Checks the installation and each node's kernel
    Doctor(doctor::Options),
    /// Writes a report with the verdict and a timeline
    Report(report::Options),
    /// Serves a dashboard to your browser, with your own rights
    Dashboard(dashboard::Options),
    /// Prints a script that completes commands in a shell
    Completion { shell: clap_complete::Shell },
    /// Prints the CustomResourceDefinitions
    Crds(crds::Options),

    /// Sends or returns packets. The pods of `doctor --probe` do this
    #[command(hide = true)]
    Echo(doctor::echo::Options),
}

pub use self::shared::cluster::Flags;
#[doc(hidden)]
pub use self::validate::check_manifest_bytes;

/// Prints the error of a command that could not work, and returns the exit code for that.
pub fn report_error(error: &anyhow::Error) -> ExitCode {
    output::note(&format!("error: {error:#}"));
    ExitCode::from(2)
}

/// Runs a subcommand. `program` describes the whole command line, which `completion` needs.
pub fn run(
    command: Command,
    flags: &Flags,
    program: fn() -> clap::Command,
) -> anyhow::Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::New(options) => block_on(new::run(&options, flags)).map(done),
        Command::Validate(options) => validate::run(&options),
        Command::Preview(options) => block_on(preview::run(&options, flags)),
        Command::Run(options) => block_on(run::run(&options, flags)),
        Command::Status(options) => block_on(status::run(&options, flags)),
        Command::History(options) => block_on(history::run(&options, flags)),
        Command::Pause(options) => block_on(steer::run(&options, flags, Action::Pause)),
        Command::Resume(options) => block_on(steer::run(&options, flags, Action::Resume)),
        Command::Abort(abort) => block_on(steer::run(
            &abort.options,
            flags,
            Action::Abort(abort.reason),
        )),
        Command::Trigger(options) => block_on(trigger::run(&options, flags)).map(done),
        Command::Halt(options) => block_on(halt::run(&options, flags)),
        Command::Doctor(options) => block_on(doctor::run(&options, flags)),
        Command::Report(options) => block_on(report::run(&options, flags)).map(done),
        Command::Dashboard(options) => block_on(dashboard::run(&options, flags)).map(done),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program(), "faultline", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(done)
        }
        Command::Crds(options) => crds::run(&options).map(done),

        Command::Echo(options) => doctor::echo::run(&options).map(done),
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    #[allow(unsafe_code, reason = "it changes the environment")]
    // SAFETY: the program starts no thread before this runtime.
    unsafe {
        shared::proxy::tidy_environment();
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // Do not wait for blocking tasks, because a DNS lookup of the API server may still hang.
    runtime.shutdown_background();
    result
}
