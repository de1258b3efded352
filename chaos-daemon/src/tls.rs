//! Mutual TLS. The daemon accepts only a client whose certificate a trusted CA has signed for
//! client use, under the controller's name.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use faultline_proto::CONTROLLER_NAME;
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use tonic::Request;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

const PEER_TIMEOUT: Duration = Duration::from_secs(30);
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub struct CertificateFiles([Vec<u8>; 3]);

impl CertificateFiles {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let read = |name| {
            let path = folder.join(name);
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self([read("ca.crt")?, read("tls.crt")?, read("tls.key")?]))
    }

    pub fn server(&self) -> anyhow::Result<Server> {
        let [trusted, certificate, key] = &self.0;
        let identity = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
        let tls = identity
            .client_ca_root(Certificate::from_pem(trusted))
            .timeout(PEER_TIMEOUT);
        let server = Server::builder()
            .tls_config(tls)
            .context("cannot use the certificates")?;
        Ok(server.http2_keepalive_interval(Some(PEER_TIMEOUT)))
    }

    /// Waits until the folder holds different files that are valid, and returns them.
    pub async fn wait_for_change(&self, folder: &Path) -> Self {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let changed = Self::read(folder).and_then(|files| {
                if files == *self {
                    return Ok(None);
                }
                files.server()?;
                Ok(Some(files))
            });
            match changed {
                Ok(Some(files)) => return files,
                Ok(None) => {}
                Err(error) => tracing::warn!("keeping the old certificates: {error:#}"),
            }
        }
    }
}

/// Checks the name in the client's certificate, since a CA that the user supplies may sign for many
/// other clients.
pub fn is_from_controller<T>(request: &Request<T>) -> bool {
    let is_named = |certificates: std::sync::Arc<Vec<_>>| {
        let certificate = ParsedCertificate::try_from(certificates.first()?).ok()?;
        verify_server_name(&certificate, &ServerName::try_from(CONTROLLER_NAME).ok()?).ok()
    };
    request.peer_certs().and_then(is_named).is_some()
}
