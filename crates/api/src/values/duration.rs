//! Durations in Go's syntax. kube's parser is not used, because it accepts `""` and `--1s`, and
//! loses the sign.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use serde::Deserialize;

use super::decimal::{scaled, split_number};
use super::inline_schema::schema;

pub(crate) const DURATION_PATTERN: &str =
    r"(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)";
const DURATION_ADVICE: &str =
    "must be numbers with units, such as 30s, 5m or 1h30m (units: ns, us, ms, s, m, h)";
const LATENCY_ADVICE: &str = "must be a number with a unit, such as 100ms or 1.5s, and at most 24h";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct GoDuration(pub SignedDuration);

schema!(GoDuration, {
    "type": "string",
    "maxLength": 64,
    "x-kubernetes-validations": [{
        // The comparison looks redundant, but CEL's `duration` fails on a value that overflows.
        "rule": format!(
            "self.matches('^[-+]?{DURATION_PATTERN}$') && duration(self) == duration(self)"
        ),
        "message": DURATION_ADVICE,
    }],
});

impl TryFrom<String> for GoDuration {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let nanos = nanoseconds(text.strip_prefix(['-', '+']).unwrap_or(&text))
            .and_then(|nanos| i64::try_from(nanos).ok());
        nanos
            .map(|nanos| Self(SignedDuration::from_nanos(sign * nanos)))
            .ok_or(DURATION_ADVICE)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Latency {
    pub nanos: u64,
}

schema!(Latency, {
    "type": "string",
    "maxLength": 64,
    "x-kubernetes-validations": [{
        "rule": format!(
            "self.matches('^{DURATION_PATTERN}$') && duration(self) <= duration('24h')"
        ),
        "message": LATENCY_ADVICE,
    }],
});

impl TryFrom<String> for Latency {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let nanos = nanoseconds(&text)
            .filter(|nanos| Duration::from_nanos(*nanos) <= Duration::from_hours(24));
        nanos.map(|nanos| Self { nanos }).ok_or(LATENCY_ADVICE)
    }
}

fn nanoseconds(mut text: &str) -> Option<u64> {
    if text == "0" {
        return Some(0);
    }
    let mut total: u64 = 0;
    loop {
        let (number, rest) = split_number(text);
        let (unit, rest) = rest.split_at(
            rest.find(|c: char| c.is_ascii_digit() || c == '.')
                .unwrap_or(rest.len()),
        );
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        total = total.checked_add(scaled(number, unit)?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

/// Parses a duration that must not be negative, as a flag's value is.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    GoDuration::try_from(text.to_owned())?
        .0
        .try_into()
        .map_err(|_| "must not be negative")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::property_testing::{TEXT_CASES, config, text_from};

    fn parse(text: &str) -> Option<i128> {
        GoDuration::try_from(text.to_owned())
            .ok()
            .map(|duration| duration.0.as_nanos())
    }

    #[test]
    fn reads_what_go_reads() {
        const SECOND: i128 = 1_000_000_000;
        for (text, nanos) in [
            ("0", 0),
            ("-0", 0),
            ("5m0s", 300 * SECOND),
            ("1h30m", 5400 * SECOND),
            ("+1.5s", 3 * SECOND / 2),
            ("-.5m", -30 * SECOND),
            ("1.s", SECOND),
            ("3µs2μs1us7ns", 6007),
            ("0.3333333333333333333333h", 1200 * SECOND - 1),
            ("9223372036854775807ns", i64::MAX.into()),
        ] {
            assert_eq!(parse(text), Some(nanos), "{text}");
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in [
            "",
            "-",
            "5",
            "00",
            "1d",
            "1h 30m",
            "--1s",
            "s",
            ".s",
            "1.2.3s",
            "1S",
            "1s0",
            "9223372036854775808ns",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    const PIECES: &[&str] = &["1", "0", "99999999", ".", "h", "m", "s", "µ", "n", " "];

    proptest! {
        #![proptest_config(config(TEXT_CASES))]

        #[test]
        fn any_text_is_refused_or_read_as_the_sum_of_its_parts(text in text_from(PIECES)) {
            if let Some(nanos) = parse(&text).filter(|_| text != "0") {
                prop_assert_eq!(parse(&format!("{text}1ns")), Some(nanos + 1));
            }
        }
    }

    proptest! {
        #![proptest_config(config(1000))]

        #[test]
        fn any_number_of_nanoseconds_is_read_exactly(nanos in 0..=i64::MAX) {
            let seconds = format!("{}.{:09}s", nanos / 1_000_000_000, nanos % 1_000_000_000);
            prop_assert_eq!(parse(&seconds), Some(nanos.into()));
            prop_assert_eq!(parse(&format!("-{nanos}ns")), Some((-nanos).into()));
        }
    }
}
