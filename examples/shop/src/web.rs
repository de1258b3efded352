//! The web tier. Products have a fallback for when the database is away, and orders have none.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use axum::routing::{get, post};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use crate::client::Client;
use crate::{PORT, unix_seconds};

const ORDER_TIMEOUT: Duration = Duration::from_secs(2);
const BEST_SELLERS: &str = "tea\n";

#[derive(clap::Args)]
pub struct Options {
    /// How long /products waits for the database before it shows the best sellers instead
    #[arg(long, env = "PRODUCTS_TIMEOUT_MS")]
    products_timeout_ms: u64,
}

struct Web {
    client: Client,
    products_timeout: Duration,
    requests: Family<[(&'static str, u16); 1], Counter>,
    registry: Registry,
}

type Response = (StatusCode, String);

impl Web {
    fn respond(&self, status: StatusCode, body: String) -> Response {
        self.requests
            .get_or_create(&[("code", status.as_u16())])
            .inc();
        (status, body)
    }
}

pub fn routes(options: &Options) -> Router {
    let mut web = Web {
        client: Client::new(),
        products_timeout: Duration::from_millis(options.products_timeout_ms),
        requests: Family::default(),
        registry: Registry::default(),
    };
    web.registry
        .register("shop_requests", "Requests answered", web.requests.clone());
    Router::new()
        .route("/products", get(products))
        .route("/orders", post(order))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(web))
}

async fn products(State(web): State<Arc<Web>>) -> Response {
    let url = format!("http://db:{PORT}/products");
    let products = web
        .client
        .call(Method::GET, &url, web.products_timeout)
        .await;
    web.respond(
        StatusCode::OK,
        products.unwrap_or_else(|_| BEST_SELLERS.into()),
    )
}

async fn order(State(web): State<Arc<Web>>) -> Response {
    let url = format!("http://db:{PORT}/orders/{}", unix_seconds());
    match web.client.call(Method::POST, &url, ORDER_TIMEOUT).await {
        Ok(receipt) => web.respond(StatusCode::OK, receipt),
        Err(error) => web.respond(
            StatusCode::BAD_GATEWAY,
            format!("from db: {}", error.root_cause()),
        ),
    }
}

async fn metrics(State(web): State<Arc<Web>>) -> Result<String, StatusCode> {
    let mut text = String::new();
    encode(&mut text, &web.registry).or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(text)
}
