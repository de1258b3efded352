//! Stress faults. One worker process loads the CPU and the disk. Another holds the memory, so that
//! the OOM killer can kill it alone.

use std::collections::BTreeSet;
use std::time::Duration;

use faultline_ledger::{ActiveFault, BootTime, DesiredFault, Error};
use faultline_proto::definition::Effect;
use faultline_proto::{Counts, Stress};

use super::container::Container;
use super::disk_share::{DiskGrant, DiskShares};
use crate::kernel::processes::Processes;
use crate::worker::{Worker, WorkerReport, WorkerRequest};

/// How long to wait for a new worker's first report. Silence is not an error, because a worker in a
/// throttled cgroup may take far longer.
const START_TIMEOUT: Duration = Duration::from_millis(500);
const RESTARTED_CAVEAT: &str =
    "a stress worker was killed, most likely for lack of memory, and was started again";

pub struct Fault {
    container: Container,
    /// Each worker, with the part of the stress that it runs and the disk space that it may fill.
    workers: Vec<(Stress, Worker, Option<DiskGrant>)>,
    disk: DiskShares,
    tenant: String,
    until: BootTime,
    caveats: BTreeSet<String>,
}

fn stress_of<'a>(desired: &DesiredFault<'a>) -> Result<&'a Stress, Error> {
    if let Effect::Stress(stress) = desired.effect {
        Ok(stress)
    } else {
        Err(Error::Malformed("change of kind"))
    }
}

pub fn inject(
    disk: &DiskShares,
    tenant: &str,
    processes: &Processes,
    desired: &DesiredFault,
) -> Result<Fault, Error> {
    let mut fault = Fault {
        container: Container::find(
            processes,
            desired.pod_uid,
            &stress_of(desired)?.container_id,
        )?,
        workers: Vec::new(),
        disk: disk.clone(),
        tenant: tenant.into(),
        until: desired.until,
        caveats: BTreeSet::new(),
    };
    fault.converge(desired)?;
    Ok(fault)
}

impl ActiveFault for Fault {
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error> {
        let stress = stress_of(desired)?;
        self.container.check(&stress.container_id)?;
        let parts = [
            Stress {
                memory: None,
                ..stress.clone()
            },
            Stress {
                memory: stress.memory,
                ..Stress::default()
            },
        ];
        let is_work =
            |part: &Stress| part.cpu.is_some() || part.memory.is_some() || part.disk_workers > 0;
        self.poll_workers()?;
        // An old memory worker stops before the new one starts, or their memory would add up. An
        // old CPU or disk worker stops afterwards.
        self.workers
            .retain(|(part, ..)| part.memory.is_none() || parts.contains(part));
        if desired.until != self.until {
            // Errors are ignored: a worker that has just died is replaced at the next `converge`.
            self.workers.iter().for_each(|(_, worker, _)| {
                _ = worker.send(&WorkerRequest::new(None, desired.until))
            });
            self.until = desired.until;
        }
        for part in parts.iter().filter(|part| is_work(part)) {
            if !self.workers.iter().any(|(running, ..)| running == part) {
                self.start(part, desired)?;
            }
        }
        self.workers.retain(|(part, ..)| parts.contains(part));
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts::default()
    }

    fn caveat(&self) -> String {
        let grants = self.workers.iter().filter_map(|(.., grant)| grant.as_ref());
        let all: Vec<String> = self
            .caveats
            .iter()
            .cloned()
            .chain(grants.filter_map(DiskGrant::caveat))
            .collect();
        all.join("\n")
    }

    fn recover(self: Box<Self>) -> Counts {
        Counts::default()
    }
}

impl Fault {
    /// Reads the workers' pending reports, and forgets the workers that were killed.
    fn poll_workers(&mut self) -> Result<(), Error> {
        for (part, worker, grant) in std::mem::take(&mut self.workers) {
            match worker.try_receive(Duration::ZERO) {
                Ok(report) => {
                    self.record_caveat(&report.unwrap_or_default());
                    self.workers.push((part, worker, grant));
                }
                Err(Error::Kernel { .. }) => _ = self.caveats.insert(RESTARTED_CAVEAT.into()),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn record_caveat(&mut self, report: &WorkerReport) {
        self.caveats
            .extend(report.caveat.lines().map(str::to_owned));
    }

    fn start(&mut self, part: &Stress, desired: &DesiredFault) -> Result<(), Error> {
        let grant = (part.disk_workers > 0)
            .then(|| {
                self.disk.grant(
                    &self.tenant,
                    desired.pod_uid,
                    part.disk_workers,
                    part.disk_limit,
                )
            })
            .transpose()?;
        let request = WorkerRequest {
            file_bytes: grant.as_ref().map_or(0, |grant| grant.bytes_per_worker),
            ..WorkerRequest::new(Some(&Effect::Stress(part.clone())), self.until)
        };
        let worker = self.container.start_worker(request)?;
        let report = worker.try_receive(START_TIMEOUT)?.unwrap_or_default();
        // The container is checked last, so the cgroups that the worker joined cannot belong to a
        // reused PID.
        self.container.check(self.container.id())?;
        self.record_caveat(&report);
        self.workers.push((part.clone(), worker, grant));
        Ok(())
    }
}
