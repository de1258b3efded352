//! The controllers of an experiment, which serve every kind of chaos.
//!
//! Each controller is a synchronous function with no I/O, and its file begins with its rule:
//! `duration`, `checks`, `records`, `lapses`, `desired_phase`, `summary`, `verdict`,
//! `chaos_mesh_status` and `deletion`. `decide` runs them in sequence, and `reconciler` carries
//! out the result.

mod abort;
mod chaos_mesh_status;
mod checks;
mod decide;
mod deletion;
mod desired_phase;
mod duration;
mod input;
mod lapses;
mod migration;
mod reconciler;
mod records;
mod summary;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod verdict;
mod victims;

pub use self::reconciler::ExperimentReconciler;
