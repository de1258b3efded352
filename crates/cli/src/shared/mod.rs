//! What the subcommands have in common.

pub mod cluster;
pub mod installation;
pub mod manifest;
pub mod objects;
pub mod output;
pub mod problems;
pub mod signals;

use std::process::ExitCode;
use std::time::Duration;

use faultline_api::values::Time;
use k8s_openapi::jiff::Timestamp;

/// How often a command that waits looks again.
pub const POLL: Duration = Duration::from_millis(250);

pub fn exit_code(is_well: bool) -> ExitCode {
    ExitCode::from(u8::from(!is_well))
}

pub fn now() -> Time {
    Time::truncated(Timestamp::now())
}
