//! Kills one container, named by its ID, so a restarted container is never struck again.

use faultline_ledger::Error;
use faultline_proto::ContainerKill;
use nix::errno::Errno;

use super::error::KernelContext;
use crate::kernel::{processes::Processes, sys::PidFd};

const GONE: Error = Error::TargetGone("the container had already stopped");

pub fn kill_container(
    processes: &Processes,
    pod_uid: &str,
    kill: &ContainerKill,
) -> Result<(), Error> {
    // Finding none of the pod says that it is hidden from us, not that the container stopped.
    processes.sandbox(pod_uid).ok_or(Error::PodNotRunning)?;
    let init = processes
        .container_init(pod_uid, &kill.container_id)
        .ok_or(GONE)?;
    // Checked after opening the descriptor, so the signal cannot reach a reused process ID.
    let signalled = PidFd::open(init.pid).and_then(|fd| {
        if init.is_alive() {
            fd.kill()
        } else {
            Err(Errno::ESRCH)
        }
    });
    match signalled {
        Err(Errno::ESRCH) => Err(GONE),
        other => other.context("kill the container"),
    }
}
