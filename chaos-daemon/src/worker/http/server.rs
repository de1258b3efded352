//! Connects to the server that a redirected connection was going to.

use std::net::SocketAddr;
use std::sync::Arc;

use super::stream::Stream;
use super::tls::UpstreamTls;
use crate::worker::proxy::ProxyState;
use crate::worker::proxy::memory::Limited;

/// Opens further connections to a server. The fuzz target implements it in memory.
pub trait Connect: Send + Sync + 'static {
    fn connect(&self) -> impl Future<Output = anyhow::Result<Stream>> + Send;
}

pub struct Server {
    pub state: Arc<ProxyState>,
    pub address: SocketAddr,
    /// Set once the proxy decrypts the client's connection.
    pub tls: Option<UpstreamTls>,
}

impl Connect for Server {
    async fn connect(&self) -> anyhow::Result<Stream> {
        let stream = Box::new(Limited::new(self.state.connect(self.address).await?)?);
        match &self.tls {
            Some(tls) => Ok(tls.connect(stream).await?.0),
            None => Ok(stream),
        }
    }
}
