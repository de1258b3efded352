//! Plans what a spec means for each of its targets. Each kind has its own module.

mod dns;
mod fault;
mod http;
mod network;
mod pod;
mod stress;

use faultline_api::kinds::{FaultSpec, Spec};

pub use self::fault::{
    Containers, Dependencies, Fault, FetchedDependencies, Hosts, Injection, NodeEffect, Plan,
    PlanInput, PodAction, SharedEffect, Target,
};

/// Returns the planner for a spec's kind.
pub fn of(spec: &Spec) -> &dyn Fault {
    match &spec.fault {
        FaultSpec::PodChaos(fault) => &**fault,
        FaultSpec::NetworkChaos(fault) => &**fault,
        FaultSpec::StressChaos(fault) => &**fault,
        FaultSpec::DnsChaos(fault) => &**fault,
        FaultSpec::HttpChaos(fault) => &**fault,
    }
}
