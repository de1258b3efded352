//! Logs, health and metrics for both of Faultline's programs. This is not a stable interface.
#![doc(hidden)]
#![allow(clippy::missing_errors_doc)]

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Text,
}

#[derive(clap::Args)]
pub struct Logging {
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    log_level: tracing::Level,
    /// How each line of the log is written
    #[arg(long, value_enum, default_value = "json")]
    log_format: Format,
}

impl Logging {
    /// Starts logging. It also makes a panic abort the process, since a process that lost a task
    /// might keep faults in force for ever.
    pub fn start(&self) {
        // kube logs the whole of a response that it cannot decode, and that may hold secrets.
        let filter = Targets::new()
            .with_default(self.log_level)
            .with_target("kube_client::client", LevelFilter::OFF);
        let logs = tracing_subscriber::fmt().with_max_level(self.log_level);
        match self.log_format {
            Format::Json => logs.json().flatten_event(true).finish().with(filter).init(),
            Format::Text => logs.finish().with(filter).init(),
        }
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!("{panic}");
            std::process::abort();
        }));
    }
}

/// Returns a histogram whose buckets run from a millisecond to about a minute.
#[must_use]
pub fn seconds_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 2.0, 17))
}

/// Listens on both IP families, or on IPv4 alone if the pod has no IPv6.
pub fn listen(port: u16) -> anyhow::Result<TcpListener> {
    let listener =
        TcpListener::bind(("::", port)).or_else(|_| TcpListener::bind(("0.0.0.0", port)));
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Serves `/healthz` and `/metrics` in the background. `registry` is called for each scrape, and
/// may block.
pub fn serve(
    port: u16,
    registry: impl Fn() -> Registry + Send + Sync + 'static,
) -> anyhow::Result<()> {
    serve_with_probes(port, registry, |_| Ok(()))
}

/// One of the kubelet's questions.
#[derive(Clone, Copy)]
pub enum Probe {
    Liveness,
    Readiness,
}

/// Serves as [`serve`] does, and has `answer` decide `/healthz` and `/readyz`. Its error is the
/// body of a 503.
pub fn serve_with_probes(
    port: u16,
    registry: impl Fn() -> Registry + Send + Sync + 'static,
    answer: impl Fn(Probe) -> Result<(), String> + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let route = |probe| {
        let answer = answer.clone();
        get(async move || {
            answer(probe)
                .map(|()| "ok\n")
                .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
        })
    };
    let scrape = Arc::new(move || {
        let mut text = String::new();
        encode(&mut text, &registry())
            .map(|()| text)
            .unwrap_or_default()
    });
    let metrics = async move || {
        let text = tokio::task::spawn_blocking(move || scrape())
            .await
            .unwrap_or_default();
        (
            [(
                CONTENT_TYPE,
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
            )],
            text,
        )
    };
    let routes = Router::new()
        .route("/healthz", route(Probe::Liveness))
        .route("/readyz", route(Probe::Readiness))
        .route("/metrics", get(metrics));
    tokio::spawn(
        axum::serve(tokio::net::TcpListener::from_std(listen(port)?)?, routes).into_future(),
    );
    Ok(())
}
