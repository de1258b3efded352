//! `faultline controller`

use std::time::Duration;

use anyhow::{Context, bail};
use axum::{Router, routing::get};
use chrono_tz::Tz;
use kube::{Api, Client};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};

use crate::{
    api::{timetable, values::GoDuration},
    cluster::leadership::Leadership,
    controllers,
    nodes::{self, certificates},
};

#[derive(clap::Args)]
pub struct Options {
    /// The namespace that Faultline is installed in
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// This replica's name, for leader election
    #[arg(long, env = "POD_NAME")]
    identity: String,
    /// The daemons' port for gRPC
    #[arg(long, default_value_t = 31767)]
    daemon_port: u16,
    /// The port for /healthz
    #[arg(long, default_value_t = 10080)]
    http_port: u16,
    /// How long a node keeps a fault without hearing from the controller, from 10s to 1h
    #[arg(long, default_value = "60s", value_parser = lease)]
    lease: Duration,
    /// The time zone of Schedules that name none
    #[arg(long, default_value = "UTC", value_parser = timetable::zone)]
    time_zone: Tz,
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
    tracing_subscriber::fmt().with_max_level(options.log_level).init();
    // A task that died would leave its faults renewed for ever. A restart picks them up again.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::abort();
    }));

    // The controllers have a runtime of their own, so that they can neither delay the Lease's
    // renewal nor outlive it.
    let workers = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    Builder::new_current_thread().enable_all().build()?.block_on(lead(options, Workers(Some(workers))))
}

/// Dropping it stops every controller at once.
struct Workers(Option<Runtime>);

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn lead(options: Options, workers: Workers) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster")?;
    let tls = certificates::provision(&Api::namespaced(client.clone(), &options.namespace)).await?;
    serve_health(options.http_port).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut leadership = tokio::select! {
        leadership = Leadership::acquire(Api::namespaced(client.clone(), &options.namespace), &options.identity) => leadership,
        _ = terminate.recv() => return Ok(()),
    };
    let Options { namespace, daemon_port, lease, time_zone, .. } = options;
    let settings = nodes::Settings { namespace, port: daemon_port, tls, epoch: leadership.epoch(), lease };
    tracing::info!(epoch = settings.epoch, "leading");
    let runtime = workers.0.as_ref().context("the controllers have stopped")?;
    let started = runtime.spawn(async move {
        controllers::start(Client::try_default().await?, settings, time_zone).await;
        tracing::info!("every cache has synced");
        std::future::pending::<anyhow::Result<()>>().await
    });

    tokio::select! {
        () = leadership.keep() => bail!("lost the Lease"),
        failed = started => failed?,
        _ = terminate.recv() => {
            drop(workers);
            leadership.release().await;
            Ok(())
        }
    }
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
