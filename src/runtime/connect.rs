//! The operator's connection to the API server.

use anyhow::Context;
use faultline_client::depth;

/// With no retries of its own, so that callers know of every request whose outcome is in doubt.
pub async fn connect() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer()
        .await
        .context("cannot find a cluster")?;
    config.default_retry = false;
    Ok(depth::limited(config.try_into()?))
}
