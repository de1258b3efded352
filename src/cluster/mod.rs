//! The API server's side: what the controllers read of the cluster, and how they write to it.

pub mod cache;
pub mod depth;
pub mod events;
pub mod fetcher;
pub mod leadership;
pub mod mirror;
pub mod object;
pub mod pod;
pub mod pod_actions;
pub mod pod_failure;
mod resolver;
pub mod service;
pub mod store;
pub mod term;
pub mod view;
pub mod wakers;
pub mod watched_pod;
mod words;

use std::{future::Future, time::Duration};

use anyhow::Context;

/// kube's own limit is minutes, to suit watches.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server refused: {}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("the API server did not answer in {REQUEST_TIMEOUT:?}")]
    Timeout,
    #[error("cannot reach the API server: {0}")]
    Transport(Box<kube::Error>),
}

impl Error {
    /// The HTTP status, if the request certainly had no effect.
    pub fn refusal(&self) -> Option<u16> {
        match self {
            Self::Refused(status) if status.code < 500 => Some(status.code),
            _ => None,
        }
    }

    /// The object was changed, replaced or removed since it was read.
    pub fn is_stale(&self) -> bool {
        matches!(self.refusal(), Some(404 | 409))
    }
}

/// With no retries of its own, so that callers know of every request whose outcome is in doubt.
pub async fn connect() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer()
        .await
        .context("cannot find a cluster")?;
    config.default_retry = false;
    Ok(depth::limited(config.try_into()?))
}

/// Every request but a watch goes through this.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(call)).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(Error::Refused(status)),
        Ok(Err(error)) => Err(Error::Transport(Box::new(error))),
        Err(_) => Err(Error::Timeout),
    }
}

/// Doubles from a few milliseconds up to five seconds.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn next(&mut self) -> Duration {
        self.0 = (self.0 + 1).min(8);
        Duration::from_millis(20 << self.0).min(Duration::from_secs(5))
    }

    pub fn is_retrying(&self) -> bool {
        self.0 > 0
    }

    pub fn reset(&mut self) {
        self.0 = 0;
    }
}
