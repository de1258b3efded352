//! The operator's connection to the API server.

use anyhow::Context;
use faultline_client::depth;

/// Returns a client that never retries, so that callers learn of every request whose outcome is in
/// doubt.
pub async fn connect() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer()
        .await
        .context("cannot find a cluster")?;
    config.default_retry = false;
    Ok(depth::limited(config.try_into()?))
}
