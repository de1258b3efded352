//! What a spec means for each of its targets. One module per kind, with no I/O.

mod dns;
mod fault;
mod http;
mod network;
mod pod;
mod stress;

use faultline_api::kinds::{FaultSpec, Spec};

pub use self::fault::{
    Containers, Dependencies, Fault, FetchedDependencies, Hosts, Injection, NodeEffect, Plan,
    PlanInput, PodAction, Target,
};

/// The planner for a spec's kind.
pub fn of(spec: &Spec) -> &dyn Fault {
    match &spec.fault {
        FaultSpec::PodChaos(fault) => &**fault,
        FaultSpec::NetworkChaos(fault) => &**fault,
        FaultSpec::StressChaos(fault) => &**fault,
        FaultSpec::DnsChaos(fault) => &**fault,
        FaultSpec::HttpChaos(fault) => &**fault,
    }
}
