//! The bodies of the fuzz targets, which `scripts/fuzz` runs. This crate is internal.
//!
//! Each body is a `fn(&[u8])` that panics when it finds a bug. The bodies are in this library, and
//! not in `targets/`, so that an ordinary build compiles and lints them without libFuzzer. Those
//! of the daemon are defined in the daemon, because they call its private parsers, and are
//! compiled only for its unit tests and for fuzzing.
//!
//! To add a target called NAME:
//! 1. Export a function NAME from this file.
//! 2. Copy a file in `targets/` to `targets/NAME.rs`, and a `[[bin]]` entry in `Cargo.toml`.
//! 3. Optionally, put valid inputs in `seeds/NAME/` and tokens in `dictionaries/NAME.dict`.

#[cfg(fuzzing)]
pub use chaos_daemon::fuzzing::{control_frame, dns, http, relay_frame, tls_hello};
