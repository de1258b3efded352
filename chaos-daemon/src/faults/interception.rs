//! DNS and HTTP faults: a worker in the pod's network, to which nftables redirects one port.

use std::io;

use faultline_ledger::{ActiveFault, DesiredFault, Error};
use faultline_proto::Counts;
use faultline_proto::definition::Effect;

use super::error::KernelContext;
use super::pod_network::PodNetwork;
use crate::kernel::nft::{self, Family};
use crate::kernel::processes::{Process, Processes};
use crate::worker::{Slot, Worker, WorkerReport, WorkerRequest};

pub struct Fault {
    sandbox: Process,
    /// The effect and the deadline that the worker was last sent.
    request: WorkerRequest,
    report: WorkerReport,
    worker: Worker,
    /// This is declared after `worker` so that it is dropped after the worker is killed.
    guard: SlotGuard,
}

/// Deletes the slot's table when dropped. On a kernel with no owned tables, a killed worker leaves
/// its table behind.
struct SlotGuard {
    pod: PodNetwork,
    slot: Slot,
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        delete_table(&mut self.pod, self.slot);
    }
}

/// Errors are ignored. Deleting fails if the table has already gone, or if a running worker owns
/// the table and will delete it itself.
fn delete_table(pod: &mut PodNetwork, slot: Slot) {
    _ = nft::delete(&mut pod.netfilter, Family::Inet, &slot.table());
}

fn taken_slots(pod: &mut PodNetwork) -> io::Result<Vec<Slot>> {
    Ok(nft::tables(&mut pod.netfilter)?
        .iter()
        .filter_map(|(_, name)| Slot::of_table(name))
        .collect())
}

pub fn clean_up(pod: &mut PodNetwork) -> io::Result<()> {
    taken_slots(pod).map(|slots| slots.into_iter().for_each(|slot| delete_table(pod, slot)))
}

pub fn inject(
    owns_table: bool,
    processes: &Processes,
    desired: &DesiredFault,
) -> Result<Fault, Error> {
    let sandbox = processes
        .sandbox(desired.pod_uid)
        .ok_or(Error::PodNotRunning)?
        .clone();
    let mut pod = PodNetwork::of(&sandbox)?;
    let slot = Slot::next_free(&taken_slots(&mut pod).context("list the pod's nftables tables")?)?;
    let guard = SlotGuard { pod, slot };
    let request = WorkerRequest {
        slot: slot.0.into(),
        owns_table,
        ..WorkerRequest::new(Some(desired.effect), desired.until)
    };
    let worker = Worker::start(
        guard
            .pod
            .netns
            .descriptor()
            .context("share the pod's network")?,
        &request,
    )?;
    Ok(Fault {
        sandbox,
        request,
        report: worker.receive()?,
        worker,
        guard,
    })
}

impl ActiveFault for Fault {
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error> {
        self.guard
            .pod
            .check_sandbox(&mut self.sandbox, desired.pod_uid)?;
        let edited: Option<&Effect> =
            Some(desired.effect).filter(|effect| self.request.effect() != Some(effect));
        let request = WorkerRequest::new(edited, desired.until);
        self.report = self.worker.call(&request)?;
        self.request.until = request.until;
        self.request.definition = request.definition.or(self.request.definition.take());
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts {
            matched_packets: self.report.matched,
            ..Counts::default()
        }
    }

    fn caveat(&self) -> String {
        self.report.caveat.clone()
    }

    fn recover(mut self: Box<Self>) -> Counts {
        if let Ok(last) = self.worker.call(&WorkerRequest {
            is_last: true,
            until: self.request.until,
            ..WorkerRequest::default()
        }) {
            self.report = last;
        }
        self.counts()
    }
}
