//! Decides a Schedule's status, and which of its children to create, pause and delete.
//!
//! A child starts only once `status.active` lists its UID. So a tick runs once, however many
//! requests to create its child arrive, and however late.

use faultline_api::schedule::{SchedulePhase, ScheduleSpec, ScheduleStatus};
use faultline_api::status_parts::ChildReference;
use faultline_api::values::Time;
use faultline_api::{GROUP, VERSION};

use super::child::{self, Child, State};
use super::decision::Decision;
use super::history;
use super::input::Schedule;
use super::ticks::Ticks;
use crate::runtime::events::Event;

pub fn decide<'a>(schedule: &Schedule, children: &'a [Child], now: Time) -> Decision<'a> {
    let (late_children, children): (Vec<&Child>, Vec<&Child>) = children
        .iter()
        .partition(|child| was_created_late(schedule, child));
    let children = &children[..];
    let mut status = observed_status(schedule, children);
    let (events, failure) = history::record(schedule, children, &mut status, now);
    let is_suspended = schedule.spec.is_ok_and(|spec| spec.suspend);
    let failure = failure.filter(|_| schedule.spec.is_ok_and(|spec| spec.suspend_on_failure));
    let suspend = failure.is_some() && !is_suspended;
    // A crash between suspending and storing the status finds the failure again.
    status.suspended_by = failure
        .or(is_suspended.then_some(status.suspended_by))
        .unwrap_or_default();
    let paused = schedule.paused || schedule.abort.is_some() || is_suspended || suspend;
    if paused {
        status.phase = Some(SchedulePhase::Paused);
    }
    let own = children.iter().copied().filter(|child| child.is_own);
    let needs_pause_change = |child: &&Child| {
        child.paused_by_schedule != paused
            && !child.ignores_pause
            && child.state != State::Finished
            && !child.deleting
    };
    let mut decision = Decision {
        pauses: own
            .filter(needs_pause_change)
            .map(|child| (child, paused))
            .collect(),
        create: None,
        suspend,
        status,
        events,
        deletions: schedule
            .spec
            .map(|spec| history::overflow(spec, children))
            .unwrap_or_default(),
    };
    decision.deletions.extend(late_children);

    match Ticks::new(schedule, paused, now) {
        Ok(ticks) => ticks.handle(children, &mut decision),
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
    if suspend {
        decision
            .events
            .extend(history::suspension(new).map(|why| Event::warning("Suspended", why)));
    }
    decision
}

/// Returns the stored status, brought up to date with the children, before any tick is handled.
fn observed_status(schedule: &Schedule, children: &[&Child]) -> ScheduleStatus {
    let own = children.iter().copied().filter(|child| child.is_own);
    // A run that is not in the status was created just before a crash or a conflict.
    let unrecorded = own
        .clone()
        .filter(|child| Some(child.tick) > schedule.stored.last_schedule_time)
        .max_by_key(|child| child.tick);
    let newest = unrecorded.map(|child| child.tick);
    let mut status = ScheduleStatus {
        phase: Some(SchedulePhase::Active),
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
    };
    status.active.sort_by(|a, b| a.name.cmp(&b.name));
    status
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
        verdict: None,
    }
}
