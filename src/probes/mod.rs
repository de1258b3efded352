//! Runs checks in the background, for the controllers of experiments, Workflows and StatusChecks.

mod guard;
mod health;
mod http;
mod probe;
mod running;

pub use self::guard::Guard;
pub use self::health::Health;
pub use self::probe::Prober;
pub use self::running::RunningChecks;
