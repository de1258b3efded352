//! Connects again to the server that a redirected connection was going to.

use std::sync::Arc;

use super::tls::UpstreamTls;
use crate::worker::proxy::Server;
use crate::worker::proxy::pipe::Stream;

/// Opens further connections to a server. The fuzz target implements it in memory.
pub trait Connect: Send + Sync + 'static {
    fn connect(&self) -> impl Future<Output = anyhow::Result<Stream>> + Send;
}

pub struct Upstream {
    pub server: Arc<Server>,
    /// Set once the proxy decrypts the client's connection.
    pub tls: Option<UpstreamTls>,
}

impl Connect for Upstream {
    async fn connect(&self) -> anyhow::Result<Stream> {
        let stream = self.server.connect().await?;
        match &self.tls {
            Some(tls) => Ok(Box::pin(tls.connect(stream)).await?.0),
            None => Ok(stream),
        }
    }
}
