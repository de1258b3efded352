//! Removes what network faults put in a pod. It goes by names alone, so it also works after a
//! crash.

use std::io;

use super::mark_filter;
use super::stage::{LinkRole, Stage};
use crate::faults::pod_network::PodNetwork;
use crate::kernel::links;
use crate::kernel::nft::{self, Transaction};

/// Removes every stage from the pod.
pub fn clean_up(pod: &mut PodNetwork) -> io::Result<()> {
    remove(pod, |_| true)
}

/// Removes the chosen stages. It carries on after a failed step, and returns the first error.
pub fn remove(pod: &mut PodNetwork, should_remove: impl Fn(Stage) -> bool) -> io::Result<()> {
    // The tables go first, because the links and filters do nothing without them.
    let mut result = nft::tables(&mut pod.netfilter).and_then(|tables| {
        let mut transaction = Transaction::default();
        for (family, name) in tables
            .iter()
            .filter(|(_, name)| Stage::of_table(name).is_some_and(&should_remove))
        {
            transaction.delete(*family, name);
        }
        transaction.commit(&mut pod.netfilter)
    });
    // Another running daemon owns the tables. If its links were removed, its rules would drop every
    // packet.
    if result
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    {
        return result;
    }
    for link in links::list(&mut pod.route)? {
        let removed = match Stage::of_link(&link.name) {
            None => mark_filter::remove(&mut pod.route, link.index, &should_remove),
            // Deleting a veth also deletes its peer. A TAP goes when its descriptor is closed.
            Some((stage, _, LinkRole::VethEntry)) if should_remove(stage) => {
                links::delete(&mut pod.route, link.index)
            }
            Some(_) => Ok(()),
        };
        result = result.and(removed);
    }
    result
}
