//! Runs a fault's chains as eBPF programs in tc filters, where nftables lacks their hooks.
//!
//! The filters are the only thing that the daemon adds to one of the pod's own links. One that a
//! killed daemon leaves behind does nothing.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::time::Duration;

use super::netem::ETHERNET_HEADER_BYTES;
use super::ruleset;
use super::stage::{InterfaceDirectionId, Stage};
use crate::kernel::links::{self, Link};
use crate::kernel::netlink::Socket;
use crate::kernel::nft::{Hook, Table};
use crate::kernel::tc::compiler::{Compiler, Holder, State};
use crate::kernel::tc::filters::{self, Direction, FilterId};

/// A filter's handle combines this signature, the `OWNS_QDISC` flag and the stage.
const SIGNATURE: u32 = 0xfa16_0000;
/// If the daemon created the qdisc, all its filters carry this flag, so that the last one to be
/// removed takes the qdisc with it.
const OWNS_QDISC: u32 = 0x1_0000;
/// The filters run early, since another filter may end the classification.
const BASE_PRIORITY: u16 = 2;
const PRECEDED: &str =
    "a pod has a tc filter of its own before the fault's, and packets that it takes skip the fault";

pub struct Programs {
    stage: Stage,
    state: State,
    filters: BTreeMap<InterfaceDirectionId, (FilterId, Holder)>,
    is_preceded: bool,
}

impl Programs {
    pub fn new(stage: Stage) -> io::Result<Self> {
        Ok(Self {
            stage,
            state: State::new(2)?,
            filters: BTreeMap::new(),
            is_preceded: false,
        })
    }

    /// Makes the table's chains the only ones that run. The deadline stays as it is.
    pub fn write(&mut self, route: &mut Socket, table: &Table, links: &[Link]) -> io::Result<()> {
        let counter_of = |chain: &CStr| ruleset::direction_of(chain) as u16;
        let compiler = Compiler::new(table, &self.state, counter_of)?;
        let mut written = Vec::new();
        for (hook, _) in table.chains.iter().filter_map(|chain| chain.hook.as_ref()) {
            let (name, direction) = match hook {
                Hook::Ingress(name) => (name, Direction::Ingress),
                Hook::Egress(name) => (name, Direction::Egress),
                _ => return Err(io::ErrorKind::InvalidInput.into()),
            };
            let link = links.iter().find(|link| link.name == *name);
            let link = link.ok_or(io::ErrorKind::NotFound)?;
            let interface = InterfaceDirectionId {
                direction,
                link: link.index,
            };
            if written.contains(&interface) {
                continue;
            }
            written.push(interface);
            let network = if link.ethernet || link.loopback {
                ETHERNET_HEADER_BYTES
            } else {
                0
            };
            let program = compiler.load(hook, network.cast_signed())?;
            if !self.filters.contains_key(&interface) {
                self.filters
                    .insert(interface, add_filter(route, link, direction, self.stage)?);
            }
            self.filters[&interface].1.set(&program)?;
        }
        self.filters
            .retain(|interface, _| written.contains(interface));
        self.check(route).map(drop)
    }

    pub fn set_live_timeout(&self, time: Duration) -> io::Result<()> {
        self.state.set_live_timeout(time)
    }

    pub fn matched(&self, direction: Direction) -> io::Result<u64> {
        self.state.counter(direction as u16)
    }

    /// Returns whether every filter is still there, and notes any other that runs before one.
    pub fn check(&mut self, route: &mut Socket) -> io::Result<bool> {
        self.is_preceded = false;
        for (interface, (id, _)) in &self.filters {
            let found = filters::list(route, interface.link, interface.direction)?;
            if !found.contains(&(*id, true)) {
                return Ok(false);
            }
            let mut others = found.into_iter().filter(|filter| own_id(*filter).is_none());
            self.is_preceded |= others.any(|(other, _)| other.priority <= id.priority);
        }
        Ok(true)
    }

    pub fn caveat(&self) -> Option<&'static str> {
        self.is_preceded.then_some(PRECEDED)
    }
}

/// Returns the filter's ID if a daemon added it.
fn own_id((id, is_program): (FilterId, bool)) -> Option<FilterId> {
    Some(id).filter(|id| is_program && stage_of(*id).is_some())
}

fn stage_of(id: FilterId) -> Option<Stage> {
    u16::try_from((id.handle & !OWNS_QDISC) ^ SIGNATURE)
        .ok()
        .map(Stage)
}

fn owns_qdisc(id: FilterId) -> bool {
    id.handle & OWNS_QDISC != 0
}

fn all_filters(route: &mut Socket, link: i32) -> io::Result<Vec<(FilterId, bool)>> {
    let mut all = filters::list(route, link, Direction::Ingress)?;
    all.extend(filters::list(route, link, Direction::Egress)?);
    Ok(all)
}

fn add_filter(
    route: &mut Socket,
    link: &Link,
    direction: Direction,
    stage: Stage,
) -> io::Result<(FilterId, Holder)> {
    let Link {
        index: link,
        queue_length,
        ..
    } = *link;
    let (holder, stub) = Holder::new()?;
    let created = filters::ensure_clsact(route, link, direction)?;
    let is_ours = created
        || all_filters(route, link)?
            .into_iter()
            .filter_map(own_id)
            .any(owns_qdisc);
    let id = FilterId {
        priority: BASE_PRIORITY.saturating_add(stage.0),
        handle: SIGNATURE | if is_ours { OWNS_QDISC } else { 0 } | u32::from(stage.0),
    };
    let is_in_the_way =
        |(other, is_program): &(FilterId, bool)| other.priority == id.priority && !is_program;
    if filters::list(route, link, direction)?
        .iter()
        .any(is_in_the_way)
    {
        return Err(io::Error::other(format!(
            "the pod has a tc filter of its own at priority {}; move it to a later one",
            id.priority
        )));
    }
    let added = filters::set_program(route, link, direction, id, &stub);
    if added.is_err() && created {
        filters::delete_clsact(route, link)?;
    }
    // A first qdisc raises a queue length of 0, and removing the qdisc would not lower it again.
    if created && queue_length == 0 {
        links::set_queue_length(route, link, 0)?;
    }
    added.map(|()| (id, holder))
}

/// Removes the chosen stages' filters from a link.
pub fn remove(
    route: &mut Socket,
    link: i32,
    should_remove: impl Fn(Stage) -> bool,
) -> io::Result<()> {
    let mut had_qdisc = false;
    for direction in Direction::BOTH {
        for id in filters::list(route, link, direction)?
            .into_iter()
            .filter_map(own_id)
        {
            if stage_of(id).is_some_and(&should_remove) {
                filters::delete_program(route, link, direction, id)?;
                had_qdisc |= owns_qdisc(id);
            }
        }
    }
    if had_qdisc && all_filters(route, link)?.is_empty() {
        filters::delete_clsact(route, link)?;
    }
    Ok(())
}
