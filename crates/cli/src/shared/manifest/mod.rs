//! Reads manifests as kubectl does, and remembers the line of each field.

mod document;
mod files;
mod lines;
mod node;
mod parse;
#[cfg(test)]
mod tests;

pub use self::document::Manifest;
pub use self::files::Files;
pub use self::parse::{Malformed, parse};
