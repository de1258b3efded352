//! Provides mutual TLS that needs no configuration. The leader keeps the certificate authorities in
//! one Secret, and writes the daemons' certificate to another. The chart creates both Secrets
//! empty, so that it renders the same every time.
//!
//! The controller's own certificate is never stored.

mod authority;
mod validity;

use std::path::PathBuf;
use std::sync::Arc;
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

use self::validity::Files;
use crate::runtime::backoff::Backoff;
use crate::runtime::health::Health;
use crate::runtime::{clock, spawner};

const AUTHORITY_SECRET: &str = "faultline-ca";
const DAEMON_SECRET: &str = "faultline-daemon-tls";
const SUBJECT: &str = "Certificates";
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
pub async fn maintain(
    source: Source,
    health: Arc<Health>,
) -> watch::Receiver<Option<ClientTlsConfig>> {
    let (sender, mut receiver) = watch::channel(None);
    spawner::spawn(async move {
        let mut current = Files::new();
        let mut backoff = Backoff::default();
        loop {
            match source.load(&current).await {
                Ok(files) => {
                    health.report(SUBJECT, None);
                    backoff.reset();
                    if files != current {
                        tracing::info!("took up new certificates");
                        sender.send_replace(Some(config(&files)));
                    }
                    current = files;
                    sleep(RESYNC_PERIOD).await;
                }
                Err(error) => {
                    tracing::warn!("cannot renew the certificates: {error:#}");
                    health.report(SUBJECT, Some((format!("{error:#}"), source.fix())));
                    // The receiver is woken, so that start-up does not wait for a certificate that
                    // may never come.
                    if current.is_empty() {
                        sender.send_replace(None);
                    }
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
    fn fix(&self) -> &'static str {
        match self {
            Self::Secrets(_) => {
                "run helm upgrade, which creates a missing Secret and grants the rights to it"
            }
            Self::Folder(_) => {
                "put a valid ca.crt, tls.crt and tls.key in the Secret that \
                 tls.controllerSecret names"
            }
        }
    }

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
                let files = ["ca.crt", "tls.crt", "tls.key"]
                    .into_iter()
                    .map(read)
                    .collect::<anyhow::Result<Files>>()?;
                validity::check_format(&files)
                    .with_context(|| format!("the files in {} are damaged", folder.display()))?;
                return Ok(files);
            }
        };
        let now = clock::now();
        let authorities = update(secrets, AUTHORITY_SECRET, |stored| {
            authority::rotate(stored, now)
        })
        .await?;
        let bundle = authority::bundle(&authorities);
        let is_current = |files: &Files| files.get("ca.crt") == Some(&bundle);
        update(secrets, DAEMON_SECRET, |stored| {
            if is_current(stored) && validity::check_server(stored, DAEMON_NAME, now).is_ok() {
                return Ok(None);
            }
            authority::issue(&authorities, DAEMON_NAME, ServerAuth, now).map(Some)
        })
        .await?;
        if is_current(current) {
            return Ok(current.clone());
        }
        authority::issue(&authorities, CONTROLLER_NAME, ClientAuth, now)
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
