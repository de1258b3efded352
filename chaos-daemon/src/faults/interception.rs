//! DNS and HTTP faults: a worker in the pod's network, to which nftables redirects one port.

use std::time::{Duration, Instant};
use std::{io, thread};

use faultline_ledger::{ActiveFault, DesiredFault, Error};
use faultline_proto::Counts;
use faultline_proto::definition::Effect;

use super::data_plane::{DataPlane, Mesh};
use super::error::KernelContext;
use super::network::capability::{Capability, Kernel};
use super::pod_network::{IPVLAN_L3S, PodNetwork};
use super::proxy_share::ProxyShare;
use crate::clock;
use crate::kernel::links;
use crate::kernel::nft::{self, Family};
use crate::kernel::processes::{Process, Processes};
use crate::worker::capture::{Backends, Capture};
use crate::worker::{ProxyMemory, Slot, Worker, WorkerReport, WorkerRequest};

/// A worker answers its last request within 1.5 s. One that has not by this time is killed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the exchanges that are open at a fault's end have to finish, with no fault.
const MAX_DRAIN_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum WorkerState {
    Running,
    /// The worker has had its last request, and has until this time to answer.
    Draining(Instant),
    /// The worker has given its last answer, or has failed.
    Done,
}

pub struct Fault {
    sandbox: Process,
    data_plane: DataPlane,
    misses_incoming: bool,
    /// The effect, the capture and the deadline that the worker was last sent.
    request: WorkerRequest,
    report: WorkerReport,
    share: ProxyShare,
    state: WorkerState,
    worker: Worker,
    /// This is declared after `worker` so that it is dropped after the worker is killed.
    guard: SlotGuard,
}

/// Deletes the slot's table when dropped. On a kernel with no owned tables, a killed worker leaves
/// its table behind.
struct SlotGuard {
    pod: PodNetwork,
    /// This is `None` once the worker has deleted the table, since another may then take the slot.
    slot: Option<Slot>,
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            delete_table(&mut self.pod, slot);
        }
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
    kernel: Kernel,
    mut share: ProxyShare,
    processes: &Processes,
    desired: &DesiredFault,
) -> Result<Fault, Error> {
    kernel.require(Capability::Proxies)?;
    let sandbox = processes
        .sandbox(desired.pod_uid)
        .ok_or(Error::PodNotRunning)?
        .clone();
    let mut pod = PodNetwork::of(&sandbox)?;
    let slot = Slot::next_free(&taken_slots(&mut pod).context("list the pod's nftables tables")?)?;
    let links = links::list(&mut pod.route).context("list the pod's interfaces")?;
    let misses_incoming =
        matches!(desired.effect, Effect::Http(_)) && links.iter().any(|link| link.is_ipvlan_l3s);
    let mut data_plane = DataPlane::default();
    let capture = capture(desired, &mut data_plane, &pod, &sandbox)?;
    let guard = SlotGuard {
        pod,
        slot: Some(slot),
    };
    let request = WorkerRequest {
        slot: slot.0.into(),
        owns_table: kernel.require(Capability::EndWithDaemon).is_ok(),
        capture: Some(capture),
        memory_limits: Some(share.limits(ProxyMemory::default())),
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
        data_plane,
        misses_incoming,
        request,
        report: worker.receive()?,
        share,
        state: WorkerState::Running,
        worker,
        guard,
    })
}

fn capture(
    desired: &DesiredFault,
    data_plane: &mut DataPlane,
    pod: &PodNetwork,
    sandbox: &Process,
) -> Result<Capture, Error> {
    let mut capture = Capture::default();
    let Effect::Http(fault) = desired.effect else {
        return Ok(capture);
    };
    match data_plane.mesh(pod) {
        Some(Mesh::Sidecar { uid }) => capture.mesh_user = uid,
        Some(Mesh::Ambient { mark }) => capture.mesh_mark = mark,
        None if !fault.service_backends.is_empty() && data_plane.balances_at_socket(sandbox) => {
            for backends in &fault.service_backends {
                let set = desired.sets.get(&backends.address_set);
                capture.backends.push(Backends {
                    port: backends.port,
                    networks: set.ok_or(Error::Malformed("address set"))?.networks.clone(),
                });
            }
        }
        None => {}
    }
    Ok(capture)
}

impl ActiveFault for Fault {
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error> {
        self.guard
            .pod
            .check_sandbox(&mut self.sandbox, desired.pod_uid)?;
        let edited: Option<&Effect> =
            Some(desired.effect).filter(|effect| self.request.effect() != Some(effect));
        let capture = capture(
            desired,
            &mut self.data_plane,
            &self.guard.pod,
            &self.sandbox,
        )?;
        let request = WorkerRequest {
            capture: Some(capture).filter(|capture| self.request.capture.as_ref() != Some(capture)),
            memory_limits: Some(self.share.limits(self.report.memory.unwrap_or_default())),
            ..WorkerRequest::new(edited, desired.until)
        };
        self.report = self
            .worker
            .call(&request)
            .inspect_err(|_| self.state = WorkerState::Done)?;
        self.request.until = request.until;
        self.request.capture = request.capture.or(self.request.capture.take());
        self.request.definition = request.definition.or(self.request.definition.take());
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts {
            matched_packets: self.report.matched,
            escaping_connections: self.report.escaping_connections,
            ..Counts::default()
        }
    }

    fn caveat(&self) -> String {
        let own = self.misses_incoming.then_some(IPVLAN_L3S);
        let lines: Vec<&str> = self.report.caveat.lines().chain(own).collect();
        lines.join("\n")
    }

    fn drain(&mut self, wait: Duration) -> bool {
        if let WorkerState::Running = self.state {
            let last = WorkerRequest {
                is_last: true,
                until: clock::after(MAX_DRAIN_TIME).0,
                ..WorkerRequest::default()
            };
            self.state = match self.worker.send(&last) {
                Ok(()) => WorkerState::Draining(Instant::now() + DRAIN_TIMEOUT),
                Err(_) => WorkerState::Done,
            };
        }
        if let WorkerState::Draining(deadline) = self.state {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.worker.try_receive(wait.min(left)) {
                Ok(Some(last)) => self.report = last,
                Ok(None) if wait < left => return false,
                _ => {}
            }
            self.state = WorkerState::Done;
        }
        true
    }

    fn recover(mut self: Box<Self>) -> Counts {
        self.drain(DRAIN_TIMEOUT);
        self.report.escaping_connections = 0;
        let counts = self.counts();
        if self.report.is_draining {
            // If no thread can be started, the worker is killed at once.
            _ = thread::Builder::new().spawn(move || {
                if let Ok(Some(_)) = self.worker.try_receive(MAX_DRAIN_TIME + DRAIN_TIMEOUT) {
                    self.guard.slot = None;
                }
                drop(self);
            });
        }
        counts
    }
}
