//! Values that users write as text. Each has a parser, and a CEL rule with the same advice.

mod duration;
mod external;
mod number;
mod stress;
mod time;

pub use self::{
    duration::{DURATION_PATTERN, GoDuration, Latency},
    external::{Address, External},
    number::{Correlation, Count, Percent, Rate},
    stress::{MemorySize, StressArguments, StressOptions},
    time::Time,
};

/// Gives a type a schema that is written out in full wherever the type is used.
macro_rules! schema {
    ($type:ty, $($schema:tt)+) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($($schema)+)
            }
        }
    };
}
use schema;

/// Digits with at most one point, as (whole, fraction).
fn decimal(text: &str) -> Option<(&str, &str)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    (digits.clone().count() > 0 && digits.clone().all(|byte| byte.is_ascii_digit()))
        .then_some((whole, fraction))
}

/// A decimal number times `unit`, rounded down.
fn scaled(text: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = decimal(text)?;
    let whole = if whole.is_empty() {
        0
    } else {
        whole.parse::<u64>().ok()?
    };
    let fraction = fraction
        .bytes()
        .rev()
        .fold(0, |sum, digit| (sum + u64::from(digit - b'0') * unit) / 10);
    whole.checked_mul(unit)?.checked_add(fraction)
}

/// Splits after the digits and points at the start.
fn split_number(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    )
}
