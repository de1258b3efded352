//! Chooses the definitions that one request carries, so that no request is too large to send.
//!
//! A fault whose definition is left out is still listed, so the daemon keeps what it has of it.

use std::collections::BTreeSet;

use faultline_proto::{AddressSet, Definition, SyncRequest};

use super::clocks::{LastReply, Now};
use super::fault::NodeFault;
use super::older_daemons;

const SMALL_REQUEST_BYTES: usize = 128 << 10;
const LARGE_REQUEST_BYTES: usize = 1 << 20;

/// Only a few requests may be large at once, since each is copied as it is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestSize {
    Small,
    /// The request may also carry one definition of any size.
    Large,
}

/// A fault whose revision the daemon does not have.
pub struct Undefined<'a> {
    /// The fault's position in the request.
    pub index: usize,
    pub namespace: &'a str,
    pub fault: &'a NodeFault,
}

/// Adds definitions to the request, smallest first. Returns whether any was left out.
pub fn add(
    request: &mut SyncRequest,
    mut undefined: Vec<Undefined>,
    size: RequestSize,
    last_reply: LastReply,
    now: Now,
) -> bool {
    let mut counted_sets = BTreeSet::new();
    undefined.sort_by_cached_key(|undefined| undefined.fault.bytes(&counted_sets));
    let mut used = 0;
    let mut largest = 0;
    for Undefined {
        index,
        namespace,
        fault,
    } in undefined
    {
        let bytes = fault.bytes(&counted_sets);
        let fits = match size {
            RequestSize::Small => used + bytes <= SMALL_REQUEST_BYTES,
            RequestSize::Large => {
                used - largest <= LARGE_REQUEST_BYTES
                    && (bytes <= LARGE_REQUEST_BYTES || largest <= LARGE_REQUEST_BYTES)
            }
        };
        if !fits {
            return true;
        }
        used += bytes;
        largest = largest.max(bytes);
        for (id, set) in &fault.effect.sets {
            if counted_sets.insert(*id) {
                request.address_sets.insert(*id, AddressSet::clone(set));
            }
        }
        request.faults[index].definition = Some(Definition {
            pod_uid: fault.effect.pod_uid.clone(),
            tenant: namespace.into(),
            deadline: fault
                .expires_at
                .map(|end| last_reply.clock_at(now.monotonic + end.since(now.wall))),
            counts: Some(fault.counts),
            effect: Some(older_daemons::adapt(
                fault.effect.effect.value.clone(),
                last_reply.protocol_version,
            )),
        });
    }
    false
}
