//! The Workflow controller. `engine` moves the steps and `summary` gives the verdict, both as pure
//! functions. `children` makes the objects match the stored steps, and `nodes` shows the steps as
//! WorkflowNodes.

mod branches;
mod children;
mod conditions;
mod decide;
mod engine;
mod evidence;
mod input;
mod manifest;
mod nodes;
mod progress;
mod reconciler;
mod status_size;
mod summary;
mod task;
#[cfg(test)]
mod tests;
mod watchers;

pub use self::reconciler::WorkflowReconciler;
