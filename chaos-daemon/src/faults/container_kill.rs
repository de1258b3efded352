//! Kills one container. It is named by its ID, so a restarted container is never killed again.

use faultline_ledger::Error;
use faultline_proto::ContainerKill;
use nix::errno::Errno;

use super::error::KernelContext;
use crate::kernel::processes::Processes;
use crate::kernel::sys::PidFd;

const GONE: Error = Error::TargetGone("the container had already stopped");

pub fn kill_container(
    processes: &Processes,
    pod_uid: &str,
    kill: &ContainerKill,
) -> Result<(), Error> {
    // If no process of the pod is visible, the pod is hidden from the daemon. That does not show
    // that the container stopped.
    processes.sandbox(pod_uid).ok_or(Error::PodNotRunning)?;
    let init = processes
        .container_init(pod_uid, &kill.container_id)
        .ok_or(GONE)?;
    // The process is checked after its pidfd is open, so the signal cannot reach a reused PID.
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
