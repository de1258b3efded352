//! What every controller runs on: the reconcile loop, the cache and its watches, leader election,
//! Events and metrics.

pub mod backoff;
pub mod cache;
pub mod clock;
pub mod connect;
pub mod events;
pub mod family;
pub mod fetcher;
pub mod leadership;
pub mod metrics;
pub mod mirror;
pub mod object;
mod resolver;
pub mod spawner;
pub mod term;
pub mod wakers;
pub mod watched_pod;
