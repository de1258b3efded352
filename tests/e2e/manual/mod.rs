//! The manual is true: its links lead somewhere, its manifests are valid, and its commands print
//! what it shows.

mod page;
mod pages;
mod terminal;
mod transcript;
mod walkthroughs;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
