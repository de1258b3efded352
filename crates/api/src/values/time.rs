//! A timestamp in a status. Unlike Kubernetes' own `Time`, it keeps fractions of a second.

use std::fmt;
use std::time::Duration;

use k8s_openapi::jiff::{self, SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::inline_schema::schema;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Time(pub Timestamp);

schema!(Time, {"type": "string", "format": "date-time"});

impl Time {
    /// Rounds down to the millisecond, which is all that a status keeps.
    pub fn truncated(timestamp: Timestamp) -> Self {
        Self(Timestamp::from_millisecond(timestamp.as_millisecond()).unwrap_or(timestamp))
    }

    pub fn from_second(second: i64) -> Option<Self> {
        Timestamp::from_second(second).ok().map(Self)
    }

    pub fn second(self) -> i64 {
        self.0.as_second()
    }

    #[must_use]
    pub fn plus(self, duration: impl TryInto<SignedDuration>) -> Self {
        Self(
            self.0
                .saturating_add(duration.try_into().unwrap_or(SignedDuration::MAX))
                .unwrap_or(self.0),
        )
    }

    #[must_use]
    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration).unwrap_or(self.0))
    }

    /// Returns the time elapsed since `earlier`, or zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0
            .duration_since(earlier.0)
            .try_into()
            .unwrap_or_default()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<String> for Time {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.to_string()
    }
}
