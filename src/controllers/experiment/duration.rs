//! Owns `expiresAt` and `expired`. An experiment expires at its creation time plus its duration,
//! and no edit or change of the clock brings it back.

use faultline_api::values::Time;
use k8s_openapi::jiff::SignedDuration;

use super::Subject;

/// A kill's duration only bounds how long it keeps trying. Chaos Mesh ignores it, so even a very
/// short one must leave time to strike.
const SHORTEST_ONE_SHOT: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub at: Option<Time>,
    pub expired: bool,
}

pub fn decide(subject: &Subject, now: Time) -> Expiry {
    let has_passed = |at: Option<Time>| at.is_some_and(|at| at <= now);
    let stored = Expiry {
        at: subject.stored.expires_at,
        expired: subject.stored.expired || has_passed(subject.stored.expires_at),
    };
    let (Ok(spec), false) = (subject.spec, stored.expired) else {
        return stored;
    };
    let shortest = if spec.common.one_shot {
        SHORTEST_ONE_SHOT
    } else {
        SignedDuration::ZERO
    };
    let at = spec
        .common
        .life
        .duration
        .map(|duration| subject.created.plus(duration.0.max(shortest)));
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
    use crate::controllers::experiment::tests::Rig;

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
            let mut rig = Rig::new(&json!({"action": action, "duration": duration}));
            (rig.status.expires_at, rig.status.expired) = (stored.at, stored.expired);
            assert_eq!(decide(&rig.subject(), at(now)), expected, "{case}");
        }
    }
}
