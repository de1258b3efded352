//! The error for a spec that cannot be used.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// What is wrong with a spec, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec{path}: {problem}")]
pub struct Invalid {
    /// The path of the field below `spec`. It is empty or starts with a dot.
    pub path: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: &str, problem: impl Into<String>) -> Self {
        Self {
            path: String::new(),
            problem: problem.into(),
        }
        .under(field)
    }

    #[must_use]
    pub fn under(mut self, field: &str) -> Self {
        if field.starts_with('[') {
            self.path.insert_str(0, field);
        } else if !matches!(field, "" | ".") {
            self.path = format!(".{field}{}", self.path);
        }
        self
    }
}

pub(crate) fn ensure(holds: bool, field: &str, problem: &str) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err(Invalid::new(field, problem))
    }
}

pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, Invalid> {
    decode(value)
}

/// Parses a `Value` or a reference to one. An owned value is freed as it is read.
pub(crate) fn decode<'de, T: Deserialize<'de>>(
    value: impl Deserializer<'de>,
) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| Invalid::new(&error.path().to_string(), error.inner().to_string()))
}
