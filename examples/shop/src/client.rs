//! An HTTP client that keeps its connections in a pool, as most do.

use std::time::Duration;

use anyhow::{Context, ensure};
use axum::http::{Method, Request};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;

#[derive(Clone)]
pub struct Client(legacy::Client<HttpConnector, Empty<Bytes>>);

impl Client {
    pub fn new() -> Self {
        Self(legacy::Client::builder(TokioExecutor::new()).build_http())
    }

    /// Returns the body of a successful response.
    pub async fn call(
        &self,
        method: Method,
        url: &str,
        timeout: Duration,
    ) -> anyhow::Result<String> {
        let request = Request::builder().method(method).uri(url);
        let exchange = async {
            let response = self.0.request(request.body(Empty::new())?).await?;
            let status = response.status();
            let body = response.into_body().collect().await?.to_bytes();
            let text = String::from_utf8_lossy(&body).into_owned();
            ensure!(status.is_success(), "{status} {text}");
            Ok(text)
        };
        let result = tokio::time::timeout(timeout, exchange).await;
        result.ok().context("no answer in time")?
    }
}
