//! Removes what network faults put in a pod. It goes by names alone, so it also works after a
//! crash.

use std::io;

use super::programs;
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
    // The tables go first, and the shapers last, so that no packet is sent to what has gone.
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
    let links = links::list(&mut pod.route)?;
    for link in links
        .iter()
        .filter(|link| Stage::of_link(&link.name).is_none())
    {
        result = result.and(programs::remove(&mut pod.route, link.index, &should_remove));
    }
    for link in &links {
        // Deleting a veth also deletes its peer. A TAP goes when its descriptor is closed.
        if let Some((stage, _, LinkRole::VethEntry)) = Stage::of_link(&link.name)
            && should_remove(stage)
        {
            result = result.and(links::delete(&mut pod.route, link.index));
        }
    }
    result
}
