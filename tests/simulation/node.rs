//! A simulated node: the daemon's real ledger, over a kernel that only records the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use faultline_ledger::{ActiveFault, Batch, BootTime, DesiredFault, Error, Injector, Ledger};
use faultline_proto::definition::Effect;
use faultline_proto::{Counts, SyncReply, SyncRequest};
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct KernelState {
    /// The pod's UID and the time at which the fault expires, by the fault's ID.
    faults: BTreeMap<String, (String, BootTime)>,
    /// The IDs of the running containers.
    pub containers: BTreeSet<String>,
    /// The IDs of the containers that were killed since the invariants were last checked.
    pub killed: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Kernel(pub Arc<Mutex<KernelState>>);

/// An injected fault, which is removed from the kernel when this value is dropped.
struct KernelFault {
    kernel: Kernel,
    id: String,
}

impl Injector for Kernel {
    fn round(&self) -> impl Batch {
        self.clone()
    }
}

impl Batch for Kernel {
    fn inject(&self, desired: &DesiredFault) -> Result<Option<Box<dyn ActiveFault>>, Error> {
        if let Effect::ContainerKill(kill) = desired.effect {
            let mut state = self.0.lock();
            let killed = state
                .containers
                .take(&kill.container_id)
                .ok_or(Error::TargetGone("it had stopped"))?;
            state.killed.push(killed);
            return Ok(None);
        }
        let mut fault = KernelFault {
            kernel: self.clone(),
            id: desired.id.into(),
        };
        fault.converge(desired)?;
        Ok(Some(Box::new(fault)))
    }
}

impl ActiveFault for KernelFault {
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error> {
        self.kernel
            .0
            .lock()
            .faults
            .insert(self.id.clone(), (desired.pod_uid.into(), desired.until));
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts::default()
    }

    fn recover(self: Box<Self>) -> Counts {
        Counts::default()
    }
}

impl Drop for KernelFault {
    fn drop(&mut self) {
        self.kernel.0.lock().faults.remove(&self.id);
    }
}

/// A fault that is in force on a pod.
#[derive(Debug)]
pub struct FaultInForce {
    pub experiment: String,
    pub pod: String,
    /// How long the fault would last if it were left alone, or `None` if it would never end.
    pub remaining: Option<Duration>,
}

pub struct Node {
    pub kernel: Kernel,
    /// The daemon's ledger, or `None` while the daemon is dead.
    daemon: Option<Ledger<Kernel>>,
    incarnation: u64,
    booted: Instant,
    /// The daemon answers no call until this time.
    pub hangs_until: Instant,
}

impl Node {
    pub fn new() -> Self {
        let now = Instant::now();
        let mut node = Self {
            kernel: Kernel::default(),
            daemon: None,
            incarnation: 0,
            booted: now,
            hangs_until: now,
        };
        node.start_daemon();
        node
    }

    pub fn kill_daemon(&mut self) {
        self.daemon = None;
    }

    /// Starts a new daemon. On every second start the node's clock restarts too, as after a reboot.
    pub fn start_daemon(&mut self) {
        self.kill_daemon();
        self.incarnation += 1;
        if self.incarnation.is_multiple_of(2) {
            self.booted = Instant::now();
        }
        self.daemon = Some(Ledger::new(self.kernel.clone(), self.incarnation));
    }

    fn clock(&self) -> BootTime {
        BootTime(self.booted.elapsed().as_nanos().try_into().unwrap())
    }

    pub fn sync(&mut self, request: SyncRequest) -> Option<SyncReply> {
        let now = self.clock();
        let daemon = self.daemon.as_mut()?;
        daemon.reap(now);
        Some(daemon.sync(request, || now))
    }

    pub fn faults(&self) -> Vec<FaultInForce> {
        let now = self.clock();
        let state = self.kernel.0.lock();
        let live = |(id, (pod, until)): (&String, &(String, BootTime))| {
            let experiment = id.split('/').next()?.into();
            (now < *until).then(|| FaultInForce {
                experiment,
                pod: pod.clone(),
                remaining: Some(until.since(now)),
            })
        };
        state.faults.iter().filter_map(live).collect()
    }
}
