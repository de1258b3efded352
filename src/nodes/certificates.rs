//! Mutual TLS with no settings: the controller keeps a CA in one Secret, and writes the daemons'
//! certificate to another. The chart makes both empty, so it renders the same every time.
//!
//! The controller's own certificate is made at each start and never stored. Only it is valid for
//! client use, so one daemon's key cannot command another daemon.

use std::collections::BTreeMap;

use anyhow::Context;
use faultline_proto::DAEMON_NAME;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, api::PostParams};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::cluster::request;

const AUTHORITY_SECRET: &str = "faultline-ca";
const DAEMON_SECRET: &str = "faultline-daemon-tls";

type Files = BTreeMap<String, ByteString>;

fn files<const N: usize>(files: [(&str, String); N]) -> Files {
    files.into_iter().map(|(name, text)| (name.to_owned(), ByteString(text.into()))).collect()
}

fn read<'a>(files: &'a Files, name: &str) -> anyhow::Result<&'a str> {
    files.get(name).and_then(|bytes| str::from_utf8(&bytes.0).ok()).with_context(|| format!("the Secret has no {name}"))
}

fn authority() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Faultline CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// A certificate and its key, in PEM.
fn issue(issuer: &Issuer<KeyPair>, name: &str, purpose: ExtendedKeyUsagePurpose) -> anyhow::Result<(String, String)> {
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.extended_key_usages = vec![purpose];
    let key = KeyPair::generate()?;
    Ok((params.signed_by(&key, issuer)?.pem(), key.serialize_pem()))
}

/// Fills the Secret unless its files are good. Two controllers cannot both, since the write is conditional.
async fn ensure(
    secrets: &Api<Secret>,
    name: &str,
    is_good: impl Fn(&Files) -> bool,
    make: impl FnOnce() -> anyhow::Result<Files>,
) -> anyhow::Result<Files> {
    let mut secret = request(secrets.get(name)).await.with_context(|| format!("cannot read the Secret {name}"))?;
    if !secret.data.as_ref().is_some_and(is_good) {
        secret.data = Some(make()?);
        request(secrets.replace(name, &PostParams::default(), &secret))
            .await
            .with_context(|| format!("cannot write the Secret {name}"))?;
    }
    Ok(secret.data.unwrap_or_default())
}

pub async fn provision(secrets: &Api<Secret>) -> anyhow::Result<ClientTlsConfig> {
    let new_authority = || {
        let key = KeyPair::generate()?;
        Ok(files([("ca.crt", authority().self_signed(&key)?.pem()), ("ca.key", key.serialize_pem())]))
    };
    let stored = ensure(secrets, AUTHORITY_SECRET, |files| !files.is_empty(), new_authority).await?;
    let trusted = read(&stored, "ca.crt")?;
    let issuer = Issuer::new(authority(), KeyPair::from_pem(read(&stored, "ca.key")?)?);

    let new_daemon_files = || {
        let (certificate, key) = issue(&issuer, DAEMON_NAME, ExtendedKeyUsagePurpose::ServerAuth)?;
        Ok(files([("ca.crt", trusted.to_owned()), ("tls.crt", certificate), ("tls.key", key)]))
    };
    ensure(secrets, DAEMON_SECRET, |files| read(files, "ca.crt").is_ok_and(|ca| ca == trusted), new_daemon_files)
        .await?;

    let (certificate, key) = issue(&issuer, "controller.faultline", ExtendedKeyUsagePurpose::ClientAuth)?;
    let config = ClientTlsConfig::new().domain_name(DAEMON_NAME).ca_certificate(Certificate::from_pem(trusted));
    Ok(config.identity(Identity::from_pem(certificate, key)))
}
