//! Computes when a Schedule ticks in a time zone. The syntax is that of robfig/cron, which Chaos
//! Mesh uses.

mod dialect;
#[cfg(test)]
mod tests;

use chrono::{DateTime, MappedLocalTime, NaiveDateTime, TimeDelta, TimeZone};
use chrono_tz::{GapInfo, Tz};
use serde_json::Value;

use self::dialect::{ADVICE, Calendar};
use crate::schema::rule;
use crate::values::{DURATION_PATTERN, GoDuration, Time};

pub(crate) const ZONE_ADVICE: &str =
    "the time zone must be an IANA name, such as Europe/Paris or UTC";
const DESCRIPTORS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// Returns a CEL rule that fails unless the expression `name` gives a known time zone.
pub(crate) fn zone_rule(name: &str) -> String {
    format!(
        "{name}.matches('^[A-Za-z]') && {name} != 'Local' \
         && timestamp('2020-01-01T00:00:00Z').getHours({name}) >= 0"
    )
}

pub(crate) fn rules() -> [Value; 2] {
    let descriptors = DESCRIPTORS.map(|(name, _)| name).join("|");
    let forms = format!(
        "{descriptors}|@every +[+]?{DURATION_PATTERN}|(?i:{})",
        dialect::pattern()
    );
    let zone = zone_rule("self.find('=[^ ]*').substring(1)");
    [
        rule(
            format!(r"self.matches(r'^\s*((CRON_)?TZ=\S+\s+)?({forms})\s*$')"),
            ADVICE,
        ),
        rule(format!("!self.contains('TZ=') || {zone}"), ZONE_ADVICE),
    ]
}

pub fn zone(name: &str) -> Result<Tz, &'static str> {
    name.parse().map_err(|_| ZONE_ADVICE)
}

#[derive(Debug)]
pub enum CronSchedule {
    Every { seconds: i64 },
    Calendar(Calendar, Tz),
}

impl CronSchedule {
    pub fn parse(text: &str, default_zone: Tz) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let prefix = words
            .first()
            .and_then(|first| first.strip_prefix("CRON_TZ=").or(first.strip_prefix("TZ=")));
        let (zone, words) = match prefix {
            Some(name) => (zone(name)?, &words[1..]),
            None => (default_zone, &words[..]),
        };
        let fields = match words {
            ["@every", interval] => {
                let GoDuration(interval) = GoDuration::try_from((*interval).to_owned())
                    .map_err(|advice| format!("the interval {advice}"))?;
                return if interval.is_negative() {
                    Err(ADVICE.into())
                } else {
                    Ok(Self::Every {
                        seconds: interval.as_secs().max(1),
                    })
                };
            }
            [name] => DESCRIPTORS
                .iter()
                .find(|(known, _)| known == name)
                .ok_or(ADVICE)?
                .1
                .split(' ')
                .collect(),
            fields => fields.to_vec(),
        };
        let calendar = Calendar::parse(&fields)?;
        if calendar.after(NaiveDateTime::default()).is_none() {
            return Err("never fires, since none of its months has such a day".into());
        }
        Ok(Self::Calendar(calendar, zone))
    }

    /// Returns the first tick after `time`. An `@every` interval counts from `origin`, so it never
    /// drifts.
    pub fn next_after(&self, time: Time, origin: Time) -> Option<Time> {
        self.next_second(time.second(), origin.second())
            .and_then(Time::from_second)
    }

    /// Returns the last tick after `start` and not after `end`. The search is binary, so it takes a
    /// few dozen steps however many ticks there are.
    pub fn last_between(&self, start: Time, end: Time, origin: Time) -> Option<Time> {
        let next = |second| {
            self.next_second(second, origin.second())
                .filter(|tick| *tick <= end.second())
        };
        let mut last = next(start.second())?;
        let mut bound = end.second();
        while last < bound {
            let middle = last + (bound - last) / 2;
            match next(middle) {
                Some(tick) => last = tick,
                None => bound = middle,
            }
        }
        Time::from_second(last)
    }

    fn next_second(&self, after: i64, origin: i64) -> Option<i64> {
        match self {
            Self::Every { seconds } => {
                Some(origin + ((after - origin).max(0) / seconds + 1) * seconds)
            }
            Self::Calendar(calendar, zone) => next_in_zone(calendar, *zone, after),
        }
    }
}

/// Returns the first tick after the Unix time `after`. The search steps through wall-clock times,
/// so it allows for the hour that repeats when the clocks go back.
fn next_in_zone(calendar: &Calendar, zone: Tz, after: i64) -> Option<i64> {
    let mut wall = DateTime::from_timestamp(after, 0)?
        .with_timezone(&zone)
        .naive_local();
    wall -= match zone.from_local_datetime(&wall) {
        MappedLocalTime::Ambiguous(first, second) => second - first,
        _ => TimeDelta::zero(),
    };
    let mut best = None;
    while let Some(next) = calendar.after(wall) {
        wall = next;
        let ticks = ticks_at(calendar, zone, wall);
        best = ticks
            .iter()
            .copied()
            .filter(|tick| *tick > after)
            .chain(best)
            .min();
        if ticks.first().is_some_and(|first| *first > after) {
            break;
        }
    }
    best
}

/// Returns the Unix times at which a matching wall-clock time ticks.
///
/// When the clocks change, a schedule with fixed hours ticks exactly once. A schedule that runs
/// every hour keeps its spacing in real time.
fn ticks_at(calendar: &Calendar, zone: Tz, wall: NaiveDateTime) -> Vec<i64> {
    let instants = match (zone.from_local_datetime(&wall), calendar.every_hour) {
        (MappedLocalTime::Single(only), _) | (MappedLocalTime::Ambiguous(only, _), false) => {
            vec![only]
        }
        (MappedLocalTime::Ambiguous(first, second), true) => vec![first, second],
        (MappedLocalTime::None, false) => GapInfo::new(&wall, &zone)
            .and_then(|gap| gap.end)
            .into_iter()
            .collect(),
        (MappedLocalTime::None, true) => Vec::new(),
    };
    instants.iter().map(DateTime::timestamp).collect()
}
