//! Removes what faults put in a pod, going by names alone, so it also works after a crash.

use std::io;

use super::{
    diversion,
    pod::PodNetwork,
    stage::{Port, Stage},
};
use crate::{
    faults::{Error, interception},
    kernel::{
        links,
        nft::{self, Transaction},
        processes::Processes,
    },
};

/// Clears every pod of what an earlier daemon left.
pub fn sweep(processes: &Processes) {
    for sandbox in processes.sandboxes() {
        let swept = match PodNetwork::of(sandbox) {
            Ok(mut pod) => remove(&mut pod, |_| true)
                .and(interception::sweep(&mut pod))
                .map_err(|error| error.to_string()),
            Err(Error::HostNetwork | Error::SandboxGone) => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        if let Err(error) = swept {
            tracing::warn!(pid = sandbox.pid, error, "cannot sweep a pod");
        }
    }
}

/// Tries every step, and returns the first error.
pub fn remove(pod: &mut PodNetwork, doomed: impl Fn(Stage) -> bool) -> io::Result<()> {
    // The tables go first: the rest is inert without them.
    let mut result = nft::tables(&mut pod.netfilter).and_then(|tables| {
        let mut transaction = Transaction::default();
        for (family, name) in tables
            .iter()
            .filter(|(_, name)| Stage::of_table(name).is_some_and(&doomed))
        {
            transaction.delete(*family, name);
        }
        transaction.commit(&mut pod.netfilter)
    });
    // Another living daemon owns them, and without its links they would drop every packet.
    if result
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    {
        return result;
    }
    for link in links::list(&mut pod.route)? {
        let removed = match Stage::of_link(&link.name) {
            None => diversion::remove(&mut pod.route, link.index, &doomed),
            // A veth takes its peer with it, and a TAP goes with its descriptor.
            Some((stage, _, Port::VethEntry)) if doomed(stage) => {
                links::delete(&mut pod.route, link.index)
            }
            Some(_) => Ok(()),
        };
        result = result.and(removed);
    }
    result
}
