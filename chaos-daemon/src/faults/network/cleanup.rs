//! Removes what network faults put in a pod. It goes by names alone, so it also works after a
//! crash.

use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, iter};

use nix::sys::socket::SockProtocol;

use super::programs;
use super::shaper::Shaper;
use super::stage::{LinkRole, Stage};
use crate::faults::pod_network::PodNetwork;
use crate::kernel::links;
use crate::kernel::netlink::Socket;
use crate::kernel::nft::{self, Transaction};

const POLL_INTERVAL: Duration = Duration::from_micros(250);

/// Removes every stage from the pod.
pub fn clean_up(pod: &mut PodNetwork) -> io::Result<()> {
    remove(pod, |_| true, iter::empty())
}

/// Removes one fault's stage, and returns as soon as the pod shows no trace of it.
pub fn remove_stage(
    pod: &mut PodNetwork,
    stage: Stage,
    shapers: impl Iterator<Item = Shaper>,
) -> io::Result<()> {
    remove(pod, |found| found == stage, shapers)?;
    // Closing the socket waits until the kernel has freed the deleted tables, so a copy of it is
    // closed last, on another thread. After a failure it must close at once, to take the tables along.
    if let Ok(copy) = pod.netfilter.descriptor() {
        _ = thread::Builder::new().spawn(move || {
            thread::sleep(Duration::from_millis(100));
            drop(copy);
        });
    }
    Ok(())
}

/// Removes the chosen stages. It carries on after a failed step, and returns the first error.
fn remove(
    pod: &mut PodNetwork,
    should_remove: impl Fn(Stage) -> bool,
    shapers: impl Iterator<Item = Shaper>,
) -> io::Result<()> {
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
    let mut links = links::list(&mut pod.route)?;
    for link in links
        .iter()
        .filter(|link| Stage::of_link(&link.name).is_none())
    {
        result = result.and(programs::remove(&mut pod.route, link.index, &should_remove));
    }
    let is_chosen = |link: &links::Link| {
        Stage::of_link(&link.name).is_some_and(|(stage, ..)| should_remove(stage))
    };
    let deletions: Vec<_> = shapers
        .filter_map(|shaper| start_deletion(pod, shaper).ok())
        .collect();
    while links.iter().any(is_chosen) {
        let have_ended = deletions.iter().all(JoinHandle::is_finished);
        thread::sleep(POLL_INTERVAL);
        links = links::list(&mut pod.route)?;
        if have_ended {
            break;
        }
    }
    for link in links.iter().filter(|link| is_chosen(link)) {
        // Deleting a veth also deletes its peer. A TAP goes when its descriptor is closed.
        if let Some((_, _, LinkRole::VethEntry)) = Stage::of_link(&link.name) {
            result = result.and(links::delete(&mut pod.route, link.index));
        }
    }
    result
}

/// A link leaves the pod at once, but the call that deletes it waits tens of milliseconds more for
/// the kernel to free it.
fn start_deletion(pod: &PodNetwork, shaper: Shaper) -> io::Result<JoinHandle<io::Result<()>>> {
    let mut route = pod
        .netns
        .open(|| Socket::open(SockProtocol::NetlinkRoute))?;
    thread::Builder::new().spawn(move || shaper.delete(&mut route))
}
