//! The operator's connection to the API server.
//!
//! An API server can vanish without closing its connections. Each pooled connection to it would
//! then cost one request its whole timeout, so the pool is replaced at the first sign of that.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use faultline_client::listing::Reconnect;
use faultline_client::trim;
use kube::client::Body;
use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A request that is given up after this long counts as timed out. One that is given up sooner was
/// only cancelled.
const MIN_TIMEOUT: Duration = Duration::from_secs(3);
/// A new connection may be sent to the server that vanished, and must then fail soon.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns a client that never retries, so that callers learn of every request whose outcome is in
/// doubt.
pub async fn connect() -> anyhow::Result<Client> {
    let mut config = Config::infer().await.context("cannot find a cluster")?;
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let namespace = config.default_namespace.clone();
    let pool = Arc::new(Pool {
        current: Mutex::new(Some(config.clone().try_into()?)),
        config,
    });
    let send = move |request| send(pool.clone(), request);
    Ok(trim::responses(Client::new(
        tower::service_fn(send),
        namespace,
    )))
}

struct Pool {
    config: Config,
    /// The client that owns the pooled connections, or `None` if a new one is due.
    current: Mutex<Option<Client>>,
}

impl Pool {
    fn client(&self, reconnect: bool) -> kube::Result<Client> {
        let mut current = self.current.lock();
        let kept = current.take().filter(|_| !reconnect);
        let client = kept.map_or_else(|| self.config.clone().try_into(), Ok)?;
        Ok(current.insert(client).clone())
    }
}

/// Discards the pool if it is dropped while its request has long gone unanswered.
struct Unanswered {
    pool: Arc<Pool>,
    since: Option<Instant>,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if self
            .since
            .is_some_and(|since| since.elapsed() >= MIN_TIMEOUT)
        {
            *self.pool.current.lock() = None;
        }
    }
}

async fn send(pool: Arc<Pool>, request: http::Request<Body>) -> kube::Result<http::Response<Body>> {
    let client = pool.client(request.extensions().get::<Reconnect>().is_some())?;
    let mut unanswered = Unanswered {
        pool,
        since: Some(Instant::now()),
    };
    let response = client.send(request).await?;
    unanswered.since.take();
    Ok(response)
}
