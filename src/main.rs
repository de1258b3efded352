//! The `faultline` binary, which is both the command line and the operator.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Validates, previews, runs and reports on chaos experiments
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 on success, 1 if an experiment, a manifest or a check failed, \
                  and 2 if the command itself could not run."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: faultline_cli::Flags,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Cli(faultline_cli::Command),
    #[command(flatten)]
    Operator(faultline::Command),
}

fn main() -> ExitCode {
    let Arguments { command, flags } = Arguments::parse();
    let result = match command {
        Command::Cli(command) => faultline_cli::run(command, &flags, Arguments::command),
        Command::Operator(command) => command.run().map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| faultline_cli::report_error(&error))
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
