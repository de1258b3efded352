//! One run: a queue of events, taken one at a time with the controllers idle in between.

mod calls;
mod steps;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, timeout_at};

use self::calls::Watch;
use crate::checks::{self, Checks};
use crate::cluster::Cluster;
use crate::ordering::{self, Ordering};
use crate::replica::{Call, LEASE, Replica};
use crate::scenarios::{Scenario, Step};
use crate::strategy::{Move, Strategy, Turn};

/// How soon after the last disturbance the cluster must have converged.
const PATIENCE: Duration = Duration::from_mins(1);

fn after(milliseconds: u64) -> Instant {
    Instant::now() + Duration::from_millis(milliseconds)
}

enum Event {
    Call(Box<Call>),
    /// Delivers the next change to the watch with this index.
    Notify(usize),
    /// Runs a step of the scenario's script.
    Script(Step),
    /// Runs a step that follows from an earlier event, such as the restart after a crash.
    Consequence(Step),
}

pub struct World {
    cluster: Cluster,
    pub checks: Checks,
    ordering: Ordering,
    /// How many entries of the API server's log have been checked.
    checked: usize,
    replicas: [Option<Replica>; 2],
    calls: (UnboundedSender<Call>, UnboundedReceiver<Call>),
    watches: Vec<Watch>,
    queue: Vec<(Instant, Event)>,
    strategy: Strategy,
    /// The strategy makes the choices until this time. After it, every choice is the default.
    stormy_until: Instant,
    pub turns: Vec<Turn>,
    last_write: Instant,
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
                Event::Consequence(Step::Start(replica)),
            )
        });
        Self {
            cluster: Cluster::new(),
            checks: Checks::default(),
            ordering: Ordering::default(),
            checked: 0,
            replicas: [None, None],
            calls: unbounded_channel(),
            watches: Vec::new(),
            queue: starts.into_iter().chain(script).collect(),
            strategy,
            stormy_until: after(scenario.end() + 1000),
            turns: Vec::new(),
            last_write: Instant::now(),
            trace: traced.then(Vec::new),
        }
    }

    /// Runs until the cluster has stayed converged, with no write, for longer than a lease.
    pub async fn run(&mut self) -> Result<()> {
        let rest = if self.strategy.draw(200) == 199 {
            Duration::from_mins(6)
        } else {
            LEASE + Duration::from_secs(2)
        };
        let (mut calm_since, mut settled_since) = (Instant::now(), Instant::now());
        let mut unsettled = anyhow!("the writes do not stop");
        while settled_since.max(self.last_write).max(calm_since).elapsed() < rest {
            self.work_until(after(2000)).await?;
            if self
                .queue
                .iter()
                .any(|(_, event)| !matches!(event, Event::Script(Step::Create(..))))
                || Instant::now() < self.stormy_until
            {
                calm_since = Instant::now();
            } else if let Err(why) =
                checks::settled(&self.cluster).and_then(|()| ordering::settled(&self.cluster))
            {
                (settled_since, unsettled) = (Instant::now(), why);
            }
            if calm_since.elapsed() > PATIENCE + rest
                || self.cluster.born.elapsed() > 10 * PATIENCE + rest
            {
                return Err(unsettled).context("it never came to rest");
            }
        }
        Ok(())
    }

    async fn work_until(&mut self, end: Instant) -> Result<()> {
        loop {
            while let Ok(call) = self.calls.1.try_recv() {
                self.queue.push((Instant::now(), Event::Call(call.into())));
            }
            let now = Instant::now();
            let mut due: Vec<usize> = (0..self.queue.len())
                .filter(|index| self.queue[*index].0 <= now)
                .collect();
            due.sort_by_key(|index| self.queue[*index].0);
            if !due.is_empty() {
                self.take_turn(&due)?;
                self.follow_up()?;
                // Paused time advances only when every task is idle, so this waits for the
                // controllers.
                sleep(Duration::from_millis(1)).await;
            } else if now >= end {
                return self.follow_up();
            } else {
                let next = self.queue.iter().map(|(at, _)| *at).fold(end, Instant::min);
                if let Ok(Some(call)) = timeout_at(next, self.calls.1.recv()).await {
                    self.queue.push((Instant::now(), Event::Call(call.into())));
                }
            }
        }
    }

    fn take_turn(&mut self, due: &[usize]) -> Result<()> {
        let scripted =
            (0..self.queue.len()).filter(|index| matches!(self.queue[*index].1, Event::Script(_)));
        let next_step = scripted
            .min_by_key(|index| self.queue[*index].0)
            .filter(|index| !due.contains(index));
        let turn = Turn {
            due: due.len(),
            is_call: matches!(self.queue[due[0]].1, Event::Call(_)),
            can_hurry: next_step.is_some(),
        };
        let mut chosen = Move::Take(0);
        if Instant::now() < self.stormy_until {
            chosen = self.strategy.choose(self.turns.len(), turn);
            self.turns.push(turn);
        }
        let (index, mishap) = match chosen {
            Move::Take(nth) => (due[nth], None),
            Move::Hurry => (next_step.context("the run was not repeatable")?, None),
            Move::Spoil(mishap) => (due[0], Some(mishap)),
            Move::Postpone => {
                // The script's steps are never postponed, so that they keep their order.
                if !matches!(self.queue[due[0]].1, Event::Script(_)) {
                    self.queue[due[0]].0 = after(100);
                }
                return Ok(());
            }
        };
        match self.queue.remove(index).1 {
            Event::Call(call) => return self.answer(*call, mishap),
            Event::Notify(watch) => self.notify(watch),
            Event::Script(step) | Event::Consequence(step) => self.take_step(step),
        }
        Ok(())
    }

    fn later(&mut self, milliseconds: u64, step: Step) {
        self.queue
            .push((after(milliseconds), Event::Consequence(step)));
    }

    fn is_coming(&self, test: impl Fn(&Step) -> bool) -> bool {
        self.queue
            .iter()
            .any(|(_, event)| matches!(event, Event::Consequence(step) if test(step)))
    }

    /// Checks the invariants against the latest changes, and queues the events that follow from
    /// them.
    fn follow_up(&mut self) -> Result<()> {
        let mut needs_tending = false;
        for change in &self.cluster.api.log[self.checked..] {
            self.checks.on_change(change)?;
            self.ordering.on_change(&self.cluster, change)?;
            needs_tending |=
                change.key.0 == "pods" || (change.kind != "MODIFIED" && change.key.0 != "leases");
        }
        self.checked = self.cluster.api.log.len();
        for node in &self.cluster.nodes {
            for container in node.kernel.0.lock().killed.drain(..) {
                needs_tending = true;
                self.checks.on_strike(&container)?;
            }
        }
        if needs_tending && !self.is_coming(|step| matches!(step, Step::Tend)) {
            let wait = 250 - self.strategy.draw(250);
            self.later(wait, Step::Tend);
        }
        for replica in 0..2 {
            if self.replicas[replica]
                .take_if(|running| running.process.is_dead())
                .is_some()
            {
                self.later(500, Step::Start(replica));
            }
        }
        self.queue_notifications();
        self.checks
            .always(&self.cluster)
            .and_then(|()| ordering::always(&self.cluster))
    }

    fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!(
                "{:9.3} {}",
                self.cluster.born.elapsed().as_secs_f64(),
                line()
            ));
        }
    }
}
