//! The TLS client of HTTPS probes.

use std::io;
use std::sync::{Arc, LazyLock};

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{CertificateError, ClientConfig, Error, RootCertStore};

/// Trusts the public CAs. They are compiled in, because the image has no certificate files.
pub static PUBLIC: LazyLock<Option<TlsConnector>> = LazyLock::new(|| {
    connector(RootCertStore {
        roots: webpki_roots::TLS_SERVER_ROOTS.into(),
    })
});

fn connector(roots: RootCertStore) -> Option<TlsConnector> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum algorithms, but needs no C build system"
    )]
    let config = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .ok()?;
    Some(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

/// Returns a client that trusts only these certificates, or `None` if there is no usable one.
pub fn trusting(pem: &[u8]) -> Option<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    Some(roots)
        .filter(|roots| !roots.is_empty())
        .and_then(connector)
}

/// Says why a handshake failed, without quoting the server's certificate.
pub fn explain(error: &io::Error) -> &'static str {
    use CertificateError::{
        BadSignature, Expired, ExpiredContext, NotValidForName, NotValidForNameContext,
        UnknownIssuer,
    };
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(UnknownIssuer | BadSignature)) => {
            "TLS failed: the certificate is from no trusted CA; name its CA in secret.caKey"
        }
        Some(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "TLS failed: the certificate is not for the URL's host"
        }
        Some(Error::InvalidCertificate(Expired | ExpiredContext { .. })) => {
            "TLS failed: the certificate has expired"
        }
        Some(Error::InvalidCertificate(_)) => {
            "TLS failed: the certificate is invalid, or is a CA's own and not a server's"
        }
        _ => "TLS failed: the server broke off, or does not speak TLS",
    }
}
