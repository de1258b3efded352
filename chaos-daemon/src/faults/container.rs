//! A container that a worker acts on.

use faultline_ledger::Error;

use super::error::KernelContext;
use super::usage::{Claim, Usage};
use crate::kernel::processes::{Process, Processes};
use crate::kernel::sys::PidFd;
use crate::worker::{Worker, WorkerRequest};

const FAULTS_PER_TENANT: u64 = 256;

#[derive(Clone)]
pub struct Container {
    init: Process,
}

impl Container {
    pub fn find(processes: &Processes, pod_uid: &str, id: &str) -> Result<Self, Error> {
        let init = processes.container_init(pod_uid, id).cloned();
        init.map(|init| Self { init })
            .ok_or(Error::ContainerStopped)
    }

    pub fn id(&self) -> &str {
        &self.init.container_id
    }

    /// Fails unless this container has the given ID, and still runs.
    pub fn check(&self, id: &str) -> Result<(), Error> {
        (id == self.id() && self.init.is_alive())
            .then_some(())
            .ok_or(Error::ContainerStopped)
    }

    /// Starts a worker, and tells it the container's main process.
    pub fn start_worker(&self, request: WorkerRequest) -> Result<Worker, Error> {
        let target = PidFd::open(self.init.pid).context("watch the container")?;
        // This comes after the pidfd is open, so that it cannot be that of a reused PID.
        self.check(self.id())?;
        let pid = self.init.pid;
        Worker::start(target.0, &WorkerRequest { pid, ..request })
    }
}

/// One of the faults that a tenant may have among those that trace a container or fill a volume.
pub struct ContainerShare {
    _claim: Claim,
}

impl ContainerShare {
    pub fn take(usage: &Usage, tenant: &str) -> Result<Self, Error> {
        let claim = usage.claim(tenant);
        if claim.total().claims > FAULTS_PER_TENANT {
            return Err(Error::Unsupported(format!(
                "the namespace already has {FAULTS_PER_TENANT} IO, time and freeze faults on this node"
            )));
        }
        Ok(Self { _claim: claim })
    }
}
