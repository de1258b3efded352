//! Polls until something becomes true.

use std::thread;
use std::time::{Duration, Instant};

/// The timeout is generous, since no test uses it to measure speed.
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Polls until `attempt` succeeds, and fails the test with its last error if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(
                start.elapsed() < WAIT_TIMEOUT,
                "timed out waiting for {what}; last saw {last}"
            ),
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// Returns the value if it passes `test`, and otherwise its debug text as the error.
pub fn check<T: std::fmt::Debug>(value: T, test: impl FnOnce(&T) -> bool) -> Result<T, String> {
    if test(&value) {
        Ok(value)
    } else {
        Err(format!("{value:?}"))
    }
}
