//! Clock skew. Each process gets a stub in its vDSO, which reads the offsets from a shared page.
//!
//! `image` works out the patch for this kernel, and `patching` applies and removes it in one process.
//! `clocks` decides which processes need that, and `pages` publishes the offsets.

mod clocks;
mod frames;
mod image;
mod obstacle;
mod pages;
mod patching;

pub use self::clocks::Clocks;
pub use self::image::has_clock_stub;
