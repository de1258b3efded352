//! Runs checks in the background, for the controllers of experiments, Workflows and StatusChecks.

mod guard;
mod handover;
mod health;
mod http;
mod network;
mod probe;
mod prometheus;
mod running;
mod secret;
mod tls;

pub use self::guard::Guard;
pub use self::health::Health;
pub use self::network::{Network, Stream, TcpNetwork};
pub use self::probe::{Prober, ProberSettings};
pub use self::running::RunningChecks;
