//! DNS and HTTP faults: a worker in the pod's network, to which nftables redirects one port.

use std::io;

use faultline_proto::{Counts, definition::Effect};

use super::{
    Doing, Error, Holding, Order,
    network::{Settings, pod::PodNetwork},
};
use crate::{
    kernel::{
        nft::{self, Family},
        processes::{Process, Processes},
    },
    worker::{Brief, Report, Slot, Worker},
};

pub struct Fault {
    sandbox: Process,
    /// As the worker has it.
    brief: Brief,
    report: Report,
    worker: Worker,
    /// Dropped after the worker.
    place: Place,
}

/// Dropping it removes the table, which a killed worker leaves on a kernel with no owned tables.
struct Place {
    pod: PodNetwork,
    slot: Slot,
}

impl Drop for Place {
    fn drop(&mut self) {
        remove(&mut self.pod, self.slot);
    }
}

/// It fails if the table has gone, or if a living worker owns it and will remove it itself.
fn remove(pod: &mut PodNetwork, slot: Slot) {
    _ = nft::delete(&mut pod.netfilter, Family::Inet, &slot.table());
}

fn taken(pod: &mut PodNetwork) -> io::Result<Vec<Slot>> {
    Ok(nft::tables(&mut pod.netfilter)?
        .iter()
        .filter_map(|(_, name)| Slot::of_table(name))
        .collect())
}

pub fn sweep(pod: &mut PodNetwork) -> io::Result<()> {
    taken(pod).map(|slots| slots.into_iter().for_each(|slot| remove(pod, slot)))
}

pub fn inject(settings: &Settings, processes: &Processes, order: &Order) -> Result<Fault, Error> {
    let sandbox = processes
        .sandbox(order.pod_uid)
        .ok_or(Error::PodNotRunning)?
        .clone();
    let mut pod = PodNetwork::of(&sandbox)?;
    let slot = Slot::beside(&taken(&mut pod).doing("list the pod's nftables tables")?)?;
    let place = Place { pod, slot };
    let brief = Brief {
        slot: slot.0.into(),
        owns_table: settings.has_owned_tables(),
        ..Brief::new(Some(order.effect), order.until)
    };
    let worker = Worker::start(
        place
            .pod
            .netns
            .descriptor()
            .doing("share the pod's network")?,
        &brief,
    )?;
    Ok(Fault {
        sandbox,
        brief,
        report: worker.answer()?,
        worker,
        place,
    })
}

impl Holding for Fault {
    fn converge(&mut self, order: &Order) -> Result<(), Error> {
        self.place
            .pod
            .check_sandbox(&mut self.sandbox, order.pod_uid)?;
        let edited: Option<&Effect> =
            Some(order.effect).filter(|effect| self.brief.effect() != Some(effect));
        let brief = Brief::new(edited, order.until);
        self.report = self.worker.ask(&brief)?;
        self.brief.until = brief.until;
        self.brief.definition = brief.definition.or(self.brief.definition.take());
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
        if let Ok(last) = self.worker.ask(&Brief {
            is_last: true,
            until: self.brief.until,
            ..Brief::default()
        }) {
            self.report = last;
        }
        self.counts()
    }
}
