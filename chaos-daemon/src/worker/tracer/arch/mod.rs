//! All that differs between x86-64 and arm64: registers, signal frames and machine code.
//!
//! The clock stub has the same layout on both. Its `clock_gettime` is at the start.

#[cfg_attr(target_arch = "aarch64", path = "arm64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;
mod stub;

pub use self::native::*;
pub use self::stub::*;
