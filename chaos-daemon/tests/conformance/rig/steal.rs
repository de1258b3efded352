//! Steal time: how long the hypervisor kept this machine's processors waiting.
//!
//! No priority inside the machine helps against it, so a delay measured during it says nothing
//! about the daemon.

use std::fs;
use std::time::{Duration, Instant};

/// `/proc/stat` counts in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);
/// It takes about 50 ms to make the median of a ping 5 ms late.
const NEGLIGIBLE: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_mins(2);

fn total() -> Duration {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    TICK * stat.split_whitespace().nth(8).unwrap().parse().unwrap()
}

/// Measures again for as long as the result is late and time was stolen during it.
/// Any other result is returned for the caller to judge, right or wrong.
pub fn measure<T>(mut sample: impl FnMut() -> T, is_late: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let before = total();
        let result = sample();
        let stolen = total().saturating_sub(before);
        if !is_late(&result) || stolen <= NEGLIGIBLE {
            return result;
        }
        assert!(
            start.elapsed() < PATIENCE,
            "the host is too busy to measure a delay: it took {stolen:?} during the last try"
        );
        println!("measuring again, because the host took {stolen:?}");
    }
}
