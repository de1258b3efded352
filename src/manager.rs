//! `faultline controller`: serves the metrics, waits for the Lease, and runs the controllers while
//! it leads.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::bail;
use faultline_telemetry::Probe;
use kube::Api;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use crate::daemons::certificates::{self, Source};
use crate::daemons::dialer::GrpcDialer;
use crate::options::Options;
use crate::probes::TcpNetwork;
use crate::runtime::connect::connect;
use crate::runtime::health::Health;
use crate::runtime::leader_election::LeaderElection;
use crate::runtime::metrics;
use crate::runtime::term::Term;
use crate::{controllers, daemons};

/// The port that serves /healthz, /readyz and /metrics.
const HTTP_PORT: u16 = 10080;
/// The Lease is renewed on another thread, so a leader whose controllers are stuck would keep it.
/// After this long, /healthz fails and the kubelet restarts the container.
const MAX_STALL: Duration = Duration::from_secs(30);

pub fn run(options: Options) -> anyhow::Result<()> {
    run_as_leader(options, false, async { Ok(()) }, async |_| {
        std::future::pending().await
    })
}

/// Runs `prepare`, then leads until `work` ends, SIGTERM comes or the Lease is lost.
pub fn run_as_leader<Work: Future<Output = anyhow::Result<()>> + Send>(
    options: Options,
    uninstalling: bool,
    prepare: impl Future<Output = anyhow::Result<()>>,
    work: impl FnOnce(Arc<controllers::Context>) -> Work + Send + 'static,
) -> anyhow::Result<()> {
    options.logging.start();
    // The controllers have a runtime of their own, so that they cannot delay the Lease's renewal.
    let workers = Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let result = Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            prepare.await?;
            let leading = Arc::<OnceLock<Arc<controllers::Context>>>::default();
            let health = Arc::<Health>::default();
            serve(leading.clone(), health.clone(), &workers)?;
            let leases = Api::namespaced(connect().await?, &options.namespace);
            let mut terminate = signal(SignalKind::terminate())?;
            let mut election = tokio::select! {
                election = LeaderElection::acquire(leases, &options.identity) => election,
                _ = terminate.recv() => return Ok(()),
            };
            let term = election.term.clone();
            tracing::info!(epoch = term.epoch, "leading");
            let shared_health = health.clone();
            let shared_context = leading.clone();
            let working = workers.spawn(async move {
                let context = context(options, term, shared_health, uninstalling).await?;
                shared_context.get_or_init(|| context.clone());
                controllers::start(&context).await;
                tracing::info!("every controller has started");
                work(context).await
            });
            let result = tokio::select! {
                () = election.keep(&health) => bail!("lost the Lease"),
                result = working => result?,
                _ = terminate.recv() => Ok(()),
            };
            if let Some(context) = leading.get() {
                context.hand_over().await;
            }
            election.release().await;
            result
        });
    workers.shutdown_background();
    result
}

/// Serves the metrics and the kubelet's probes.
fn serve(
    leading: Arc<OnceLock<Arc<controllers::Context>>>,
    health: Arc<Health>,
    workers: &Runtime,
) -> anyhow::Result<()> {
    let heartbeat = Arc::new(Mutex::new(Instant::now()));
    let beating = heartbeat.clone();
    workers.spawn(async move {
        loop {
            *beating.lock() = Instant::now();
            sleep(MAX_STALL / 10).await;
        }
    });
    let scraped = health.clone();
    let registry = move || {
        metrics::registry(
            leading.get().map(|context| context.cache.read()).as_deref(),
            &scraped,
        )
    };
    faultline_telemetry::serve_with_probes(HTTP_PORT, registry, move |probe| match probe {
        _ if heartbeat.lock().elapsed() > MAX_STALL => Err("the controllers have stalled".into()),
        Probe::Liveness => Ok(()),
        Probe::Readiness => health.readiness(),
    })
}

async fn context(
    options: Options,
    term: Term,
    health: Arc<Health>,
    uninstalling: bool,
) -> anyhow::Result<Arc<controllers::Context>> {
    let Options {
        namespace,
        lease,
        time_zone,
        tls_dir,
        safety,
        chaos_mesh_namespaces,
        chaos_mesh_status,
        no_victim_events,
        ..
    } = options;
    let client = term.guard(connect().await?);
    let source = tls_dir.map_or_else(
        || Source::Secrets(Api::namespaced(client.clone(), &namespace).into()),
        Source::Folder,
    );
    let dialer = Box::new(GrpcDialer(
        certificates::maintain(source, health.clone()).await,
    ));
    let daemons = daemons::Settings {
        namespace,
        port: faultline_proto::DAEMON_PORT,
        dialer,
        lease,
    };
    let settings = controllers::Settings {
        daemons,
        network: Box::new(TcpNetwork),
        default_zone: time_zone,
        safety,
        chaos_mesh_namespaces,
        chaos_mesh_status,
        victim_events: !no_victim_events,
        uninstalling,
        health,
    };
    Ok(controllers::Context::new(client, term, settings))
}
