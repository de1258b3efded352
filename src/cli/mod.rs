//! The command line, one file per subcommand.

mod controller;
mod crds;
mod pre_delete;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Runs the operator. The chart does this
    Controller(controller::Options),
    /// Stops the operator and recovers every fault. `helm uninstall` does this
    #[command(hide = true)]
    PreDelete(controller::Options),
    /// Prints the CustomResourceDefinitions
    Crds(crds::Options),
}

pub fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Controller(options) => controller::run(options),
        Command::PreDelete(options) => pre_delete::run(options),
        Command::Crds(options) => crds::run(&options),
    }
}
