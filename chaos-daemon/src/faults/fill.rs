//! Fills a volume, through a worker that holds the space.

use faultline_ledger::{ActiveFault, DesiredFault, Error};
use faultline_proto::definition::Effect;
use faultline_proto::{Counts, DiskFill};

use super::container::{Container, ContainerShare};
use crate::worker::{Worker, WorkerRequest};

pub struct Fault {
    container: Container,
    fill: DiskFill,
    worker: Worker,
    caveat: String,
    _share: ContainerShare,
}

pub fn inject(
    container: Container,
    share: ContainerShare,
    allows_node_disk: bool,
    fill: &DiskFill,
    desired: &DesiredFault,
) -> Result<Fault, Error> {
    let worker = container.start_worker(WorkerRequest {
        allows_node_disk,
        ..WorkerRequest::new(Some(desired.effect), desired.until)
    })?;
    let report = worker.receive();
    container.check(&fill.container_id)?;
    Ok(Fault {
        container,
        fill: fill.clone(),
        worker,
        caveat: report?.caveat,
        _share: share,
    })
}

impl ActiveFault for Fault {
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error> {
        let fill = match desired.effect {
            Effect::Fill(fill) if fill.volume_path == self.fill.volume_path => fill,
            _ => return Err(Error::Malformed("change of kind or volume")),
        };
        self.container.check(&fill.container_id)?;
        let change = Some(desired.effect).filter(|_| *fill != self.fill);
        self.caveat = self
            .worker
            .call(&WorkerRequest::new(change, desired.until))?
            .caveat;
        self.fill = fill.clone();
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts::default()
    }

    fn caveat(&self) -> String {
        self.caveat.clone()
    }

    fn recover(self: Box<Self>) -> Counts {
        Counts::default()
    }
}
