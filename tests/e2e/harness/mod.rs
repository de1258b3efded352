//! What the tests share: a namespace each, pods that measure, and objects to wait on.

mod browser;
pub mod busy;
pub mod cli;
mod dashboard;
pub mod dns;
mod etcd;
mod fake_nodes;
pub mod manifest;
pub mod metrics;
mod namespace;
mod object;
mod pod;
mod policy;
pub mod prometheus;
mod release;
pub mod sandbox;
pub mod shop;
mod strict;
mod transit;
mod usage;
mod wait;
pub mod web;

pub use self::browser::Browser;
pub use self::busy::busy_pod;
pub use self::dashboard::Dashboard;
pub use self::etcd::{BrokenPodWatches, SeededPods, erase_pod};
pub use self::fake_nodes::FakeNodes;
pub use self::manifest::{PAUSE, merged, named, pod_spec};
pub use self::namespace::Namespace;
pub use self::object::{Object, condition, records};
pub use self::pod::{PING, Pod, assert_delays, signal};
pub use self::policy::Policy;
pub use self::release::{
    CHART, Frozen, Release, ScaledToZero, helm, leader, leader_pod, replace_leader,
};
pub use self::sandbox::{CLIENT, RUNTIME, run, sandbox_state};
pub use self::strict::StrictExperiment;
pub use self::transit::transit_times;
pub use self::wait::{check, eventually};
