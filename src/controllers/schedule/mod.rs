//! The Schedule controller. `decide` is a pure function, and `shell` carries out what it says.

mod child;
mod decide;
mod reconciler;
#[cfg(test)]
mod tests;

pub use self::reconciler::run;
