//! The state of one run, and its queue of events.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::invariants::Invariants;
use crate::ordering::Ordering;
use crate::replica::{Call, Replica};
use crate::script::{Scenario, Step};
use crate::service::Service;
use crate::strategy::{ChoicePoint, Strategy};
use crate::verdicts::Verdicts;

pub(super) fn after(milliseconds: u64) -> Instant {
    Instant::now() + Duration::from_millis(milliseconds)
}

pub(super) enum Event {
    Call(Box<Call>),
    /// Delivers the next change to the watch with this index.
    Notify(usize),
    /// Runs a step of the scenario's script.
    Script(Step),
    /// Runs a step that follows from an earlier event, such as the restart after a crash.
    FollowUp(Step),
}

/// A watch that a controller has open on the API server.
pub(super) struct Watch {
    pub(super) resource: String,
    /// The watched namespace, which is empty for all namespaces.
    pub(super) namespace: String,
    /// The resource version up to which changes have been delivered.
    pub(super) version: usize,
    /// The sender of the response's lines, or `None` once the watch has ended.
    pub(super) lines: Option<UnboundedSender<Bytes>>,
    pub(super) is_silent: Arc<AtomicBool>,
    pub(super) is_queued: bool,
    pub(super) stalled_until: Instant,
}

/// The cluster, the replicas of the controller, and the events that are waiting to happen.
pub struct World {
    pub(super) cluster: Cluster,
    pub invariants: Invariants,
    pub(super) ordering: Ordering,
    pub(super) service: Service,
    pub verdicts: Verdicts,
    /// How many entries of the API server's log have been checked.
    pub(super) checked: usize,
    pub(super) replicas: [Option<Replica>; 2],
    pub(super) call_sender: UnboundedSender<Call>,
    pub(super) call_receiver: UnboundedReceiver<Call>,
    pub(super) watches: Vec<Watch>,
    pub(super) queue: Vec<(Instant, Event)>,
    pub(super) strategy: Strategy,
    /// The strategy makes the choices until this time. After it, every choice is the default.
    pub(super) disturbed_until: Instant,
    pub choice_points: Vec<ChoicePoint>,
    pub(super) last_write: Instant,
    /// When the emergency stop was turned on, while it is on.
    pub(super) halted_at: Option<Instant>,
    /// The calls that are never answered. Dropping one would break its connection.
    pub(super) unanswered: Vec<Call>,
    /// A line for each thing that happened, if the run is traced.
    pub trace: Option<Vec<String>>,
}

impl World {
    pub fn new(scenario: &Scenario, strategy: Strategy, traced: bool) -> Self {
        let script = scenario
            .script
            .iter()
            .map(|(at, step)| (after(*at), Event::Script(step.clone())));
        let starts = [0, 1].map(|replica| {
            (
                after(replica as u64 * 100),
                Event::FollowUp(Step::Start(replica)),
            )
        });
        let (call_sender, call_receiver) = unbounded_channel();
        Self {
            cluster: Cluster::new(),
            invariants: Invariants::default(),
            ordering: Ordering::default(),
            service: Service::default(),
            verdicts: Verdicts::default(),
            checked: 0,
            replicas: [None, None],
            call_sender,
            call_receiver,
            watches: Vec::new(),
            queue: starts.into_iter().chain(script).collect(),
            strategy,
            disturbed_until: after(scenario.end() + 1000),
            choice_points: Vec::new(),
            last_write: Instant::now(),
            halted_at: None,
            unanswered: Vec::new(),
            trace: traced.then(Vec::new),
        }
    }

    pub(super) fn schedule(&mut self, milliseconds: u64, step: Step) {
        self.queue
            .push((after(milliseconds), Event::FollowUp(step)));
    }

    pub(super) fn is_scheduled(&self, test: impl Fn(&Step) -> bool) -> bool {
        self.queue
            .iter()
            .any(|(_, event)| matches!(event, Event::FollowUp(step) if test(step)))
    }

    pub(super) fn log(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!(
                "{:9.3} {}",
                self.cluster.started_at.elapsed().as_secs_f64(),
                line()
            ));
        }
    }
}
