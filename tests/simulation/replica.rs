//! One replica of the real controller, whose every call goes to the simulated world.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use faultline::parts::{
    Connection, Context, DaemonSettings, Dialer, Health, LeaderElection, Settings, spawner, start,
};
use faultline_client::trim;
use faultline_plan::safety::Safety;
use faultline_proto::{SyncReply, SyncRequest};
use futures::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use k8s_openapi::jiff::Timestamp;
use kube::client::Body;
use kube::{Api, Client};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Notify, oneshot};

use crate::api_server::Request;
use crate::process::Process;
use crate::service::Service;

pub const LEASE: Duration = Duration::from_secs(20);
/// How long a replica's other tasks keep running after it has lost the Lease, as they would on
/// another thread.
const EXIT_TIME: Duration = Duration::from_millis(200);

pub type ApiResponse = http::Response<UnsyncBoxBody<Bytes, std::convert::Infallible>>;

#[derive(Clone)]
pub enum CallRequest {
    Api(Request),
    Sync(IpAddr, SyncRequest),
}

pub enum CallResponse {
    Api(ApiResponse),
    Sync(SyncReply),
}

pub struct Call {
    pub replica: usize,
    pub request: CallRequest,
    /// Where the reply goes. Dropping this sender breaks the caller's connection.
    pub reply: Option<oneshot::Sender<CallResponse>>,
}

/// Carries one replica's API requests and daemon calls to the simulated world.
#[derive(Clone)]
struct Transport {
    replica: usize,
    calls: UnboundedSender<Call>,
}

impl Transport {
    async fn call(&self, request: CallRequest) -> Option<CallResponse> {
        let (reply, response) = oneshot::channel();
        self.calls
            .send(Call {
                replica: self.replica,
                request,
                reply: Some(reply),
            })
            .ok()?;
        response.await.ok()
    }

    fn client(&self) -> Client {
        let transport = self.clone();
        let send = move |request: http::Request<Body>| {
            let transport = transport.clone();
            async move {
                let (head, body) = request.into_parts();
                match transport
                    .call(CallRequest::Api(Request::parse(
                        &head,
                        &body.collect_bytes().await?,
                    )))
                    .await
                {
                    Some(CallResponse::Api(response)) => Ok(response),
                    _ => Err(anyhow!("the connection broke")),
                }
            }
        };
        trim::responses(Client::new(tower::service_fn(send), "default"))
    }
}

impl Dialer for Transport {
    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, anyhow::Result<Box<dyn Connection>>> {
        let connection = DaemonConnection {
            transport: self.clone(),
            daemon: address.ip(),
        };
        Box::pin(async move { Ok(Box::new(connection) as Box<dyn Connection>) })
    }
}

struct DaemonConnection {
    transport: Transport,
    daemon: IpAddr,
}

impl Connection for DaemonConnection {
    fn sync(&mut self, request: SyncRequest) -> BoxFuture<'_, anyhow::Result<SyncReply>> {
        Box::pin(async move {
            match self
                .transport
                .call(CallRequest::Sync(self.daemon, request))
                .await
            {
                Some(CallResponse::Sync(reply)) => Ok(reply),
                _ => Err(anyhow!("the connection broke")),
            }
        })
    }

    fn is_outdated(&self) -> bool {
        false
    }
}

pub struct Replica {
    pub process: Process,
    pub terminate: Arc<Notify>,
}

impl Replica {
    pub fn start(
        replica: usize,
        wall_clock: Timestamp,
        calls: UnboundedSender<Call>,
        service: Service,
    ) -> Self {
        let process = Process::new(wall_clock);
        let terminate = Arc::new(Notify::new());
        let transport = Transport { replica, calls };
        let started = Self {
            process: process.clone(),
            terminate: terminate.clone(),
        };
        started.process.spawn(async move {
            let leases = Api::namespaced(transport.client(), "faultline");
            let mut leadership =
                LeaderElection::acquire(leases, &format!("replica-{replica}")).await;
            let client = leadership.term.guard(transport.client());
            let term = leadership.term.clone();
            let daemons = DaemonSettings {
                namespace: "faultline".into(),
                port: 1,
                dialer: Box::new(transport),
                lease: LEASE,
            };
            let health = Arc::<Health>::default();
            let settings = Settings {
                health: health.clone(),
                daemons,
                network: Box::new(service),
                default_zone: chrono_tz::UTC,
                safety: Safety::default(),
                chaos_mesh_namespaces: Vec::new(),
                chaos_mesh_status: false,
                // Nothing depends on these Events, and each would be one more call to fail.
                victim_events: false,
                uninstalling: false,
            };
            let context = Context::new(client, term, settings);
            let shared = context.clone();
            spawner::spawn(async move { start(&shared).await });
            tokio::select! {
                           biased;
                           () = terminate.notified() => {
            context.hand_over().await;
            leadership.release().await;
            }
                           () = leadership.keep(&health) => {}
                       }
            tokio::time::sleep(EXIT_TIME).await;
            process.kill();
        });
        started
    }
}
