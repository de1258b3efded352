//! What the subcommands have in common.

pub mod cluster;
pub mod installation;
pub mod manifest;
pub mod objects;
pub mod output;
pub mod problems;
pub mod signals;

use std::{process::ExitCode, time::Duration};

use k8s_openapi::jiff::Timestamp;

use crate::api::values::{GoDuration, Time};

/// How often a command that waits looks again.
pub const POLL: Duration = Duration::from_millis(250);

pub fn exit_code(is_well: bool) -> ExitCode {
    ExitCode::from(u8::from(!is_well))
}

/// For a flag.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    GoDuration::try_from(text.to_owned())?
        .0
        .try_into()
        .map_err(|_| "must not be negative")
}

pub fn now() -> Time {
    Time::truncated(Timestamp::now())
}
