//! The command line, one file per subcommand.

mod controller;
mod crds;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Runs the operator. The chart does this
    Controller(controller::Options),
    /// Prints the CustomResourceDefinitions
    Crds(crds::Options),
}

pub fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Controller(options) => controller::run(options),
        Command::Crds(options) => crds::run(&options),
    }
}
