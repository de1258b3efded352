//! Terminates a client's TLS with the fault's key, and opens a new TLS session to the real server.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use faultline_proto::HttpTls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::hello::read_hello;
use super::stream::prepend;
use crate::worker::proxy::pipe::Stream;

#[derive(Clone)]
pub struct TlsInterceptor {
    server: ServerConfig,
    certificate: CertificateDer<'static>,
    /// Accepts a real server that presents the fault's own certificate.
    pinned: ClientConfig,
    /// Accepts a real server whose certificate the fault's CA has signed.
    trusting: Option<ClientConfig>,
}

/// The settings for TLS to the real server, with the name and protocols that the client asked for.
#[derive(Clone)]
pub struct UpstreamTls(TlsConnector, ServerName<'static>);

impl UpstreamTls {
    /// Returns the TLS stream, and the ALPN protocol that the server chose.
    pub async fn connect(&self, stream: Stream) -> std::io::Result<(Stream, Option<Vec<u8>>)> {
        let stream = self.0.connect(self.1.clone(), stream).await?;
        let protocol = stream.get_ref().1.alpn_protocol().map(<[u8]>::to_vec);
        Ok((Box::new(stream), protocol))
    }
}

pub enum Interception {
    /// Both streams carry plain text, and `tls` opens further connections to the server.
    Decrypted {
        client: Stream,
        upstream: Stream,
        tls: UpstreamTls,
    },
    /// The client's stream is as it was. `upstream` is `None` if a failed handshake used it up.
    PassThrough {
        client: Stream,
        upstream: Option<Stream>,
    },
}

impl TlsInterceptor {
    pub fn new(tls: &HttpTls) -> anyhow::Result<Self> {
        let certificates = |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        let chain = certificates(&tls.certificate)?;
        let own = chain
            .first()
            .context("certName holds no certificate")?
            .clone();
        let key = PrivateKeyDer::from_pem_slice(&tls.key)
            .ok()
            .context("keyName holds no key")?;
        #[allow(
            deprecated,
            reason = "it lacks post-quantum algorithms, but is the provider \
                      that needs no C build system"
        )]
        let provider = Arc::new(ring::default_provider());
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        let verifier = PinnedVerifier(
            own.clone(),
            server.crypto_provider().signature_verification_algorithms,
        );
        let pinned = client
            .clone()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&tls.authority)?);
        ensure!(
            roots.is_empty() == tls.authority.is_empty(),
            "caName holds no certificate"
        );
        let trusting =
            (!roots.is_empty()).then(|| client.with_root_certificates(roots).with_no_client_auth());
        Ok(Self {
            server,
            certificate: own,
            pinned,
            trusting,
        })
    }

    /// Decrypts the client's connection, if the fault's key can stand in for the real server.
    pub async fn intercept(
        mut self,
        mut client: Stream,
        upstream: Stream,
        server_ip: IpAddr,
    ) -> anyhow::Result<Interception> {
        let (hello_bytes, hello) = read_hello(&mut client).await?;
        let client = prepend(client, hello_bytes);
        let Some(hello) = hello else {
            return Ok(Interception::PassThrough {
                client,
                upstream: Some(upstream),
            });
        };
        let name = hello.server_name.unwrap_or(server_ip.into());
        let is_ours = ParsedCertificate::try_from(&self.certificate)
            .and_then(|ours| verify_server_name(&ours, &name))
            .is_ok();
        let mut config = self.trusting.filter(|_| is_ours).unwrap_or(self.pinned);
        // The real server chooses among the client's protocols.
        config.alpn_protocols = hello.alpn_protocols;
        let tls = UpstreamTls(Arc::new(config).into(), name);
        let Ok((upstream, protocol)) = tls.connect(upstream).await else {
            return Ok(Interception::PassThrough {
                client,
                upstream: None,
            });
        };
        self.server.alpn_protocols = protocol.into_iter().collect();
        let client = TlsAcceptor::from(Arc::new(self.server))
            .accept(client)
            .await?;
        Ok(Interception::Decrypted {
            client: Box::new(client),
            upstream,
            tls,
        })
    }
}

/// Trusts only a server that presents the same certificate as the proxy does in its place.
#[derive(Debug)]
struct PinnedVerifier(CertificateDer<'static>, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for PinnedVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        (*certificate == self.0)
            .then(ServerCertVerified::assertion)
            .ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
