//! The time for which this controller is certainly the only leader.
//!
//! A process that was frozen wakes with its tasks in any order, so noticing a lost Lease is not
//! enough: every call checks the term as it leaves.

use std::sync::Arc;

use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;

#[derive(Debug, thiserror::Error)]
#[error("this controller no longer leads")]
pub struct NotLeader;

#[derive(Clone)]
pub struct Term {
    /// The epoch is higher than that of every earlier term.
    pub epoch: u64,
    end: Arc<Mutex<Instant>>,
}

impl Term {
    pub fn new(epoch: u64, end: Instant) -> Self {
        Self {
            epoch,
            end: Arc::new(end.into()),
        }
    }

    pub fn end(&self) -> Instant {
        *self.end.lock()
    }

    pub fn set_end(&self, end: Instant) {
        *self.end.lock() = end;
    }

    pub fn check(&self) -> Result<(), NotLeader> {
        if Instant::now() < self.end() {
            Ok(())
        } else {
            Err(NotLeader)
        }
    }

    /// Wraps a client so that it sends nothing once the term is over.
    pub fn guard(&self, client: Client) -> Client {
        let term = self.clone();
        let namespace = client.default_namespace().to_owned();
        let send = move |request| {
            let term = term.clone();
            let client = client.clone();
            async move {
                term.check()?;
                Ok::<_, BoxError>(client.send(request).await?)
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }
}
