//! The exit codes of commands that were able to do their work.

use std::process::ExitCode;

pub fn from_success(is_success: bool) -> ExitCode {
    ExitCode::from(u8::from(!is_success))
}

/// Returns the code that a shell reports for a process that this signal killed.
pub fn from_signal(signal: i32) -> u8 {
    (128 + signal).try_into().unwrap_or(u8::MAX)
}
