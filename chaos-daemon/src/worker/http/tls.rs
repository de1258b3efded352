//! Ends a client's TLS with the fault's key, and starts it again toward the real server.

use std::sync::Arc;

use anyhow::{Context, ensure};
use faultline_proto::HttpTls;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    client::verify_server_name,
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{Acceptor, ParsedCertificate},
};
use tokio::io::AsyncReadExt;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{HttpRule, ProxyContext, Server, Stream, prepend};

const MAX_HELLO_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct TlsInterceptor {
    server: ServerConfig,
    certificate: CertificateDer<'static>,
    /// For a real server that has the same certificate.
    pinned: ClientConfig,
    /// For one that the CA has signed.
    trusting: Option<ClientConfig>,
}

/// How to speak TLS to the real server as the client would have.
#[derive(Clone)]
pub struct UpstreamTls(TlsConnector, ServerName<'static>);

impl UpstreamTls {
    /// Also gives the protocol that was agreed.
    pub async fn connect(&self, stream: Stream) -> std::io::Result<(Stream, Option<Vec<u8>>)> {
        let stream = self.0.connect(self.1.clone(), stream).await?;
        let protocol = stream.get_ref().1.alpn_protocol().map(<[u8]>::to_vec);
        Ok((Box::new(stream), protocol))
    }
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
            reason = "it lacks post-quantum algorithms, but is the provider that needs no C build system"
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

    /// Returns both connections in the clear, and sets `server.tls`. If we cannot stand in for the
    /// real server, they are returned as they were.
    pub(super) async fn open(
        mut self,
        context: &ProxyContext<HttpRule>,
        mut client: Stream,
        server: &mut Server,
        upstream: Stream,
    ) -> anyhow::Result<(Stream, Stream)> {
        let (from_client, hello) = read_hello(&mut client).await?;
        let client = prepend(client, from_client);
        let Some((name, protocols)) = hello else {
            return Ok((client, upstream));
        };
        let name = name.unwrap_or(server.address.ip().into());
        let is_ours = ParsedCertificate::try_from(&self.certificate)
            .and_then(|ours| verify_server_name(&ours, &name))
            .is_ok();
        // The real server chooses among the client's protocols.
        let mut config = self.trusting.filter(|_| is_ours).unwrap_or(self.pinned);
        config.alpn_protocols = protocols;
        let upstream_tls = UpstreamTls(Arc::new(config).into(), name);
        let Ok((upstream, protocol)) = upstream_tls.connect(upstream).await else {
            return Ok((client, server.connect(context).await?));
        };
        (server.tls, self.server.alpn_protocols) =
            (Some(upstream_tls), protocol.into_iter().collect());
        Ok((
            Box::new(
                TlsAcceptor::from(Arc::new(self.server))
                    .accept(client)
                    .await?,
            ),
            upstream,
        ))
    }
}

/// The name that a client asks for, and its protocols.
type Hello = (Option<ServerName<'static>>, Vec<Vec<u8>>);

/// Also returns what was read.
async fn read_hello(client: &mut Stream) -> std::io::Result<(Vec<u8>, Option<Hello>)> {
    let (mut acceptor, mut from_client, mut parsed) =
        (Acceptor::default(), Vec::with_capacity(4096), 0);
    while from_client.len() < MAX_HELLO_BYTES
        && (parsed < from_client.len() || client.read_buf(&mut from_client).await? > 0)
    {
        parsed += acceptor.read_tls(&mut &from_client[parsed..])?;
        match acceptor.accept() {
            Ok(Some(accepted)) => {
                let hello = accepted.client_hello();
                let name = hello
                    .server_name()
                    .and_then(|name| name.to_owned().try_into().ok());
                return Ok((
                    from_client,
                    Some((
                        name,
                        hello
                            .alpn()
                            .into_iter()
                            .flatten()
                            .map(<[u8]>::to_vec)
                            .collect(),
                    )),
                ));
            }
            Ok(None) => {}
            Err(_) => break,
        }
    }
    Ok((from_client, None))
}

/// Trusts only a server that has the certificate which we present in its place.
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
