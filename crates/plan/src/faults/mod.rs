//! Plans what a spec means for each of its targets. Each kind has its own module.

mod backends;
mod dns;
mod fault;
mod http;
mod io;
mod network;
mod pod;
mod runtime_class;
mod stress;
mod time;

use faultline_api::kinds::{FaultSpec, Spec};

pub use self::fault::{
    Containers, Dependencies, Fault, FetchedDependencies, Hosts, Injection, NodeEffect, Plan,
    PlanInput, PodAction, SharedEffect, Target,
};
pub use self::network::{ExternalMeaning, MAY_BE_MASQUERADED, external_meaning};

/// Returns the planner for a spec's kind.
pub fn of(spec: &Spec) -> &dyn Fault {
    match &spec.fault {
        FaultSpec::PodChaos(fault) => &**fault,
        FaultSpec::NetworkChaos(fault) => &**fault,
        FaultSpec::StressChaos(fault) => &**fault,
        FaultSpec::DnsChaos(fault) => &**fault,
        FaultSpec::HttpChaos(fault) => &**fault,
        FaultSpec::IoChaos(fault) => &**fault,
        FaultSpec::TimeChaos(fault) => &**fault,
    }
}

/// Plans a spec, within the limits that each pod's runtime sets for every kind.
pub fn plan(spec: &Spec, input: &PlanInput) -> Plan {
    let mut plan = of(spec).plan(input);
    runtime_class::restrict(&mut plan, input.targets);
    plan
}
