//! The tc filters that act on marked packets, on kernels with no netdev egress hook.
//!
//! They are the only thing that the daemon adds to one of the pod's own links. They do nothing to a
//! packet that has no mark.

use std::io;

use super::stage::Stage;
use crate::kernel::netlink::Socket;
use crate::kernel::tc::filters::{self, Direction};

/// A filter's handle combines this signature, the `OWNS_QDISC` flag and the stage.
const SIGNATURE: u32 = 0xfa16_0000;
/// If the daemon created the qdisc, all its filters carry this flag, so that the last one to be
/// removed takes the qdisc with it.
const OWNS_QDISC: u32 = 0x1_0000;

fn stage_of(handle: u32) -> Option<Stage> {
    u16::try_from((handle & !OWNS_QDISC) ^ SIGNATURE)
        .ok()
        .map(Stage)
}

fn own_filters(handles: &[Option<u32>]) -> impl Iterator<Item = (u32, Stage)> {
    handles
        .iter()
        .flatten()
        .filter_map(|&handle| Some((handle, stage_of(handle)?)))
}

pub fn set(route: &mut Socket, link: i32, stage: Stage, to: Option<i32>) -> io::Result<()> {
    let created = filters::ensure_clsact(route, link)?;
    let existing = filters::handles(route, link, Direction::Egress)?;
    let owns_qdisc = created || own_filters(&existing).any(|(handle, _)| handle & OWNS_QDISC != 0);
    let handle = SIGNATURE | if owns_qdisc { OWNS_QDISC } else { 0 } | u32::from(stage.0);
    let added = filters::divert_marked(route, link, handle, u32::from_ne_bytes(stage.mark()), to);
    if added.is_err() && created {
        filters::delete_clsact(route, link)?;
    }
    added
}

pub fn remove(
    route: &mut Socket,
    link: i32,
    should_remove: impl Fn(Stage) -> bool,
) -> io::Result<()> {
    let existing = filters::handles(route, link, Direction::Egress)?;
    let handles: Vec<u32> = own_filters(&existing)
        .filter(|(_, stage)| should_remove(*stage))
        .map(|(handle, _)| handle)
        .collect();
    let last_users =
        handles.len() == existing.len() && handles.iter().any(|handle| handle & OWNS_QDISC != 0);
    if last_users && filters::handles(route, link, Direction::Ingress)?.is_empty() {
        return filters::delete_clsact(route, link);
    }
    handles
        .into_iter()
        .try_for_each(|handle| filters::delete_marked(route, link, handle))
}
