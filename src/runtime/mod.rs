//! What every controller runs on: the reconcile loop, the cache and its watches, leader election,
//! Events and metrics.

mod alert_metrics;
pub mod backoff;
pub mod cache;
pub mod clock;
pub mod connect;
pub mod controller;
pub mod events;
pub mod fetcher;
pub mod health;
pub mod leader_election;
pub mod metrics;
pub mod ownership;
pub mod partial_status;
pub mod reconcile;
pub mod reflector;
pub mod resolver;
pub mod share;
pub mod spawner;
pub mod spec_shares;
pub mod term;
pub mod tracked;
pub mod triggers;
mod verdict_metrics;
pub mod victim_events;
pub mod watcher;
