//! Removes from every pod what an earlier daemon left there.

use faultline_ledger::Error;

use super::pod_network::PodNetwork;
use super::{interception, network};
use crate::kernel::processes::Processes;

/// A pod that cannot be cleaned is logged and skipped.
pub fn clean_up(processes: &Processes) {
    for sandbox in processes.sandboxes() {
        let cleaned = match PodNetwork::of(sandbox) {
            Ok(mut pod) => network::clean_up(&mut pod)
                .and(interception::clean_up(&mut pod))
                .map_err(|error| error.to_string()),
            Err(Error::HostNetwork | Error::SandboxGone) => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        if let Err(error) = cleaned {
            tracing::warn!(pid = sandbox.pid, error, "cannot sweep a pod");
        }
    }
}
