//! A small shop for the tutorial and the recipes to break. `shop.yaml` deploys its parts.

mod client;
mod db;
mod load;
mod web;
mod worker;

use std::time::{SystemTime, UNIX_EPOCH};

use axum::Router;
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// The port of every server, which is also its Service's.
const PORT: u16 = 8080;

#[derive(Parser)]
enum Part {
    /// Serves products and takes orders
    Web(web::Options),
    /// Stores orders on disk, and grants the workers' lease
    Db,
    /// Competes with the other workers to be their leader
    Worker(worker::Options),
    /// Sends requests, and prints how they went
    Load(load::Options),
}

impl Part {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Web(options) => serve(web::routes(&options)).await,
            Self::Db => serve(db::routes()).await,
            Self::Worker(options) => worker::run(&options).await,
            Self::Load(options) => load::run(&options).await,
        }
    }
}

async fn serve(routes: Router) -> anyhow::Result<()> {
    let listener = TcpListener::bind(("::", PORT)).await?;
    Ok(axum::serve(listener, routes).await?)
}

fn unix_seconds() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // A container's first process ignores SIGTERM unless it has a handler.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = Part::parse().run() => result,
        _ = terminate.recv() => Ok(()),
    }
}
