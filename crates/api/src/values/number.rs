//! Numbers that Chaos Mesh types as strings. A bare integer is read as if it were quoted.

use serde::Deserialize;
use serde_json::Value;

use super::decimal::{scaled, split_number};
use super::inline_schema::schema;
use crate::schema::{rule, unless_stored};

const PERCENT_ADVICE: &str =
    "must be a number from 0 to 100 with no % sign, such as \"25\" or \"0.5\"";
const RATE_ADVICE: &str = "must be a positive number and a unit, such as 10mbit or 100kbps \
    (bit, kbit, mbit, gbit and tbit are bits a second; bps, kbps, mbps, gbps and tbps are bytes)";

fn text(value: Value) -> String {
    if let Value::String(text) = value {
        text
    } else {
        value.to_string()
    }
}

fn percent_rule(or: &str) -> String {
    // Kubernetes 1.30 ignores the length limit of an int-or-string. Every four characters of such a
    // pattern then take 0.3% of a CRD's cost budget for each field, and a Schedule has many.
    let number = r"^\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?$";
    format!(
        "type(self) == int ? self >= 0 && self <= 100 : {or}self.matches(r'{number}') \
         && double(self) <= 100.0"
    )
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Percent {
    /// The percentage as a fraction from 0 to 1.
    pub fraction: f64,
}

schema!(Percent, {
    "x-kubernetes-int-or-string": true,
    "maxLength": 32,
    "x-kubernetes-validations": [{"rule": percent_rule(""), "message": PERCENT_ADVICE}],
});

impl TryFrom<Value> for Percent {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = text(value);
        let exponent = text.split_once(['e', 'E']).unwrap_or_default().1;
        let is_plain = !text.starts_with('-') && exponent.trim_start_matches(['-', '+']).len() <= 2;
        let percent = text
            .parse::<f64>()
            .ok()
            .filter(|percent| is_plain && (0.0..=100.0).contains(percent));
        percent
            .map(|percent| Self {
                fraction: percent / 100.0,
            })
            .ok_or(PERCENT_ADVICE)
    }
}

/// A percentage that may be left empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Correlation(Percent);

schema!(Correlation, {
    "x-kubernetes-int-or-string": true,
    "maxLength": 32,
    "x-kubernetes-validations": [{
        "rule": percent_rule("self == '' || "),
        "message": PERCENT_ADVICE,
    }],
});

impl Correlation {
    /// Returns the correlation as a fraction of at most 0.99. At 1, every packet would be treated
    /// like the first, whatever rate was asked for.
    pub fn fraction(self) -> f64 {
        self.0.fraction.min(0.99)
    }
}

impl TryFrom<Value> for Correlation {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if value == "" {
            Ok(Self::default())
        } else {
            value.try_into().map(Self)
        }
    }
}

/// An integer or a string, kept as text. For the `value` of a selection, the `mode` decides whether
/// it must be a number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub struct Count(pub String);

schema!(Count, {"x-kubernetes-int-or-string": true, "maxLength": 32});

impl From<Value> for Count {
    fn from(value: Value) -> Self {
        Self(text(value))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Rate {
    pub bytes_per_second: u64,
}

schema!(Rate, {
    "type": "string",
    "maxLength": 32,
    "x-kubernetes-validations": [unless_stored(rule(
        "self.matches('^(?i) *([0-9]+[.]?[0-9]*|[.][0-9]+) *[kmgt]?(bit|bps) *$') \
         && [double(self.find('[0-9.]+')) * (self.matches('[sS]') ? 8.0 : 1.0) \
         * {'b': 1.0, 'kb': 1e3, 'mb': 1e6, 'gb': 1e9, 'tb': 1e12}[self.lowerAscii().find('[kmgt]?b')]]\
         .all(bits, bits > 0.999999999 && bits < 1.8446744073709552e19)",
        RATE_ADVICE,
    ))],
});

impl TryFrom<String> for Rate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.to_ascii_lowercase();
        let (number, unit) = split_number(text.trim_matches(' '));
        let bits = [
            ("", 1),
            ("k", 1_000),
            ("m", 1_000_000),
            ("g", 1_000_000_000),
            ("t", 1_000_000_000_000),
        ]
        .into_iter()
        .find_map(|(prefix, factor)| {
            match unit.trim_start_matches(' ').strip_prefix(prefix)? {
                "bit" => scaled(number, factor),
                "bps" => scaled(number, 8 * factor),
                _ => None,
            }
        });
        bits.filter(|bits| *bits > 0)
            .map(|bits| Self {
                bytes_per_second: bits.div_ceil(8),
            })
            .ok_or(RATE_ADVICE)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::property_testing::{TEXT_CASES, config, text_from};

    #[test]
    fn a_percentage_may_be_quoted_or_not() {
        let read = |value: Value| {
            Percent::try_from(value)
                .ok()
                .map(|percent| percent.fraction)
        };
        for (value, fraction) in [
            (json!(25), 0.25),
            (json!("25"), 0.25),
            (json!("0.5"), 0.005),
            (json!("1e2"), 1.0),
        ] {
            assert_eq!(read(value), Some(fraction));
        }
        for value in [
            json!(101),
            json!("100.1"),
            json!("-1"),
            json!("25%"),
            json!(""),
            json!("NaN"),
            json!(null),
        ] {
            assert_eq!(read(value.clone()), None, "{value}");
        }
    }

    #[test]
    fn bps_means_bytes_as_it_does_to_tc() {
        let read = |text: &str| {
            Rate::try_from(text.to_owned())
                .ok()
                .map(|rate| rate.bytes_per_second)
        };
        for (text, bytes) in [
            ("8bit", 1),
            ("1bit", 1),
            ("1Mbit", 125_000),
            ("20 kbps", 20_000),
            ("1.5GBPS", 1_500_000_000),
        ] {
            assert_eq!(read(text), Some(bytes), "{text}");
        }
        for text in [
            "",
            "100",
            "0mbit",
            "-1kbps",
            "1mb",
            "1 mibps",
            "99999999999tbps",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    const PIECES: &[&str] = &["9", "0", "99999999", ".", "t", "k", "bps", "bit", " ", "é"];

    proptest! {
        #![proptest_config(config(TEXT_CASES))]

        #[test]
        fn any_text_is_refused_or_is_a_positive_rate_with_a_unit(text in text_from(PIECES)) {
            if let Ok(rate) = Rate::try_from(text.clone()) {
                prop_assert!(rate.bytes_per_second > 0 && text.contains('b'));
            }
        }
    }

    proptest! {
        #![proptest_config(config(1000))]

        #[test]
        fn a_rate_is_the_same_in_bits_and_in_bytes(kilobytes in 1..1_000_000_000_u64) {
            let expected = Ok(Rate { bytes_per_second: kilobytes * 1000 });
            prop_assert_eq!(Rate::try_from(format!("{kilobytes}kbps")), expected);
            prop_assert_eq!(Rate::try_from(format!("{}kbit", kilobytes * 8)), expected);
        }
    }
}
