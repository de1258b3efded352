//! Cron fields, expanded to explicit lists for the `cron` crate to step through.
//!
//! The crate cannot parse the user's text itself, because its dialect silently differs. It numbers
//! weekdays from Sunday as 1, and it needs both day fields to match where cron needs either.

use std::collections::BTreeSet;

use chrono::NaiveDateTime;

pub const ADVICE: &str = "must be five cron fields \
    (minute 0-59, hour 0-23, day 1-31, month 1-12, weekday 0-7), \
    or six with seconds first, such as \"*/15 9-17 * * MON-FRI\"; \
    a descriptor such as @hourly; or an interval such as \"@every 90s\"";

struct Field {
    name: &'static str,
    first: u32,
    last: u32,
    /// The names of the field's values, in order, starting with the name of `first`.
    names: &'static [&'static str],
    /// A regular expression that matches the field's valid numbers.
    numbers: &'static str,
}

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const SUNDAY_AS_SEVEN: u32 = 7;
const FIELDS: [Field; 6] = [
    Field {
        name: "second",
        first: 0,
        last: 59,
        names: &[],
        numbers: "[0-5]?[0-9]",
    },
    Field {
        name: "minute",
        first: 0,
        last: 59,
        names: &[],
        numbers: "[0-5]?[0-9]",
    },
    Field {
        name: "hour",
        first: 0,
        last: 23,
        names: &[],
        numbers: "[01]?[0-9]|2[0-3]",
    },
    Field {
        name: "day",
        first: 1,
        last: 31,
        names: &[],
        numbers: "0?[1-9]|[12][0-9]|3[01]",
    },
    Field {
        name: "month",
        first: 1,
        last: 12,
        names: &MONTHS,
        numbers: "0?[1-9]|1[0-2]",
    },
    Field {
        name: "weekday",
        first: 0,
        last: 6,
        names: &WEEKDAYS,
        numbers: "0?[0-7]",
    },
];

/// Returns a regular expression for five or six cron fields. It does not reject a range that runs
/// backwards.
pub fn pattern() -> String {
    let [second, rest @ ..] = FIELDS.map(|field| {
        let value = [&[field.numbers], field.names].concat().join("|");
        let item = format!("([*?]|({value})(-({value}))?)(/0*[1-9][0-9]{{0,8}})?");
        format!("{item}(,{item})*")
    });
    format!(r"({second}\s+)?{}", rest.join(r"\s+"))
}

#[derive(Default)]
struct Values {
    list: BTreeSet<u32>,
    /// Whether the field was written as `*` or `?` with no step. This decides whether both day
    /// fields must match, or only one.
    unrestricted: bool,
}

impl Field {
    fn parse(&self, text: &str) -> Result<Values, String> {
        let mut values = Values::default();
        for item in text.split(',') {
            self.add(item, &mut values).ok_or_else(|| {
                let Self {
                    name, first, last, ..
                } = self;
                format!(
                    "the {name} {item:?} must be *, a value from {first} to {last} or a rising \
                     range, with an optional /step"
                )
            })?;
        }
        Ok(values)
    }

    fn add(&self, item: &str, values: &mut Values) -> Option<()> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (
                range,
                Some(step.parse::<usize>().ok().filter(|step| *step > 0)?),
            ),
            None => (item, None),
        };
        let (first, last) = match (range, range.split_once('-')) {
            ("*" | "?", _) => {
                values.unrestricted |= step.is_none_or(|step| step == 1);
                (self.first, self.last)
            }
            (_, Some((first, last))) => (self.value(first)?, self.value(last)?),
            (_, None) => self.value(range).map(|first| {
                (
                    first,
                    if step.is_some() {
                        first.max(self.last)
                    } else {
                        first
                    },
                )
            })?,
        };
        values
            .list
            .extend((first..=last).step_by(step.unwrap_or(1)));
        (first <= last).then_some(())
    }

    fn value(&self, text: &str) -> Option<u32> {
        let named = (self.first..)
            .zip(self.names)
            .find(|(_, name)| name.eq_ignore_ascii_case(text));
        let highest = if self.names == WEEKDAYS {
            SUNDAY_AS_SEVEN
        } else {
            self.last
        };
        named
            .map(|(value, _)| value)
            .or(text.parse().ok())
            .filter(|value| (self.first..=highest).contains(value))
    }
}

/// A set of wall-clock times.
#[derive(Debug)]
pub struct Calendar {
    /// There are two schedules when a match of either the day or the weekday is enough.
    schedules: Vec<cron::Schedule>,
    pub every_hour: bool,
}

impl Calendar {
    pub fn parse(fields: &[&str]) -> Result<Self, String> {
        let fields = match *fields {
            [minute, hour, day, month, weekday] => ["0", minute, hour, day, month, weekday],
            _ => fields.try_into().map_err(|_| ADVICE)?,
        };
        let parse = |at: usize| FIELDS[at].parse(fields[at]);
        let second = parse(0)?;
        let minute = parse(1)?;
        let hour = parse(2)?;
        let day = parse(3)?;
        let month = parse(4)?;
        let mut weekday = parse(5)?;
        weekday.list = weekday
            .list
            .iter()
            .map(|weekday| weekday % SUNDAY_AS_SEVEN + 1)
            .collect();

        let list = |values: &Values| {
            values
                .list
                .iter()
                .map(u32::to_string)
                .collect::<Vec<_>>()
                .join(",")
        };
        let days = if day.unrestricted || weekday.unrestricted {
            vec![(list(&day), list(&weekday))]
        } else {
            vec![(list(&day), "*".into()), ("*".into(), list(&weekday))]
        };
        let schedule = |(day, weekday)| {
            format!(
                "{} {} {} {day} {} {weekday}",
                list(&second),
                list(&minute),
                list(&hour),
                list(&month)
            )
            .parse()
        };
        let schedules = days
            .into_iter()
            .map(schedule)
            .collect::<Result<_, cron::error::Error>>();
        Ok(Self {
            schedules: schedules.map_err(|error| error.to_string())?,
            every_hour: hour.list.len() == 24,
        })
    }

    pub fn after(&self, wall: NaiveDateTime) -> Option<NaiveDateTime> {
        // The wall-clock time is passed as UTC, because in other zones the `cron` crate can return
        // a time before `wall`.
        self.schedules
            .iter()
            .filter_map(|schedule| schedule.after(&wall.and_utc()).next())
            .min()
            .map(|next| next.naive_utc())
    }
}
