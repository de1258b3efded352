//! A real HTTP server in a pod's network, and curl as its client.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::routing::get;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::pod::Pod;
use super::sandbox::{RUNTIME, run};

pub const PORT: u16 = 8080;

/// Stops the server's task when it is dropped.
pub struct ServerGuard(pub JoinHandle<()>);

impl Drop for ServerGuard {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Serves HTTP at the pod's address. `/stream` sends one line and never ends. Any other path
/// returns a description of the request, as JSON.
pub fn serve(pod: &Pod) -> ServerGuard {
    let describe = async |request: Request| {
        let (head, body) = request.into_parts();
        let mut headers: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, value) in &head.headers {
            headers
                .entry(name.as_str())
                .or_default()
                .push(value.to_str().unwrap());
        }
        let body = body.collect().await.unwrap().to_bytes();
        json!({
            "method": head.method.as_str(),
            "uri": head.uri.to_string(),
            "headers": headers,
            "body": String::from_utf8_lossy(&body),
        })
        .to_string()
    };
    let endless = async || {
        Body::from_stream(
            stream::iter([Ok::<_, Infallible>(Bytes::from("first\n"))]).chain(stream::pending()),
        )
    };
    let server = axum::serve(
        pod.listen(PORT),
        Router::new()
            .route("/stream", get(endless))
            .fallback(describe),
    );
    ServerGuard(RUNTIME.spawn(async { server.await.unwrap() }))
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub head: String,
    pub body: String,
    pub seconds: f64,
}

impl Reply {
    pub fn json(&self) -> Value {
        self.body.parse().unwrap()
    }
}

pub fn url(server: &Pod, family: usize, path: &str) -> String {
    format!(
        "http://{}{path}",
        SocketAddr::from((server.ips[family], PORT))
    )
}

pub fn curl(client: &Pod, url: &str, flags: &[&str]) -> Result<Reply, String> {
    let pid = client.processes()[0].to_string();
    let command = [
        "--net",
        "--target",
        &pid,
        "curl",
        "-sSig",
        "--noproxy",
        "*",
        "--max-time",
        "20",
        "-w",
        "\n%{http_code} %{time_total}",
        url,
    ];
    let output = run("nsenter", &[&command[..], flags].concat(), "")?;
    let (head, rest) = output.split_once("\r\n\r\n").unwrap();
    let last = output.rsplit('\n').next().unwrap();
    let (code, seconds) = last.split_once(' ').unwrap();
    let body = rest[..rest.len() - last.len() - 1].into();
    Ok(Reply {
        code: code.parse().unwrap(),
        head: head.to_lowercase(),
        body,
        seconds: seconds.parse().unwrap(),
    })
}
