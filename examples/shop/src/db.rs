//! The database. It syncs each order to disk, and holds the lease that makes one worker the leader.

use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use parking_lot::Mutex;

use crate::unix_seconds;

const LEASE: Duration = Duration::from_secs(3);
/// Orders expire as signed requests and tokens do, so the two ends' clocks must agree this well.
const MAX_SKEW_SECONDS: u64 = 300;
/// Later orders overwrite earlier ones, so that the shop can run for ever on a small volume.
const KEPT_ORDERS: u64 = 100;

#[derive(Default)]
struct Db {
    orders: AtomicU64,
    /// The worker that last held the lease, and when it renewed it.
    lease: Mutex<Option<(String, Instant)>>,
}

type Response = (StatusCode, String);

pub fn routes() -> Router {
    Router::new()
        .route("/products", get(async || "tea\ncoffee\ncocoa\n"))
        .route("/orders/{sent_at}", post(order))
        .route("/leader", get(leader))
        .route("/leader/{worker}", post(claim_lease))
        .with_state(Arc::default())
}

async fn order(State(db): State<Arc<Db>>, Path(sent_at): Path<u64>) -> Response {
    if sent_at.abs_diff(unix_seconds()) > MAX_SKEW_SECONDS {
        return (StatusCode::FORBIDDEN, "the order has expired".into());
    }
    let number = db.orders.fetch_add(1, Ordering::Relaxed);
    let stored = tokio::task::spawn_blocking(move || store(number)).await;
    match stored.unwrap_or_else(|error| Err(error.into())) {
        Ok(()) => (StatusCode::OK, format!("order {number}\n")),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

/// Writes a new file and then renames it, so that a crash never leaves half of an order.
fn store(number: u64) -> io::Result<()> {
    let path = format!("/data/order-{}", number % KEPT_ORDERS);
    let draft = format!("{path}.new");
    let mut file = File::create(&draft)?;
    writeln!(file, "order {number}")?;
    file.sync_all()?;
    fs::rename(draft, path)
}

async fn leader(State(db): State<Arc<Db>>) -> Response {
    match &*db.lease.lock() {
        Some((holder, renewed)) if renewed.elapsed() < LEASE => (StatusCode::OK, holder.clone()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "no worker leads".into()),
    }
}

/// Grants or renews the lease unless another worker holds it, and returns the holder.
async fn claim_lease(State(db): State<Arc<Db>>, Path(worker): Path<String>) -> String {
    let mut lease = db.lease.lock();
    lease.take_if(|(holder, renewed)| *holder == worker || renewed.elapsed() >= LEASE);
    lease.get_or_insert((worker, Instant::now())).0.clone()
}
