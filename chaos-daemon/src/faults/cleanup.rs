//! Removes from every pod what an earlier daemon left there.

use std::collections::HashSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use faultline_ledger::Error;

use super::container::Container;
use super::pod_network::PodNetwork;
use super::traced::Tracers;
use super::{interception, network};
use crate::kernel::processes::Processes;
use crate::worker::tracer;

/// Reading a hung process's memory can block, so the daemon starts without the rest after this time.
const STUB_SWEEP_WAIT: Duration = Duration::from_secs(5);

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

/// Removes the clock stubs of tracers that were killed. Such a stub no longer changes the time.
pub fn remove_clock_stubs(processes: Processes, tracers: Tracers) {
    let (done, finished) = mpsc::channel();
    _ = thread::Builder::new().spawn(move || {
        let mut swept = HashSet::new();
        for (pod_uid, process) in processes.all() {
            let id = &process.container_id;
            if tracer::has_clock_stub(process.pid)
                && swept.insert(id)
                && let Ok(container) = Container::find(&processes, pod_uid, id)
            {
                tracers.sweep(&container);
            }
        }
        done.send(())
    });
    _ = finished.recv_timeout(STUB_SWEEP_WAIT);
}
