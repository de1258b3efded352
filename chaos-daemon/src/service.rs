//! The gRPC server, which talks only to clients that the CA signed for client use.

use std::{net::TcpListener, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use faultline_ledger::Ledger;
use faultline_proto::{
    MAX_MESSAGE_BYTES, SyncReply, SyncRequest,
    daemon_server::{Daemon, DaemonServer},
};
use parking_lot::Mutex;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
};
use tonic::{
    Request, Response, Status,
    transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::{clock, faults::Host};

/// The kernel ends a fault on time. This is only how soon its resources are released.
const REAP_INTERVAL: Duration = Duration::from_millis(500);
const PEER_TIMEOUT: Duration = Duration::from_secs(30);

struct Service {
    node: String,
    ledger: Arc<Mutex<Ledger<Host>>>,
}

#[tonic::async_trait]
impl Daemon for Service {
    async fn sync(&self, request: Request<SyncRequest>) -> Result<Response<SyncReply>, Status> {
        let request = request.into_inner();
        if request.node != self.node {
            let message = format!("this daemon is on node {}, not {}", self.node, request.node);
            return Err(Status::failed_precondition(message));
        }
        let ledger = self.ledger.clone();
        // Runs to its end even if the caller hangs up, so nothing is left half applied.
        spawn_blocking(move || ledger.lock().sync(request, clock::now))
            .await
            .map(Response::new)
            .map_err(|error| Status::internal(error.to_string()))
    }
}

pub fn tls(folder: &Path) -> anyhow::Result<ServerTlsConfig> {
    let read = |name| {
        let path = folder.join(name);
        std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    Ok(ServerTlsConfig::new()
        .identity(Identity::from_pem(read("tls.crt")?, read("tls.key")?))
        .client_ca_root(Certificate::from_pem(read("ca.crt")?))
        .timeout(PEER_TIMEOUT))
}

/// Serves until SIGTERM or SIGINT, then recovers every fault.
pub async fn serve(
    node: String,
    listener: TcpListener,
    tls: ServerTlsConfig,
    ledger: Ledger<Host>,
) -> anyhow::Result<()> {
    let ledger = Arc::new(Mutex::new(ledger));
    let service =
        DaemonServer::new(Service { node, ledger: ledger.clone() }).max_decoding_message_size(MAX_MESSAGE_BYTES);
    listener.set_nonblocking(true)?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
    let server = Server::builder()
        .tls_config(tls)
        .context("cannot use the certificates")?
        .http2_keepalive_interval(Some(PEER_TIMEOUT))
        .serve_with_incoming(service, incoming);

    let mut terminate = signal(SignalKind::terminate())?;
    let result = tokio::select! {
        result = server => result.context("the server stopped"),
        result = reap(&ledger) => result,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    ledger.lock().close();
    result
}

async fn reap(ledger: &Arc<Mutex<Ledger<Host>>>) -> anyhow::Result<()> {
    loop {
        tokio::time::sleep(REAP_INTERVAL).await;
        let ledger = ledger.clone();
        spawn_blocking(move || ledger.lock().reap(clock::now())).await?;
    }
}
