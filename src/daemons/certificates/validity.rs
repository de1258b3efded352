//! Checks certificate files as a TLS handshake would, so that damage is found before a handshake
//! fails.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use faultline_api::values::Time;
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use tokio_rustls::rustls::sign::CertifiedKey;

/// The contents of a Secret or a folder, by file name.
pub type Files = BTreeMap<String, String>;

#[allow(
    deprecated,
    reason = "it lacks post-quantum algorithms, but needs no C build system"
)]
fn provider() -> CryptoProvider {
    tokio_rustls::rustls::crypto::ring::default_provider()
}

fn file<'a>(files: &'a Files, name: &str) -> &'a [u8] {
    files.get(name).map_or(&[], String::as_bytes)
}

/// Returns the CAs in a PEM text, of which there must be at least one.
pub fn trusted(pem: &[u8]) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    ensure!(!roots.is_empty(), "it has no certificate");
    Ok(roots)
}

/// Checks that `ca.crt` can be read, and that `tls.key` is the key of `tls.crt`.
pub fn check_format(files: &Files) -> anyhow::Result<()> {
    trusted(file(files, "ca.crt")).context("ca.crt")?;
    let certificate = CertificateDer::from_pem_slice(file(files, "tls.crt")).context("tls.crt")?;
    let key = PrivateKeyDer::from_pem_slice(file(files, "tls.key")).context("tls.key")?;
    CertifiedKey::from_der(vec![certificate], key, &provider()).context("tls.crt and tls.key")?;
    Ok(())
}

/// Checks the format, and that a client that trusts `ca.crt` would accept the server `name` now.
pub fn check_server(files: &Files, name: &str, now: Time) -> anyhow::Result<()> {
    check_format(files)?;
    let roots = Arc::new(trusted(file(files, "ca.crt"))?);
    let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider().into()).build()?;
    let certificate = CertificateDer::from_pem_slice(file(files, "tls.crt"))?;
    let now = UnixTime::since_unix_epoch(now.since(Time::default()));
    verifier.verify_server_cert(&certificate, &[], &name.try_into()?, &[], now)?;
    Ok(())
}
