//! The figures behind the daemon's metrics.

/// The faults that are in force or failing, and the counters since the daemon started.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub held: u64,
    pub failing: u64,
    pub lease_expiries: u64,
    pub matched_packets: u64,
}
