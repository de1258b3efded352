//! Connects to a daemon by gRPC over mutual TLS. The traits let the simulation replace the network.

use std::net::SocketAddr;

use anyhow::Context;
use faultline_proto::daemon_client::DaemonClient;
use faultline_proto::{MAX_MESSAGE_BYTES, SyncReply, SyncRequest};
use futures::future::BoxFuture;
use tokio::sync::watch;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

pub trait Dialer: Send + Sync {
    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, anyhow::Result<Box<dyn Connection>>>;
}

pub trait Connection: Send {
    fn sync(&mut self, request: SyncRequest) -> BoxFuture<'_, anyhow::Result<SyncReply>>;

    /// Returns whether the connection should be replaced, as it must be after the certificates
    /// change.
    fn is_outdated(&self) -> bool;
}

/// A dialer that uses the latest certificates for each new connection.
pub struct GrpcDialer(pub watch::Receiver<Option<ClientTlsConfig>>);

struct GrpcConnection {
    client: DaemonClient<Channel>,
    tls: watch::Receiver<Option<ClientTlsConfig>>,
}

impl Dialer for GrpcDialer {
    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, anyhow::Result<Box<dyn Connection>>> {
        Box::pin(async move {
            let mut tls = self.0.clone();
            let config = tls
                .borrow_and_update()
                .clone()
                .context("the controller has no certificate; see its log")?;
            let channel = Endpoint::from_shared(format!("https://{address}"))?
                .tls_config(config)?
                .connect()
                .await?;
            let client = DaemonClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
            Ok(Box::new(GrpcConnection { client, tls }) as Box<dyn Connection>)
        })
    }
}

impl Connection for GrpcConnection {
    fn sync(&mut self, request: SyncRequest) -> BoxFuture<'_, anyhow::Result<SyncReply>> {
        Box::pin(async move { Ok(self.client.sync(request).await?.into_inner()) })
    }

    fn is_outdated(&self) -> bool {
        self.tls.has_changed().unwrap_or(false)
    }
}
