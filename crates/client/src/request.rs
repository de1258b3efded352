//! One request to the API server: its time limit, and what its failure means.

use std::future::Future;
use std::time::Duration;

/// The time limit of one request. kube's own limit is several minutes, to suit watches.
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
    /// Returns the HTTP status code, if the request certainly had no effect.
    pub fn refusal(&self) -> Option<u16> {
        match self {
            Self::Refused(status) if status.code < 500 => Some(status.code),
            _ => None,
        }
    }

    /// Whether the object was changed, replaced or removed since it was read.
    pub fn is_stale(&self) -> bool {
        matches!(self.refusal(), Some(404 | 409))
    }
}

/// Sends a request with a time limit. Every request except a watch goes through this function.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(call)).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(Error::Refused(status)),
        Ok(Err(error)) => Err(Error::Transport(Box::new(error))),
        Err(_) => Err(Error::Timeout),
    }
}
