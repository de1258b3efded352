//! Values that users write as text. Each has a parser, and a CEL rule with the same advice.

mod decimal;
mod duration;
mod external;
mod inline_schema;
mod number;
mod stress;
mod time;

pub(crate) use self::duration::DURATION_PATTERN;
pub use self::duration::{GoDuration, Latency, parse_duration};
pub(crate) use self::external::external_rules;
pub use self::external::{Address, External};
pub use self::number::{Correlation, Count, Percent, Rate};
pub use self::stress::{MemorySize, StressArguments, StressOptions};
pub(crate) use self::stress::{OPTION_VALUES_ADVICE, options_pattern};
pub use self::time::Time;
