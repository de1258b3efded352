//! Decides a Schedule's status, and which of its children to create, pause and delete.
//!
//! A child starts only once `status.active` lists its UID. So a tick runs once, however many
//! requests to create its child arrive, and however late.

use std::time::Duration;

use chrono_tz::Tz;
use faultline_api::cron_schedule::CronSchedule;
use faultline_api::schedule::{
    ConcurrencyPolicy, SchedulePhase, ScheduleSpec, ScheduleStatus, ScheduledKind, SkipReason,
    Skipped,
};
use faultline_api::status_parts::ChildReference;
use faultline_api::validation::schedule_template;
use faultline_api::values::Time;
use faultline_api::{GROUP, Invalid, VERSION};
use serde_json::Value;

use super::child::{self, Child, State};
use crate::runtime::events::Event;

const DEFAULT_HISTORY: u32 = 3;

#[derive(Clone, Copy)]
pub struct Schedule<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub generation: i64,
    pub created: Time,
    pub paused: bool,
    /// Why nothing may start anywhere in the cluster, if that is so.
    pub halt: Option<&'a str>,
    pub spec: Result<&'a ScheduleSpec, &'a Invalid>,
    pub stored: &'a ScheduleStatus,
    pub default_zone: Tz,
}

/// The reconciler carries out a decision in the order of these fields.
pub struct Decision<'a> {
    /// The children to pause (`true`) or to resume (`false`).
    pub pauses: Vec<(&'a Child, bool)>,
    /// The kind and the manifest of a child to create, which must then be added to `status.active`.
    pub create: Option<(ScheduledKind, Value)>,
    pub status: ScheduleStatus,
    pub events: Vec<Event>,
    /// These are deleted only after the status is stored, because until then a child is the only
    /// proof that its tick has run.
    pub deletions: Vec<&'a Child>,
}

pub fn decide<'a>(schedule: &Schedule, children: &'a [Child], now: Time) -> Decision<'a> {
    let paused = schedule.paused || schedule.spec.is_ok_and(|spec| spec.suspend);
    let (late_children, children): (Vec<&Child>, Vec<&Child>) = children
        .iter()
        .partition(|child| was_created_late(schedule, child));
    let children = &children[..];
    let own = children.iter().copied().filter(|child| child.is_own);
    let needs_pause_change = |child: &&Child| {
        child.paused_by_schedule != paused && child.state != State::Finished && !child.deleting
    };
    // A run that is not in the status was created just before a crash or a conflict.
    let unrecorded = own
        .clone()
        .filter(|child| Some(child.tick) > schedule.stored.last_schedule_time)
        .max_by_key(|child| child.tick);
    let newest = unrecorded.map(|child| child.tick);
    let mut decision = Decision {
        pauses: own
            .clone()
            .filter(needs_pause_change)
            .map(|child| (child, paused))
            .collect(),
        create: None,
        status: ScheduleStatus {
            phase: Some(if paused {
                SchedulePhase::Paused
            } else {
                SchedulePhase::Active
            }),
            message: String::new(),
            last_schedule_time: schedule.stored.last_schedule_time.max(newest),
            time: unrecorded
                .map(|child| child.created)
                .or(schedule.stored.time),
            next_schedule_time: None,
            handled_until: schedule
                .stored
                .handled_until
                .or(schedule.stored.time)
                .max(newest),
            active: own
                .map(|child| reference(schedule.namespace, child))
                .collect(),
            warnings: schedule
                .spec
                .map(ScheduleSpec::warnings)
                .unwrap_or_default(),
            observed_generation: schedule.generation,
            ..schedule.stored.clone()
        },
        events: Vec::new(),
        deletions: schedule
            .spec
            .map(|spec| history_overflow(spec, children))
            .unwrap_or_default(),
    };
    decision.deletions.extend(late_children);
    decision.status.active.sort_by(|a, b| a.name.cmp(&b.name));

    let parts = schedule.spec.map_err(Clone::clone).and_then(|spec| {
        Ok((
            spec,
            spec.timetable(schedule.default_zone)?,
            schedule_template(spec)?,
        ))
    });
    match parts {
        Ok((spec, cron, template)) => Ticks {
            schedule,
            spec,
            cron,
            template,
            paused,
            now,
        }
        .handle(children, &mut decision),
        Err(invalid) => {
            // Resetting `status.timetable` makes ticks count from when the spec is corrected.
            let status = &mut decision.status;
            status.phase = Some(SchedulePhase::Failed);
            status.message = invalid.to_string();
            status.timetable = "none".into();
        }
    }
    let old = schedule.stored;
    let new = &decision.status;
    if (old.phase, &old.message) != (new.phase, &new.message) {
        decision.events.extend(match new.phase {
            Some(SchedulePhase::Failed) => Some(Event::warning("Failed", &new.message)),
            Some(SchedulePhase::Waiting) => Some(Event::normal("Forbid", &new.message)),
            _ => None,
        });
    }
    decision
}

/// Whether the child comes from a request that was given up on, and that arrived after its tick had
/// been handled.
fn was_created_late(schedule: &Schedule, child: &Child) -> bool {
    child.is_own
        && Some(child.tick) <= schedule.stored.handled_until
        && child.name == child::name(schedule.name, schedule.uid, child.tick)
        && !schedule
            .stored
            .active
            .iter()
            .any(|listed| listed.uid == child.uid)
}

pub fn reference(namespace: &str, child: &Child) -> ChildReference {
    ChildReference {
        api_version: format!("{GROUP}/{VERSION}"),
        kind: child.kind.into(),
        namespace: namespace.into(),
        name: child.name.clone(),
        uid: child.uid.clone(),
    }
}

/// Returns the oldest finished runs, beyond the history limit.
fn history_overflow<'a>(spec: &ScheduleSpec, children: &[&'a Child]) -> Vec<&'a Child> {
    let mut finished: Vec<&Child> = children
        .iter()
        .copied()
        .filter(|child| child.is_own && child.state == State::Finished && !child.deleting)
        .collect();
    finished.sort_by_key(|child| (child.tick, &child.name));
    finished.truncate(
        finished
            .len()
            .saturating_sub(spec.history_limit.unwrap_or(DEFAULT_HISTORY) as usize),
    );
    finished
}

struct Ticks<'a> {
    schedule: &'a Schedule<'a>,
    spec: &'a ScheduleSpec,
    cron: CronSchedule,
    template: (ScheduledKind, &'a Value),
    paused: bool,
    now: Time,
}

impl Ticks<'_> {
    fn handle<'a>(&self, children: &[&'a Child], decision: &mut Decision<'a>) {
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
        if let Some(why) = self.schedule.halt {
            status.phase = Some(SchedulePhase::Paused);
            status.message = format!("halted: {why}");
            return;
        }
        if self.paused {
            status.message = "no run starts, and those in progress are paused".into();
            return;
        }
        let handled = status.handled_until.unwrap_or(created);
        status.next_schedule_time = self.cron.next_after(self.now.max(handled), created);
        let Some(tick) = self.cron.last_between(handled, self.now, created) else {
            return;
        };

        // The stored phase says why any earlier tick got no run.
        let (reason, because) = match stored.phase {
            Some(SchedulePhase::Paused) => (SkipReason::Paused, "the Schedule was paused"),
            Some(SchedulePhase::Waiting) => {
                (SkipReason::StillRunning, "an earlier run had not finished")
            }
            _ => (
                SkipReason::Missed,
                "the controller was not running, or could not create the run",
            ),
        };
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
            if child.state == State::Stalled {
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
        decision.create = Some((kind, child::manifest(name, uid, tick, kind, spec)));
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
