//! A worker, which asks the database for the lease every second and logs when its role changes.

use std::time::Duration;

use axum::http::Method;

use crate::PORT;
use crate::client::Client;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, env = "HOSTNAME")]
    name: String,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let client = Client::new();
    let url = format!("http://db:{PORT}/leader/{}", options.name);
    let mut last_role = "";
    loop {
        let role = match client.call(Method::POST, &url, INTERVAL).await {
            Ok(holder) if holder == options.name => "leading",
            Ok(_) => "following",
            Err(_) => "cannot reach db, so not leading",
        };
        if role != last_role {
            println!("{role}");
            last_role = role;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
