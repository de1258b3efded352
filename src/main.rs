//! Faultline's operator and command line.
//!
//! Data flows one way. `api` parses what users wrote, `controllers` decide, `faults` say what a
//! spec means for one target, and `nodes` and `cluster` carry that to the daemons and to the API
//! server. `kinds` lists the kinds of experiment.

mod api;
mod checks;
mod cli;
mod clock;
mod cluster;
mod controllers;
mod faults;
mod hash;
mod spawner;

mod metrics;
mod nodes;
mod safety;
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
#[cfg(test)]
mod testing;

fn main() -> std::process::ExitCode {
    cli::run()
}
