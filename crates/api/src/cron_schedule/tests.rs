use std::cell::Cell;
use std::collections::HashMap;

use chrono::{Datelike, Timelike};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::*;
use crate::property_testing::{TEXT_CASES, config, text_from};
use crate::testing::time;

fn ticks(schedule: &str, from: &str, count: usize) -> Vec<String> {
    let cron = CronSchedule::parse(schedule, Tz::UTC).unwrap();
    let next = |after: &Time| cron.next_after(*after, time(from));
    std::iter::successors(Some(time(from)), next)
        .skip(1)
        .take(count)
        .map(|tick| tick.to_string()[5..19].to_owned())
        .collect()
}

#[test]
fn reads_the_dialect() {
    // This date is a Friday.
    let from = "2027-01-01T12:00:00Z";
    for (schedule, expected) in [
        ("0 9 * * 1-5", ["01-04T09:00:00", "01-05T09:00:00"]),
        ("0 9 * * Sat,7", ["01-02T09:00:00", "01-03T09:00:00"]),
        ("*/20 * * * * *", ["01-01T12:00:20", "01-01T12:00:40"]),
        ("50/5 12 ? jan ?", ["01-01T12:50:00", "01-01T12:55:00"]),
        ("*/60 * * * *", ["01-01T13:00:00", "01-01T14:00:00"]),
        ("0 0 5 * MON", ["01-04T00:00:00", "01-05T00:00:00"]),
        ("0 0 */10 * MON", ["01-04T00:00:00", "01-11T00:00:00"]),
        ("0 0 */1 * MON/2", ["01-04T00:00:00", "01-06T00:00:00"]),
        ("@weekly", ["01-03T00:00:00", "01-10T00:00:00"]),
        ("@every 1m30.9s", ["01-01T12:01:30", "01-01T12:03:00"]),
        ("@every 10ms", ["01-01T12:00:01", "01-01T12:00:02"]),
        (
            "CRON_TZ=Asia/Kolkata @midnight",
            ["01-01T18:30:00", "01-02T18:30:00"],
        ),
    ] {
        assert_eq!(ticks(schedule, from, 2), expected, "{schedule}");
    }
}

#[test]
fn refuses_the_rest_and_says_why() {
    for (schedule, advice) in [
        ("", "must be five cron fields"),
        ("* * * *", "must be five cron fields"),
        ("* * * * * * 2027", "must be five cron fields"),
        ("@fortnightly", "must be five cron fields"),
        ("@every 1d", "the interval must be"),
        ("60 * * * *", "the minute \"60\" must be"),
        ("* 17-9 * * *", "the hour \"17-9\" must be"),
        ("*/0 * * * *", "the minute \"*/0\" must be"),
        ("* * L * *", "the day \"L\" must be"),
        ("0 0 30 2 *", "never fires"),
        ("TZ=Mars/Olympus * * * * *", "the time zone must be"),
    ] {
        let error = CronSchedule::parse(schedule, Tz::UTC).unwrap_err();
        assert!(error.starts_with(advice), "{schedule}: {error}");
    }
}

#[test]
fn a_fixed_time_runs_once_when_the_clocks_change() {
    // Paris skips 02:00 to 03:00 at 01:00 UTC on 28 March 2027, and repeats it on 31 October.
    let spring = "2027-03-28T00:00:00Z";
    let autumn = "2027-10-30T23:45:00Z";
    assert_eq!(
        ticks("TZ=Europe/Paris 30 2 * * *", spring, 2),
        ["03-28T01:00:00", "03-29T00:30:00"]
    );
    assert_eq!(
        ticks("TZ=Europe/Paris 30 2 * * *", autumn, 2),
        ["10-31T00:30:00", "11-01T01:30:00"]
    );
    assert_eq!(
        ticks("TZ=Europe/Paris 30 * * * *", spring, 2),
        ["03-28T00:30:00", "03-28T01:30:00"]
    );
    assert_eq!(
        ticks("TZ=Europe/Paris 30 * * * *", autumn, 3),
        ["10-31T00:30:00", "10-31T01:30:00", "10-31T02:30:00"]
    );
}

/// A generated cron field.
#[derive(Clone, Debug)]
struct CronField {
    text: String,
    /// The values that the text stands for.
    values: Vec<u32>,
}

/// Generates a cron field whose values are from `first` to `last`.
fn cron_field(first: u32, last: u32) -> impl Strategy<Value = CronField> {
    let range = (first..=last).prop_flat_map(move |a| (Just(a), a..=last));
    (0..8, range, 2..=7_usize).prop_map(move |(form, (a, b), step)| {
        let field = |text, values| CronField { text, values };
        match form {
            0 => field(a.to_string(), vec![a]),
            1 => field(format!("{b},{a}"), vec![a, b]),
            2 => field(format!("{a}-{b}"), (a..=b).collect()),
            3 => field(format!("{a}/{step}"), (a..=last).step_by(step).collect()),
            4 => field(format!("*/{step}"), (first..=last).step_by(step).collect()),
            _ => field("*".into(), (first..=last).collect()),
        }
    })
}

const DAY: i64 = 86_400;

/// Reads the wall clock every minute, from a day before `change` until two days after it.
fn clock_readings(zone: Tz, change: i64) -> Vec<(i64, NaiveDateTime)> {
    let read = |second| {
        let utc = DateTime::from_timestamp(second, 0).unwrap();
        (second, utc.with_timezone(&zone).naive_local())
    };
    (change - DAY..=change + 2 * DAY)
        .step_by(60)
        .map(read)
        .collect()
}

/// Finds the ticks after the first reading by comparing every minute with the fields.
fn ticks_by_watching(fields: &[CronField; 5], readings: &[(i64, NaiveDateTime)]) -> Vec<i64> {
    let [minute, hour, day, month, weekday] = fields;
    let needs_both_days = day.text == "*" || weekday.text == "*";
    let matches = |wall: NaiveDateTime| {
        if !minute.values.contains(&wall.minute())
            || !hour.values.contains(&wall.hour())
            || !month.values.contains(&wall.month())
        {
            return false;
        }
        let is_day = day.values.contains(&wall.day());
        let is_weekday = weekday
            .values
            .contains(&wall.weekday().num_days_from_sunday());
        if needs_both_days {
            is_day && is_weekday
        } else {
            is_day || is_weekday
        }
    };
    let mut reached = readings[0].1;
    let mut is_tick = |now| {
        if hour.values.len() == 24 {
            return matches(now);
        }
        // With fixed hours, a minute ticks if it takes the clock past a match for the first time.
        let mut passed = false;
        while reached < now {
            reached += TimeDelta::minutes(1);
            passed |= matches(reached);
        }
        passed
    };
    let ticks = readings[1..].iter().filter(|(_, wall)| is_tick(*wall));
    ticks.map(|(second, _)| *second).collect()
}

/// A leap day, a new year, and the moments at which three zones change their clocks.
const CHANGES: &[(Tz, &str)] = &[
    (Tz::UTC, "2028-02-28T00:00:00Z"),
    (Tz::UTC, "2027-12-31T00:00:00Z"),
    (Tz::Europe__Paris, "2027-03-28T01:00:00Z"),
    (Tz::Europe__Paris, "2027-10-31T01:00:00Z"),
    (Tz::America__Santiago, "2027-04-04T03:00:00Z"),
    (Tz::America__Santiago, "2027-09-05T04:00:00Z"),
    (Tz::Australia__Lord_Howe, "2027-04-03T15:00:00Z"),
    (Tz::Australia__Lord_Howe, "2027-10-02T15:30:00Z"),
];

#[test]
fn agrees_with_a_clock_watched_minute_by_minute() {
    let readings: HashMap<_, _> = CHANGES
        .iter()
        .map(|&(zone, change)| ((zone, change), clock_readings(zone, time(change).second())))
        .collect();
    let fields =
        [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)].map(|(first, last)| cron_field(first, last));
    let offsets = prop::collection::vec(prop_oneof![-7200..7200_i64, -DAY..DAY], 20);
    let cases = (select(CHANGES), fields, offsets);
    let compared = Cell::new(0);
    let result = TestRunner::new(config(400)).run(&cases, |((zone, change), fields, offsets)| {
        let text = fields.each_ref().map(|field| field.text.as_str()).join(" ");
        let expected = ticks_by_watching(&fields, &readings[&(zone, change)]);
        let change = time(change).second();
        let start = change - DAY;
        let end = change + 2 * DAY;

        let Ok(cron) = CronSchedule::parse(&text, zone) else {
            prop_assert_eq!(expected, [0; 0]);
            return Ok(());
        };
        let at = |second| Time::from_second(second).unwrap();
        for now in offsets.iter().map(|offset| change + offset) {
            let (past, future) = expected.split_at(expected.partition_point(|tick| *tick <= now));
            let next = cron
                .next_after(at(now), at(start))
                .map(Time::second)
                .filter(|tick| *tick <= end);
            prop_assert_eq!(next, future.first().copied(), "after {}", at(now));
            let last = cron
                .last_between(at(start), at(now), at(start))
                .map(Time::second);
            prop_assert_eq!(last, past.last().copied(), "before {}", at(now));
            compared.set(compared.get() + usize::from(next.is_some()));
        }
        Ok(())
    });
    result.unwrap();
    let compared = compared.get();
    assert!(compared > 2000, "only {compared} cases had a tick");
}

const PIECES: &[&str] = &[
    "* ",
    "* * * ",
    "1",
    "7",
    "-",
    "/",
    ",",
    "?",
    " ",
    "@every ",
    "s",
    "TZ=",
    "é",
    "99999999999",
];

proptest! {
    #![proptest_config(config(TEXT_CASES))]

    #[test]
    fn any_text_is_refused_or_ticks_in_the_future(text in text_from(PIECES)) {
        if let Ok(cron) = CronSchedule::parse(&text, Tz::UTC) {
            let now = time("2027-01-01T00:00:00Z");
            prop_assert!(cron.next_after(now, now).is_some_and(|next| next > now));
        }
    }
}
