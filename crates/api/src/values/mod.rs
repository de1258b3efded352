//! Values that users write as text. Each has a parser, and a CEL rule with the same advice.

mod decimal;
mod duration;
mod external;
mod inline_schema;
mod number;
mod stress;
mod time;

pub(crate) use self::duration::DURATION_PATTERN;
pub use self::{
    duration::{GoDuration, Latency, parse_duration},
    external::{Address, External},
    number::{Correlation, Count, Percent, Rate},
    stress::{MemorySize, StressArguments, StressOptions},
    time::Time,
};
