//! The bodies of the fuzz targets, which `scripts/fuzz` runs. This crate is internal.
//!
//! Each body is a `fn(&[u8])` that panics when it finds a bug. The bodies are in this library, and
//! not in `targets/`, so that an ordinary build compiles and lints them without libFuzzer. Those
//! of the daemon are defined in the daemon, because they call its private parsers, and are
//! compiled only for its unit tests and for fuzzing.
//!
//! To add a target called NAME:
//! 1. Export a function NAME from this file.
//! 2. Copy a file in `targets/` to `targets/NAME.rs`, and a `[[bin]]` entry in `Cargo.toml`.
//! 3. Optionally, put valid inputs in `seeds/NAME/` and tokens in `dictionaries/NAME.dict`.

use chrono_tz::Tz;
use faultline_api::cron_schedule::CronSchedule;
use faultline_api::values::Time;

#[cfg(fuzzing)]
pub use chaos_daemon::fuzzing::{control_frame, dns, http, relay_frame, tls_hello};

/// Evaluates the first line as a branch expression, with the other lines as the Task's output.
pub fn expression(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (expression, stdout) = text.split_once('\n').unwrap_or((&text, ""));
    let _ = faultline_api::expression::evaluate(expression, 1, stdout);
}

/// Parses a schedule, and checks that its two searches agree on the ticks after a given time.
///
/// The first four bytes are that time, in Unix seconds, and the rest is the schedule.
///
/// # Panics
///
/// If a tick is not later than the one before it, or the two searches disagree.
pub fn cron(input: &[u8]) {
    let Some((second, text)) = input.split_first_chunk() else {
        return;
    };
    let Some(origin) = Time::from_second(u32::from_be_bytes(*second).into()) else {
        return;
    };
    let Ok(schedule) = CronSchedule::parse(&String::from_utf8_lossy(text), Tz::UTC) else {
        return;
    };
    let mut previous = origin;
    for _ in 0..3 {
        let Some(tick) = schedule.next_after(previous, origin) else {
            return;
        };
        assert!(tick > previous, "{tick} is not after {previous}");
        assert_eq!(schedule.last_between(origin, tick, origin), Some(tick));
        previous = tick;
    }
}

/// Decodes, parses and validates a file, as `faultline validate` does.
pub fn manifest(input: &[u8]) {
    faultline_cli::check_manifest_bytes(input);
}
