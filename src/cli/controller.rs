//! `faultline controller`

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use axum::{Router, routing::get};
use chrono_tz::Tz;
use kube::Api;
use tokio::{
    net::TcpListener,
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};

use crate::{
    api::{timetable, values::GoDuration},
    cluster::{self, leadership::Leadership, term::Term},
    controllers,
    nodes::{
        self,
        certificates::{self, Source},
        dialer::Grpc,
    },
    safety::Safety,
};

#[derive(clap::Args)]
pub struct Options {
    /// The namespace that Faultline is installed in
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    /// This replica's name, for leader election
    #[arg(long, env = "POD_NAME")]
    identity: String,
    /// The daemons' port for gRPC
    #[arg(long, default_value_t = 31767)]
    daemon_port: u16,
    /// A folder with ca.crt, tls.crt and tls.key, in place of certificates of our own making
    #[arg(long, value_name = "FOLDER")]
    tls_dir: Option<PathBuf>,
    /// The port for /healthz
    #[arg(long, default_value_t = 10080)]
    http_port: u16,
    /// How long a node keeps a fault without hearing from the controller, from 10s to 1h
    #[arg(long, default_value = "60s", value_parser = lease)]
    pub lease: Duration,
    /// The time zone of Schedules that name none
    #[arg(long, default_value = "UTC", value_parser = timetable::zone)]
    time_zone: Tz,
    #[command(flatten)]
    safety: Safety,
    /// Do not stand by for a pod that is labelled as Chaos Mesh's controller
    #[arg(long)]
    ignore_chaos_mesh: bool,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    log_level: tracing::Level,
}

fn lease(text: &str) -> Result<Duration, &'static str> {
    let lease = Duration::try_from(GoDuration::try_from(text.to_owned())?.0).unwrap_or_default();
    (Duration::from_secs(10)..=Duration::from_hours(1))
        .contains(&lease)
        .then_some(lease)
        .ok_or("must be from 10s to 1h")
}

pub fn run(options: Options) -> anyhow::Result<()> {
    operate(options, false, async { Ok(()) }, async |_| std::future::pending().await)
}

/// Runs `prepare`, then leads until `work` ends, SIGTERM comes or the Lease is lost.
pub fn operate<Work: Future<Output = anyhow::Result<()>> + Send>(
    options: Options,
    uninstalling: bool,
    prepare: impl Future<Output = anyhow::Result<()>>,
    work: impl FnOnce(Arc<controllers::Context>) -> Work + Send + 'static,
) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_max_level(options.log_level).init();
    // A task that died would leave its faults renewed for ever. A restart picks them up again.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::abort();
    }));

    // The controllers have a runtime of their own, so that they cannot delay the Lease's renewal.
    let workers = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = Builder::new_current_thread().enable_all().build()?.block_on(async {
        prepare.await?;
        serve_health(options.http_port).await?;
        let leases = Api::namespaced(cluster::connect().await?, &options.namespace);
        let mut terminate = signal(SignalKind::terminate())?;
        let mut leadership = tokio::select! {
            leadership = Leadership::acquire(leases, &options.identity) => leadership,
            _ = terminate.recv() => return Ok(()),
        };
        let term = leadership.term.clone();
        tracing::info!(epoch = term.epoch, "leading");
        let working = workers.spawn(async move { work(start(options, term, uninstalling).await?).await });
        let result = tokio::select! {
            () = leadership.keep() => bail!("lost the Lease"),
            result = working => result?,
            _ = terminate.recv() => Ok(()),
        };
        leadership.release().await;
        result
    });
    workers.shutdown_background();
    result
}

async fn start(options: Options, term: Term, uninstalling: bool) -> anyhow::Result<Arc<controllers::Context>> {
    let Options { namespace, daemon_port, lease, time_zone, tls_dir, safety, ignore_chaos_mesh, .. } = options;
    let client = term.guard(cluster::connect().await?);
    let source =
        tls_dir.map_or_else(|| Source::Secrets(Api::namespaced(client.clone(), &namespace).into()), Source::Folder);
    let dialer = Box::new(Grpc(certificates::maintain(source).await));
    let nodes = nodes::Settings { namespace, port: daemon_port, dialer, lease };
    let context = controllers::start(
        client,
        term,
        controllers::Settings {
            nodes,
            default_zone: time_zone,
            safety,
            ignores_chaos_mesh: ignore_chaos_mesh,
            uninstalling,
        },
    )
    .await;
    tracing::info!("every cache has synced");
    Ok(context)
}

async fn serve_health(port: u16) -> anyhow::Result<()> {
    let listener = match TcpListener::bind(("::", port)).await {
        Err(_) => {
            TcpListener::bind(("0.0.0.0", port)).await.with_context(|| format!("cannot listen on port {port}"))?
        }
        Ok(listener) => listener,
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/healthz", get(async || "ok\n"))).into_future());
    Ok(())
}
