//! Handles the queued events one at a time, and checks the invariants after each.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

use super::state::{Event, World, after};
use crate::objects::is_kill;
use crate::replica::LEASE;
use crate::script::Step;
use crate::strategy::{Choice, ChoicePoint};
use crate::{convergence, invariants, ordering};

/// How soon after the last disturbance the cluster must have converged.
const CONVERGENCE_TIMEOUT: Duration = Duration::from_mins(1);

impl World {
    /// Runs until the cluster has stayed converged, with no write, for longer than a lease.
    pub async fn run(&mut self) -> Result<()> {
        let quiet_period = if self.strategy.draw(200) == 199 {
            Duration::from_mins(6)
        } else {
            LEASE + Duration::from_secs(2)
        };
        let mut undisturbed_since = Instant::now();
        let mut converged_since = Instant::now();
        let mut not_converged = anyhow!("the writes do not stop");
        while converged_since
            .max(self.last_write)
            .max(undisturbed_since)
            .elapsed()
            < quiet_period
        {
            self.run_until(after(2000)).await?;
            if self
                .queue
                .iter()
                .any(|(_, event)| !matches!(event, Event::Script(Step::Create(..))))
                || Instant::now() < self.disturbed_until
            {
                undisturbed_since = Instant::now();
            } else if let Err(why) = convergence::converged(&self.cluster)
                .and_then(|()| ordering::converged(&self.cluster))
            {
                converged_since = Instant::now();
                not_converged = why;
            }
            if undisturbed_since.elapsed() > CONVERGENCE_TIMEOUT + self.kill_watch() + quiet_period
                || self.cluster.started_at.elapsed() > 10 * CONVERGENCE_TIMEOUT + quiet_period
            {
                return Err(not_converged).context("it never converged");
            }
        }
        Ok(())
    }

    /// Returns the extra time that a kill with checks takes, since it is watched for a minute.
    fn kill_watch(&self) -> Duration {
        let mut experiments = self.cluster.experiments();
        let is_watched =
            experiments.any(|object| is_kill(object) && !object["spec"]["checks"].is_null());
        Duration::from_mins(is_watched.into())
    }

    async fn run_until(&mut self, end: Instant) -> Result<()> {
        loop {
            while let Ok(call) = self.call_receiver.try_recv() {
                self.queue.push((Instant::now(), Event::Call(call.into())));
            }
            let now = Instant::now();
            let mut due: Vec<usize> = (0..self.queue.len())
                .filter(|index| self.queue[*index].0 <= now)
                .collect();
            due.sort_by_key(|index| self.queue[*index].0);
            if !due.is_empty() {
                self.handle_next_event(&due)?;
                self.after_event()?;
                // Paused time advances only when every task is idle, so this waits for the
                // controllers.
                sleep(Duration::from_millis(1)).await;
            } else if now >= end {
                return self.after_event();
            } else {
                let next = self.queue.iter().map(|(at, _)| *at).fold(end, Instant::min);
                if let Ok(Some(call)) = timeout_at(next, self.call_receiver.recv()).await {
                    self.queue.push((Instant::now(), Event::Call(call.into())));
                }
            }
        }
    }

    fn handle_next_event(&mut self, due: &[usize]) -> Result<()> {
        let scripted =
            (0..self.queue.len()).filter(|index| matches!(self.queue[*index].1, Event::Script(_)));
        let next_step = scripted
            .min_by_key(|index| self.queue[*index].0)
            .filter(|index| !due.contains(index));
        let point = ChoicePoint {
            due: due.len(),
            is_call: matches!(self.queue[due[0]].1, Event::Call(_)),
            can_run_step_early: next_step.is_some(),
        };
        let mut chosen = Choice::Take(0);
        if Instant::now() < self.disturbed_until {
            chosen = self.strategy.choose(self.choice_points.len(), point);
            self.choice_points.push(point);
        }
        let mut failure = None;
        let index = match chosen {
            Choice::Take(nth) => due[nth],
            Choice::RunStepEarly => next_step.context("the run was not repeatable")?,
            Choice::Fail(chosen) => {
                failure = Some(chosen);
                due[0]
            }
            Choice::Postpone => {
                // The script's steps are never postponed, so that they keep their order.
                if !matches!(self.queue[due[0]].1, Event::Script(_)) {
                    self.queue[due[0]].0 = after(100);
                }
                return Ok(());
            }
        };
        match self.queue.remove(index).1 {
            Event::Call(call) => return self.answer(*call, failure),
            Event::Notify(watch) => self.notify(watch),
            Event::Script(step) | Event::FollowUp(step) => self.run_step(step),
        }
        Ok(())
    }

    /// Checks the invariants against the latest changes, and queues the events that follow from
    /// them.
    fn after_event(&mut self) -> Result<()> {
        let mut needs_kube_controllers = false;
        self.verdicts.observe(&self.cluster, &self.service);
        for change in &self.cluster.api.log[self.checked..] {
            self.invariants.on_change(change)?;
            self.ordering.on_change(&self.cluster, change)?;
            self.verdicts.on_change(&self.service, change)?;
            needs_kube_controllers |= change.key.resource == "pods"
                || (change.kind != "MODIFIED" && change.key.resource != "leases");
        }
        self.checked = self.cluster.api.log.len();
        for node in &self.cluster.nodes {
            for container in node.kernel.0.lock().killed.drain(..) {
                needs_kube_controllers = true;
                self.invariants.on_kill(&container)?;
            }
        }
        if needs_kube_controllers
            && !self.is_scheduled(|step| matches!(step, Step::RunKubeControllers))
        {
            let wait = 250 - self.strategy.draw(250);
            self.schedule(wait, Step::RunKubeControllers);
        }
        for replica in 0..2 {
            if self.replicas[replica]
                .take_if(|running| running.process.is_dead())
                .is_some()
            {
                self.schedule(500, Step::Start(replica));
            }
        }
        self.queue_notifications();
        if let Some(halted_at) = self.halted_at {
            invariants::after_halt(&self.cluster, halted_at.max(self.disturbed_until).elapsed())?;
        }
        self.invariants
            .always(&self.cluster)
            .and_then(|()| ordering::always(&self.cluster))
    }
}
