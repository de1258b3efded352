//! The duration controller. An experiment expires at its creation time plus its duration, and after
//! that no edit or change of the clock brings it back. A Workflow may end it sooner, and a kill with
//! checks is watched for a while after it has struck.
//!
//! Writes `expiresAt` and `expired`. `migration` also sets `expired`, once.

use faultline_api::status::Status;
use faultline_api::values::Time;
use faultline_plan::evidence::{DEFAULT_KILL_WATCH, MIN_KILL_WATCH};
use k8s_openapi::jiff::SignedDuration;

use super::desired_phase;
use super::input::Experiment;

/// A kill's duration only bounds how long it keeps trying. Chaos Mesh ignores it, so even a very
/// short one must leave time to strike.
const MIN_ONE_SHOT_DURATION: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Expiry {
    at: Option<Time>,
    expired: bool,
}

/// Returns when the experiment will expire, unless it already has or never will.
pub fn reconcile(experiment: &Experiment, now: Time, status: &mut Status) -> Option<Time> {
    let expiry = decide(experiment, now);
    status.expires_at = expiry.at;
    status.expired = expiry.expired;
    expiry.at.filter(|_| !expiry.expired)
}

pub fn has_expired(experiment: &Experiment, now: Time) -> bool {
    decide(experiment, now).expired
}

/// Returns when a kill with checks struck last.
fn last_strike(experiment: &Experiment) -> Option<Time> {
    let summary = experiment.stored.checks.first();
    summary
        .filter(|_| experiment.is_watched_kill())?
        .watched_from
}

fn decide(experiment: &Experiment, now: Time) -> Expiry {
    let has_passed = |at: Option<Time>| at.is_some_and(|at| at <= now);
    let stored = Expiry {
        at: experiment.stored.expires_at,
        expired: experiment.stored.expired || has_passed(experiment.stored.expires_at),
    };
    if stored.expired {
        return stored;
    }
    let Ok(spec) = experiment.spec else {
        return stored;
    };
    let min_duration = if spec.one_shot {
        MIN_ONE_SHOT_DURATION
    } else {
        SignedDuration::ZERO
    };
    let struck_at = last_strike(experiment);
    let of_duration = spec
        .common
        .duration
        .map(|duration| experiment.created.plus(duration.0.max(min_duration)));
    let of_default = struck_at
        .filter(|_| desired_phase::all_struck(experiment.stored.records()))
        .map(|time| time.plus(DEFAULT_KILL_WATCH));
    let asked = of_duration
        .or(of_default)
        .into_iter()
        .chain(experiment.until)
        .min();
    let at = asked.map(|at| struck_at.map_or(at, |time| at.max(time.plus(MIN_KILL_WATCH))));
    Expiry {
        at,
        expired: has_passed(at),
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::testing::Fixture;

    #[test]
    fn expires_once_and_for_all() {
        let expiry = |second: Option<i64>, expired| Expiry {
            at: second.map(at),
            expired,
        };
        let fresh = expiry(None, false);
        for (case, action, duration, stored, now, expected) in [
            ("no duration", "pod-failure", json!(null), fresh, 999, fresh),
            (
                "before the end",
                "pod-failure",
                json!("30s"),
                fresh,
                29,
                expiry(Some(30), false),
            ),
            (
                "at the end",
                "pod-failure",
                json!("30s"),
                fresh,
                30,
                expiry(Some(30), true),
            ),
            (
                "negative",
                "pod-failure",
                json!("-1h"),
                fresh,
                0,
                expiry(Some(0), true),
            ),
            (
                "lengthened in time",
                "pod-failure",
                json!("1m"),
                expiry(Some(30), false),
                29,
                expiry(Some(60), false),
            ),
            (
                "lengthened too late",
                "pod-failure",
                json!("1m"),
                expiry(Some(30), false),
                31,
                expiry(Some(30), true),
            ),
            (
                "clock stepped back",
                "pod-failure",
                json!("30s"),
                expiry(Some(30), true),
                5,
                expiry(Some(30), true),
            ),
            (
                "unreadable edit",
                "pod-failure",
                json!("soon"),
                expiry(Some(30), false),
                5,
                expiry(Some(30), false),
            ),
            (
                "a hasty kill",
                "pod-kill",
                json!("0"),
                fresh,
                1,
                expiry(Some(10), false),
            ),
        ] {
            let mut fixture = Fixture::new(&json!({"action": action, "duration": duration}));
            fixture.status.expires_at = stored.at;
            fixture.status.expired = stored.expired;
            assert_eq!(decide(&fixture.experiment(), at(now)), expected, "{case}");
        }
    }
}
