//! A simulated node: the daemon's real ledger, over a kernel that only records the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use faultline_ledger::{BootTime, Error, Holding, Injector, Ledger, Order, Round};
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

struct Held(Kernel, String);

impl Injector for Kernel {
    fn round(&self) -> impl Round {
        self.clone()
    }
}

impl Round for Kernel {
    fn inject(&self, order: &Order) -> Result<Option<Box<dyn Holding>>, Error> {
        if let Effect::ContainerKill(kill) = order.effect {
            let mut state = self.0.lock();
            let killed = state
                .containers
                .take(&kill.container_id)
                .ok_or(Error::TargetGone("it had stopped"))?;
            state.killed.push(killed);
            return Ok(None);
        }
        let mut held = Held(self.clone(), order.id.into());
        held.converge(order)?;
        Ok(Some(Box::new(held)))
    }
}

impl Holding for Held {
    fn converge(&mut self, order: &Order) -> Result<(), Error> {
        self.0
            .0
            .lock()
            .faults
            .insert(self.1.clone(), (order.pod_uid.into(), order.until));
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts::default()
    }

    fn recover(self: Box<Self>) -> Counts {
        Counts::default()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.0.lock().faults.remove(&self.1);
    }
}

/// A fault that is in force on a pod.
#[derive(Debug)]
pub struct Live {
    pub experiment: String,
    pub pod: String,
    /// How long the fault would last if it were left alone, or `None` if it would never end.
    pub left: Option<Duration>,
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

    pub fn faults(&self) -> Vec<Live> {
        let (now, state) = (self.clock(), self.kernel.0.lock());
        let live = |(id, (pod, until)): (&String, &(String, BootTime))| {
            let experiment = id.split('/').next()?.into();
            (now < *until).then(|| Live {
                experiment,
                pod: pod.clone(),
                left: Some(until.since(now)),
            })
        };
        state.faults.iter().filter_map(live).collect()
    }
}
