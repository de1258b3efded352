//! `faultline controller`: serves the metrics, waits for the Lease, and runs the controllers while
//! it leads.

use std::sync::{Arc, OnceLock};

use anyhow::bail;
use kube::Api;
use parking_lot::RwLock;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::daemons::certificates::{self, Source};
use crate::daemons::dialer::GrpcDialer;
use crate::options::Options;
use crate::runtime::cache::Cache;
use crate::runtime::connect::connect;
use crate::runtime::leader_election::LeaderElection;
use crate::runtime::metrics;
use crate::runtime::term::Term;
use crate::{controllers, daemons};

/// The port that serves /healthz and /metrics.
const HTTP_PORT: u16 = 10080;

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
            let cache = Arc::<OnceLock<Arc<RwLock<Cache>>>>::default();
            let scraped = cache.clone();
            faultline_telemetry::serve(HTTP_PORT, move || {
                metrics::registry(scraped.get().map(|cache| cache.read()).as_deref())
            })?;
            let leases = Api::namespaced(connect().await?, &options.namespace);
            let mut terminate = signal(SignalKind::terminate())?;
            let mut election = tokio::select! {
                election = LeaderElection::acquire(leases, &options.identity) => election,
                _ = terminate.recv() => return Ok(()),
            };
            let term = election.term.clone();
            tracing::info!(epoch = term.epoch, "leading");
            let working = workers.spawn(async move {
                let context = start(options, term, uninstalling).await?;
                cache.get_or_init(|| context.cache.clone());
                work(context).await
            });
            let result = tokio::select! {
                () = election.keep() => bail!("lost the Lease"),
                result = working => result?,
                _ = terminate.recv() => Ok(()),
            };
            election.release().await;
            result
        });
    workers.shutdown_background();
    result
}

async fn start(
    options: Options,
    term: Term,
    uninstalling: bool,
) -> anyhow::Result<Arc<controllers::Context>> {
    let Options {
        namespace,
        lease,
        time_zone,
        tls_dir,
        safety,
        chaos_mesh_namespaces,
        ..
    } = options;
    let client = term.guard(connect().await?);
    let source = tls_dir.map_or_else(
        || Source::Secrets(Api::namespaced(client.clone(), &namespace).into()),
        Source::Folder,
    );
    let dialer = Box::new(GrpcDialer(certificates::maintain(source).await));
    let daemons = daemons::Settings {
        namespace,
        port: faultline_proto::DAEMON_PORT,
        dialer,
        lease,
    };
    let context = controllers::start(
        client,
        term,
        controllers::Settings {
            daemons,
            default_zone: time_zone,
            safety,
            chaos_mesh_namespaces,
            uninstalling,
        },
    )
    .await;
    tracing::info!("every cache has synced");
    Ok(context)
}
