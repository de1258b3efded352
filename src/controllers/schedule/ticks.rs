//! Decides whether a tick of the cron schedule starts a run.
//!
//! Of the ticks since `handledUntil`, only the last can still run. It runs unless the Schedule is
//! paused, an earlier run is in its way, or it is past its deadline. In the first two cases it
//! stays due, so it runs late unless a newer tick takes its place.

use std::time::Duration;

use faultline_api::Invalid;
use faultline_api::cron_schedule::CronSchedule;
use faultline_api::schedule::{
    ConcurrencyPolicy, SchedulePhase, ScheduleSpec, ScheduledKind, SkipReason, Skipped,
};
use faultline_api::validation::schedule_template;
use faultline_api::values::Time;
use serde_json::Value;

use super::child::{self, Child, State};
use super::decision::Decision;
use super::history;
use super::input::Schedule;
use crate::runtime::events::Event;

/// A Schedule whose spec is valid, at one moment.
pub struct Ticks<'a> {
    schedule: &'a Schedule<'a>,
    spec: &'a ScheduleSpec,
    cron: CronSchedule,
    template: (ScheduledKind, &'a Value),
    paused: bool,
    now: Time,
}

impl<'s> Ticks<'s> {
    pub fn new(schedule: &'s Schedule<'s>, paused: bool, now: Time) -> Result<Self, Invalid> {
        let spec = schedule.spec.map_err(Clone::clone)?;
        Ok(Self {
            schedule,
            spec,
            cron: spec.timetable(schedule.default_zone)?,
            template: schedule_template(spec)?,
            paused,
            now,
        })
    }

    /// Starts, skips or holds back the tick that is due, if there is one.
    pub fn handle<'a>(&self, children: &[&'a Child], decision: &mut Decision<'a>) {
        let Schedule {
            created, stored, ..
        } = *self.schedule;
        let status = &mut decision.status;
        status.timetable = format!(
            "{} in {}",
            self.spec.schedule,
            self.spec
                .time_zone
                .as_deref()
                .unwrap_or(self.schedule.default_zone.name())
        );
        if !stored.timetable.is_empty() && stored.timetable != status.timetable {
            status.handled_until = status.handled_until.max(Some(self.now));
        }
        if let Some(how) = self.schedule.abort {
            status.message = format!("no run starts until faultline resume, since it was {how}");
            return;
        }
        if let Some(why) = self.schedule.halt {
            status.phase = Some(SchedulePhase::Paused);
            status.message = format!("halted: {why}");
            return;
        }
        if self.paused {
            status.message = history::suspension(status)
                .unwrap_or_else(|| "no run starts, and those in progress are paused".into());
            return;
        }
        let handled = status.handled_until.unwrap_or(created);
        status.next_schedule_time = self.cron.next_after(self.now.max(handled), created);
        let Some(tick) = self.cron.last_between(handled, self.now, created) else {
            return;
        };

        let (reason, because) = skip_reason(stored.phase);
        let just_before = Time::from_second(tick.second() - 1).unwrap_or(tick);
        if let Some(time) = self.cron.last_between(handled, just_before, created) {
            status.last_skipped = Some(Skipped {
                time,
                reason,
                message: because.into(),
            });
            status.handled_until = Some(time);
        }
        if let Some(deadline) = self.spec.starting_deadline_seconds
            && self.now.since(tick) > Duration::from_secs(deadline.into())
        {
            let message = format!("it could not start within {deadline} s, because {because}");
            decision.events.push(Event::warning(
                "MissSchedule",
                format!("skipped the run of {tick}: {message}"),
            ));
            status.last_skipped = Some(Skipped {
                time: tick,
                reason: SkipReason::TooLate,
                message,
            });
            status.handled_until = Some(tick);
            return;
        }
        match self.apply_concurrency_policy(children, decision) {
            Some(child) => {
                decision.status.phase = Some(SchedulePhase::Waiting);
                decision.status.message = format!(
                    "a run is due, and waits for {} {} to end",
                    child.kind, child.name
                );
            }
            None => self.start(tick, decision),
        }
    }

    /// Marks the runs that a new one replaces for deletion, and returns a run that the new one must
    /// wait for.
    fn apply_concurrency_policy<'a>(
        &self,
        children: &[&'a Child],
        decision: &mut Decision<'a>,
    ) -> Option<&'a Child> {
        let policy = self.spec.concurrency_policy;
        // A stalled run is always replaced. Otherwise such runs would block every tick, or pile up
        // and all strike the first pod to appear.
        let is_replaced = |child: &Child| {
            child.state == State::Stalled
                || (child.state == State::Busy && policy == ConcurrencyPolicy::Replace)
        };
        for child in children
            .iter()
            .copied()
            .filter(|child| child.is_own && !child.deleting && is_replaced(child))
        {
            decision.deletions.push(child);
            if child.state == State::Stalled && !decision.status.replacing.contains(&child.name) {
                decision.status.replacing.push(child.name.clone());
                decision.events.push(Event::warning(
                    "Failed",
                    format!(
                        "{} {} was replaced, with targets that it still could not find or inject",
                        child.kind, child.name
                    ),
                ));
            }
        }
        let blocks = |child: &&Child| !child.is_own || child.state != State::Finished;
        children
            .iter()
            .copied()
            .find(blocks)
            .filter(|_| policy != ConcurrencyPolicy::Allow)
    }

    fn start(&self, tick: Time, decision: &mut Decision) {
        let Schedule { name, uid, .. } = *self.schedule;
        let (kind, spec) = self.template;
        decision.create = Some((
            kind,
            child::manifest(name, uid, tick, kind, &self.spec.run_spec(spec)),
        ));
        decision.events.push(Event::normal(
            "Spawned",
            format!("created {} {}", kind.name, child::name(name, uid, tick)),
        ));
        let status = &mut decision.status;
        status.time = Some(self.now);
        status.last_schedule_time = Some(tick);
        status.handled_until = Some(tick);
    }
}

/// The stored phase says why an earlier tick got no run.
fn skip_reason(stored: Option<SchedulePhase>) -> (SkipReason, &'static str) {
    match stored {
        Some(SchedulePhase::Paused) => (SkipReason::Paused, "the Schedule was paused"),
        Some(SchedulePhase::Waiting) => {
            (SkipReason::StillRunning, "an earlier run had not finished")
        }
        _ => (
            SkipReason::Missed,
            "the controller was not running, or could not create the run",
        ),
    }
}
