//! The gRPC server.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use faultline_ledger::Ledger;
use faultline_proto::daemon_server::{Daemon, DaemonServer};
use faultline_proto::{CONTROLLER_NAME, MAX_MESSAGE_BYTES, SyncReply, SyncRequest};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::faults::Host;
use crate::{clock, metrics, tls};

/// The kernel ends a fault on time. This interval sets how soon its resources are released, and
/// must let a proxy hear from the daemon before it takes the daemon for hung.
const REAP_INTERVAL: Duration = Duration::from_millis(100);

struct Service {
    node: String,
    ledger: Arc<Mutex<Ledger<Host>>>,
}

#[tonic::async_trait]
impl Daemon for Service {
    async fn sync(&self, request: Request<SyncRequest>) -> Result<Response<SyncReply>, Status> {
        if !tls::is_from_controller(&request) {
            return Err(Status::permission_denied(format!(
                "the certificate is not for {CONTROLLER_NAME}"
            )));
        }
        let request = request.into_inner();
        if request.node != self.node {
            let message = format!("this daemon is on node {}, not {}", self.node, request.node);
            return Err(Status::failed_precondition(message));
        }
        let ledger = self.ledger.clone();
        let started = Instant::now();
        // The task runs to its end even if the caller hangs up, so nothing is left half applied.
        let reply = spawn_blocking(move || ledger.lock().sync(request, clock::now)).await;
        metrics::SYNC_SECONDS.observe(started.elapsed().as_secs_f64());
        reply
            .map(Response::new)
            .map_err(|error| Status::internal(error.to_string()))
    }
}

/// Serves until SIGTERM or SIGINT, then recovers every fault.
pub async fn serve(
    node: String,
    listener: TcpListener,
    tls_dir: &Path,
    ledger: Arc<Mutex<Ledger<Host>>>,
) -> anyhow::Result<()> {
    let service = DaemonServer::new(Service {
        node,
        ledger: ledger.clone(),
    })
    .max_decoding_message_size(MAX_MESSAGE_BYTES);
    tracing::info!(address = %listener.local_addr()?, "listening");

    let mut terminate = signal(SignalKind::terminate())?;
    let result = tokio::select! {
        result = accept(&listener, service, tls_dir) => result,
        result = reap(&ledger) => result,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    ledger.lock().close();
    result
}

/// Accepts connections. New certificates apply to new connections, and open connections carry on.
async fn accept(
    listener: &TcpListener,
    service: DaemonServer<Service>,
    tls_dir: &Path,
) -> anyhow::Result<()> {
    let mut files = tls::CertificateFiles::read(tls_dir)?;
    loop {
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener.try_clone()?)?)
            .with_nodelay(Some(true));
        let server = files.server()?;
        let serving = server.serve_with_incoming(service.clone(), incoming);
        files = tokio::select! {
            result = serving => return result.context("the server stopped"),
            renewed = files.wait_for_change(tls_dir) => renewed,
        };
        tracing::info!("took up new certificates");
    }
}

async fn reap(ledger: &Arc<Mutex<Ledger<Host>>>) -> anyhow::Result<()> {
    loop {
        tokio::time::sleep(REAP_INTERVAL).await;
        let ledger = ledger.clone();
        spawn_blocking(move || ledger.lock().reap(clock::now())).await?;
    }
}
