//! The controllers of an experiment, for every kind.
//!
//! Each is a synchronous function that owns some fields of the status. `pass` folds them into one
//! decision, and `shell` carries it out.

mod candidates;
mod deletion;
mod desired_phase;
mod duration;
mod events;
mod packets;
mod pass;
mod pod_work;
mod records;
mod selection;
mod shell;
mod summary;
#[cfg(test)]
mod tests;

pub use self::shell::run;
use crate::{
    api::{
        Invalid,
        selector::Group,
        status::{Record, Status},
        values::Time,
    },
    cluster::view::View,
    faults::{Hosts, SOURCE},
    kinds::Spec,
    nodes::Observation,
};

/// An experiment as it is stored.
#[derive(Clone, Copy)]
#[allow(clippy::struct_excessive_bools, reason = "each is an independent fact about the object")]
struct Subject<'a> {
    uid: &'a str,
    namespace: &'a str,
    generation: i64,
    created: Time,
    deleting: bool,
    /// Its deletion need not wait for recovery.
    forced: bool,
    paused: bool,
    has_finalizer: bool,
    spec: Result<&'a Spec, &'a Invalid>,
    stored: &'a Status,
}

impl Subject<'_> {
    fn is_one_shot(&self) -> bool {
        self.spec.is_ok_and(|spec| spec.common.one_shot)
    }

    fn follows_pods(&self) -> bool {
        self.spec.is_ok_and(|spec| spec.common.life.follow_pods)
    }

    /// Each with its `selectorKey`.
    fn groups(&self) -> impl Iterator<Item = (&'static str, &Group)> {
        self.spec
            .into_iter()
            .flat_map(|spec| [(SOURCE, &spec.common.group)].into_iter().chain(spec.fault.second_group()))
    }
}

/// Everything else that a decision may depend on.
struct World<'a> {
    now: Time,
    view: &'a View,
    hosts: &'a Hosts,
    /// Faultline's own.
    namespace: &'a str,
    has_daemon: &'a dyn Fn(&str) -> bool,
    observe: &'a dyn Fn(&Record) -> Observation,
}
