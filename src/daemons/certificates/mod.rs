//! Provides mutual TLS that needs no configuration. The leader keeps the certificate authorities in
//! one Secret, and writes the daemons' certificate to another. The chart creates both Secrets
//! empty, so that it renders the same every time.
//!
//! The controller's own certificate is never stored.

mod authority;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use faultline_client::request;
use faultline_proto::{CONTROLLER_NAME, DAEMON_NAME};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::PostParams;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use self::authority::Files;
use crate::runtime::backoff::Backoff;
use crate::runtime::{clock, spawner};

const AUTHORITY_SECRET: &str = "faultline-ca";
const DAEMON_SECRET: &str = "faultline-daemon-tls";
const RESYNC_PERIOD: Duration = Duration::from_secs(10);

/// Where the certificates come from.
pub enum Source {
    /// The controller issues the certificates, and keeps them in its own Secrets.
    Secrets(Box<Api<Secret>>),
    /// The certificates are in a mounted Secret, which something else renews.
    Folder(PathBuf),
}

/// Keeps the certificates current in the background. It waits only briefly for the first
/// certificate, because recovering a fault through the API server needs none.
pub async fn maintain(source: Source) -> watch::Receiver<Option<ClientTlsConfig>> {
    let (sender, mut receiver) = watch::channel(None);
    spawner::spawn(async move {
        let mut current = Files::new();
        let mut backoff = Backoff::default();
        loop {
            match source.load(&current).await {
                Ok(files) => {
                    if files != current {
                        tracing::info!("took up new certificates");
                        sender.send_replace(Some(config(&files)));
                    }
                    current = files;
                    sleep(RESYNC_PERIOD).await;
                }
                Err(error) => {
                    tracing::warn!("cannot renew the certificates: {error:#}");
                    sleep(backoff.next()).await;
                }
            }
        }
    });
    _ = timeout(RESYNC_PERIOD, receiver.changed()).await;
    receiver
}

fn config(files: &Files) -> ClientTlsConfig {
    let file = |name| files.get(name).map_or("", String::as_str);
    let config = ClientTlsConfig::new()
        .domain_name(DAEMON_NAME)
        .ca_certificate(Certificate::from_pem(file("ca.crt")));
    config.identity(Identity::from_pem(file("tls.crt"), file("tls.key")))
}

impl Source {
    /// Returns the controller's certificate files, which equal `current` unless those are out of
    /// date.
    async fn load(&self, current: &Files) -> anyhow::Result<Files> {
        let secrets = match self {
            Self::Secrets(secrets) => secrets,
            Self::Folder(folder) => {
                let read = |name: &str| {
                    let text = std::fs::read_to_string(folder.join(name));
                    Ok((
                        name.to_owned(),
                        text.with_context(|| {
                            format!("cannot read {name} in {}", folder.display())
                        })?,
                    ))
                };
                return ["ca.crt", "tls.crt", "tls.key"]
                    .into_iter()
                    .map(read)
                    .collect();
            }
        };
        let now = clock::now();
        let authorities = update(secrets, AUTHORITY_SECRET, |stored| {
            authority::rotate(stored, now)
        })
        .await?;
        let renew = |files: &Files, name, purpose| {
            let is_stale = files.get("ca.crt") != Some(&authority::bundle(&authorities));
            is_stale
                .then(|| authority::issue(&authorities, name, purpose, now))
                .transpose()
        };
        update(secrets, DAEMON_SECRET, |stored| {
            renew(stored, DAEMON_NAME, ServerAuth)
        })
        .await?;
        Ok(renew(current, CONTROLLER_NAME, ClientAuth)?.unwrap_or_else(|| current.clone()))
    }
}

/// Returns the Secret's files. If `renew` returns new files, they are stored first.
async fn update(
    secrets: &Api<Secret>,
    name: &str,
    renew: impl FnOnce(&Files) -> anyhow::Result<Option<Files>>,
) -> anyhow::Result<Files> {
    let mut secret = request(secrets.get(name))
        .await
        .with_context(|| format!("cannot read the Secret {name}"))?;
    let data = secret.data.take().into_iter().flatten();
    let stored = data
        .map(|(name, bytes)| (name, String::from_utf8_lossy(&bytes.0).into_owned()))
        .collect();
    let Some(files) = renew(&stored)? else {
        return Ok(stored);
    };
    secret.data = Some(
        files
            .iter()
            .map(|(name, text)| (name.clone(), ByteString(text.clone().into())))
            .collect(),
    );
    request(secrets.replace(name, &PostParams::default(), &secret))
        .await
        .with_context(|| format!("cannot write the Secret {name}"))?;
    Ok(files)
}
