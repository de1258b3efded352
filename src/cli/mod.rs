//! The command line. Each subcommand has a file or a folder, and `shared` has what they have in common.

mod controller;
mod crds;
mod doctor;
mod halt;
mod pause;
mod pre_delete;
mod preview;
mod report;
mod run;
mod shared;
mod status;
mod trigger;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::shared::{cluster::Flags, output};

/// Validates, previews, runs and reports on chaos experiments
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 if all is well, 1 if an experiment, manifest or check is not, and 2 if the command could not work."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Checks manifests, with no cluster
    Validate(validate::Options),
    /// Shows what manifests would hit, and changes nothing
    Preview(preview::Options),
    /// Runs experiments or Workflows to their end, and exits by the verdict
    Run(run::Options),
    /// Shows what is broken on purpose, and for how much longer
    Status(status::Options),
    /// Recovers an experiment, Schedule or Workflow until it is resumed
    Pause(pause::Options),
    /// Undoes pause
    Resume(pause::Options),
    /// Runs a Schedule once, now
    Trigger(trigger::Options),
    /// Recovers every fault in the cluster and blocks new ones, until it is lifted
    Halt(halt::Options),
    /// Checks the installation and each node's kernel
    Doctor(doctor::Options),
    /// Writes a report with the verdict and a timeline
    Report(report::Options),
    /// Prints a script that completes commands in a shell
    Completion { shell: clap_complete::Shell },
    /// Prints the CustomResourceDefinitions
    Crds(crds::Options),
    /// Runs the operator. The chart does this
    #[command(hide = true)]
    Controller(controller::Options),
    /// Stops the operator and recovers every fault. `helm uninstall` does this
    #[command(hide = true)]
    PreDelete(controller::Options),
    /// Sends or returns packets. The pods of `doctor --probe` do this
    #[command(hide = true)]
    Echo(doctor::echo::Options),
}

pub fn run() -> ExitCode {
    let Arguments { command, flags } = Arguments::parse();
    dispatch(command, &flags).unwrap_or_else(|error| {
        output::note(&format!("error: {error:#}"));
        ExitCode::from(2)
    })
}

fn dispatch(command: Command, flags: &Flags) -> anyhow::Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Validate(options) => validate::run(&options),
        Command::Preview(options) => block_on(preview::run(&options, flags)),
        Command::Run(options) => block_on(run::run(&options, flags)),
        Command::Status(options) => block_on(status::run(&options, flags)).map(done),
        Command::Pause(options) => block_on(pause::run(&options, flags, true)),
        Command::Resume(options) => block_on(pause::run(&options, flags, false)),
        Command::Trigger(options) => block_on(trigger::run(&options, flags)).map(done),
        Command::Halt(options) => block_on(halt::run(&options, flags)),
        Command::Doctor(options) => block_on(doctor::run(&options, flags)),
        Command::Report(options) => block_on(report::run(&options, flags)).map(done),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "faultline", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(done)
        }
        Command::Crds(options) => crds::run(&options).map(done),
        Command::Controller(options) => controller::run(options).map(done),
        Command::PreDelete(options) => pre_delete::run(options).map(done),
        Command::Echo(options) => doctor::echo::run(&options).map(done),
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // A look-up of the server's name may still hang.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent_and_kubectls_may_come_first_or_last() {
        Arguments::command().debug_assert();
        for line in [
            "faultline -n shop status",
            "faultline status --namespace=shop",
        ] {
            assert_eq!(
                Arguments::parse_from(line.split(' '))
                    .flags
                    .namespace
                    .as_deref(),
                Some("shop")
            );
        }
    }
}
