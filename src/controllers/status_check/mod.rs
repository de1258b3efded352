//! The StatusCheck controller. It adds each probe to the status, until a threshold is reached or
//! the duration ends.

mod decide;
mod reconciler;

pub use self::reconciler::StatusCheckReconciler;
