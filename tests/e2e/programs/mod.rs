//! Freezes, full disks, IO faults and clock skews, as etcd, Redis and a JVM see them.

pub mod clocks;
mod disks;
mod freezes;
pub mod pods;
