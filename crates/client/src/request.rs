//! One request to the API server: its time limit, and what its failure means.

use std::future::Future;
use std::time::Duration;

/// The time limit of one request. kube's own limit is several minutes, to suit watches.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server refused: {}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("the API server did not answer in {0:?}")]
    Timeout(Duration),
    #[error("cannot reach the API server: {0}")]
    Transport(Box<kube::Error>),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            error => Self::Transport(error.into()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        kube::Error::SerdeError(error).into()
    }
}

impl Error {
    /// Returns how long the API server asked the caller to wait, which is zero if it did not ask.
    pub fn retry_after(&self) -> Duration {
        let Self::Refused(status) = self else {
            return Duration::ZERO;
        };
        let seconds = status
            .details
            .as_ref()
            .map(|details| details.retry_after_seconds);
        Duration::from_secs(seconds.unwrap_or(0).into())
    }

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

/// Sends a request with a time limit. Every request except a list or a watch goes through this.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(call)).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Error::Timeout(REQUEST_TIMEOUT)),
    }
}
