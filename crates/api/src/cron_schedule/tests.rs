use chrono::{Datelike, Timelike};
use fastrand::Rng;

use super::*;
use crate::testing::{garbage, time};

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

/// Generates a cron field, the values that it stands for, and whether it is a plain `*`.
fn random_field(random: &mut Rng, first: u32, last: u32) -> (String, Vec<u32>, bool) {
    let a = random.u32(first..=last);
    let step = random.usize(2..=7);
    let b = random.u32(a..=last);
    match random.u8(..8) {
        0 => (a.to_string(), vec![a], false),
        1 => (format!("{b},{a}"), vec![a, b], false),
        2 => (format!("{a}-{b}"), (a..=b).collect(), false),
        3 => (
            format!("{a}/{step}"),
            (a..=last).step_by(step).collect(),
            false,
        ),
        4 => (
            format!("*/{step}"),
            (first..=last).step_by(step).collect(),
            false,
        ),
        _ => ("*".into(), (first..=last).collect(), true),
    }
}

#[test]
fn agrees_with_a_clock_watched_minute_by_minute() {
    const DAY: i64 = 86_400;
    let mut random = Rng::with_seed(4);
    let changes = [
        (Tz::UTC, "2028-02-28T00:00:00Z"),
        (Tz::UTC, "2027-12-31T00:00:00Z"),
        (Tz::Europe__Paris, "2027-03-28T01:00:00Z"),
        (Tz::Europe__Paris, "2027-10-31T01:00:00Z"),
        (Tz::America__Santiago, "2027-04-04T03:00:00Z"),
        (Tz::America__Santiago, "2027-09-05T04:00:00Z"),
        (Tz::Australia__Lord_Howe, "2027-04-03T15:00:00Z"),
        (Tz::Australia__Lord_Howe, "2027-10-02T15:30:00Z"),
    ];
    let mut compared = 0;
    for (zone, change) in changes.into_iter().cycle().take(400) {
        let fields = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)]
            .map(|(first, last)| random_field(&mut random, first, last));
        let text = fields.each_ref().map(|field| field.0.as_str()).join(" ");
        let [minute, hour, day, month, weekday] = &fields;
        let matches = |wall: NaiveDateTime| {
            let days = [
                day.1.contains(&wall.day()),
                weekday.1.contains(&wall.weekday().num_days_from_sunday()),
            ];
            let day = if day.2 || weekday.2 {
                days[0] && days[1]
            } else {
                days[0] || days[1]
            };
            day && minute.1.contains(&wall.minute())
                && hour.1.contains(&wall.hour())
                && month.1.contains(&wall.month())
        };

        // With fixed hours, a minute ticks if it takes the wall clock past a match for the first
        // time.
        let start = time(change).second() - DAY;
        let end = time(change).second() + 2 * DAY;
        let wall = |second| {
            DateTime::from_timestamp(second, 0)
                .unwrap()
                .with_timezone(&zone)
                .naive_local()
        };
        let mut reached = wall(start);
        let mut is_tick = |second: &i64| {
            let mut passed = false;
            while reached < wall(*second) {
                reached += TimeDelta::minutes(1);
                passed |= matches(reached);
            }
            if hour.1.len() == 24 {
                matches(wall(*second))
            } else {
                passed
            }
        };
        let expected: Vec<i64> = (start + 60..=end)
            .step_by(60)
            .filter(|second| is_tick(second))
            .collect();

        let Ok(cron) = CronSchedule::parse(&text, zone) else {
            assert_eq!(expected, [0; 0], "{text}");
            continue;
        };
        let at = |second| Time::from_second(second).unwrap();
        for _ in 0..20 {
            let near = if random.bool() { 7200 } else { DAY };
            let now = time(change).second() + random.i64(-near..near);
            let next = cron
                .next_after(at(now), at(start))
                .map(Time::second)
                .filter(|tick| *tick <= end);
            assert_eq!(
                next,
                expected.iter().copied().find(|tick| *tick > now),
                "{text} in {zone} after {}",
                at(now)
            );
            let last = cron
                .last_between(at(start), at(now), at(start))
                .map(Time::second);
            assert_eq!(
                last,
                expected.iter().copied().rfind(|tick| *tick <= now),
                "{text} in {zone} before {}",
                at(now)
            );
            compared += usize::from(next.is_some());
        }
    }
    assert!(compared > 2000, "only {compared} cases had a tick");
}

#[test]
fn any_text_is_refused_or_ticks_in_the_future() {
    let now = time("2027-01-01T00:00:00Z");
    for text in garbage(&[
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
    ]) {
        if let Ok(cron) = CronSchedule::parse(&text, Tz::UTC) {
            assert!(
                cron.next_after(now, now).is_some_and(|next| next > now),
                "{text}"
            );
        }
    }
}
