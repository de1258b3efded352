//! What the tests share: a namespace each, pods that measure, and objects to wait on.

pub mod cli;
pub mod dns;
mod etcd;
mod fake_nodes;
mod manifest;
pub mod metrics;
mod namespace;
mod object;
mod pod;
mod release;
mod sandbox;
mod strict;
mod usage;
mod wait;
pub mod web;

pub use self::{
    etcd::{BrokenPodWatches, SeededPods},
    fake_nodes::FakeNodes,
    manifest::{PAUSE, merged, named, pod_spec},
    namespace::Namespace,
    object::{Object, condition, records},
    pod::{PING, Pod, assert_delays, signal},
    release::{CHART, Frozen, Release, ScaledToZero, helm, leader},
    sandbox::{CLIENT, RUNTIME, run, sandbox_state},
    strict::StrictExperiment,
    wait::{check, eventually},
};
