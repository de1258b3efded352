//! A load test, which also plays the shop's customers.

use std::time::{Duration, Instant};

use anyhow::ensure;
use axum::http::Method;

use crate::client::Client;

const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    method: Method,
    url: String,
    /// The number of requests in a round. They are sent one at a time
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    requests: u16,
    /// Exit with 1 if more requests than this fail in a round
    #[arg(long)]
    max_failures: Option<usize>,
    /// Repeat the round for ever
    #[arg(long)]
    forever: bool,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let client = Client::new();
    loop {
        let failures = round(&client, options).await;
        let allowed = options.max_failures.unwrap_or(usize::MAX);
        ensure!(failures <= allowed, "more than {allowed} requests failed");
        if !options.forever {
            return Ok(());
        }
    }
}

/// Prints the result of one round, and returns the number of requests that failed.
async fn round(client: &Client, options: &Options) -> usize {
    let mut times = Vec::new();
    let mut errors = Vec::new();
    for _ in 0..options.requests {
        let start = Instant::now();
        let result = client
            .call(options.method.clone(), &options.url, TIMEOUT)
            .await;
        times.push(start.elapsed());
        errors.extend(result.err());
        tokio::time::sleep(PAUSE).await;
    }
    times.sort();
    let median = times[times.len() / 2].as_millis();
    let failed = errors.len();
    println!(
        "{} ok, {failed} failed, median {median}ms",
        times.len() - failed
    );
    if let Some(error) = errors.last() {
        println!("last error: {}", error.root_cause().to_string().trim());
    }
    failed
}
