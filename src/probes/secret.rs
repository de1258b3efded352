//! Reads a probe's headers and CA from a Secret, and keeps them fresh.

use std::collections::BTreeMap;
use std::time::Duration;

use faultline_api::check::ProbeSecret;
use faultline_client::request;
use http::{HeaderMap, HeaderName, HeaderValue};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::tls;

const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
/// A slow API server must not hold up a probe that can use the last answer.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Credentials {
    pub headers: HeaderMap,
    /// The client to use in place of the one that trusts the public CAs.
    pub tls: Option<TlsConnector>,
}

pub struct SecretReader {
    api: Api<Secret>,
    /// The last usable contents, and when they were last asked for.
    last: Option<(Credentials, Instant)>,
}

impl SecretReader {
    pub fn new(api: Api<Secret>) -> Self {
        Self { api, last: None }
    }

    /// An error never quotes the Secret's contents, because errors appear in statuses.
    pub async fn read(&mut self, wanted: Option<&ProbeSecret>) -> Result<Credentials, String> {
        let Some(wanted) = wanted else {
            return Ok(Credentials::default());
        };
        let get = request(self.api.get(&wanted.name));
        let answer = match &mut self.last {
            None => get.await,
            Some((last, asked)) if asked.elapsed() < REFRESH_INTERVAL => return Ok(last.clone()),
            Some((last, asked)) => match timeout(REFRESH_TIMEOUT, get).await {
                Ok(Ok(secret)) => Ok(secret),
                Ok(Err(error)) if matches!(error.refusal(), Some(403 | 404)) => Err(error),
                // An outage of the API server says nothing about the service.
                _ => {
                    *asked = Instant::now();
                    return Ok(last.clone());
                }
            },
        };
        self.last = None;
        let name = &wanted.name;
        let secret = answer.map_err(|error| match error.refusal() {
            Some(404) => format!("the Secret {name} does not exist in this namespace"),
            Some(403) => {
                format!("the controller may not read the Secret {name}: see safety.allowSecrets")
            }
            _ => format!("the Secret {name} cannot be read: {error}"),
        })?;
        let credentials = parse(wanted, &secret.data.unwrap_or_default())?;
        self.last = Some((credentials.clone(), Instant::now()));
        Ok(credentials)
    }
}

fn parse(wanted: &ProbeSecret, data: &BTreeMap<String, ByteString>) -> Result<Credentials, String> {
    let name = &wanted.name;
    let get = |key: &String| {
        data.get(key)
            .ok_or_else(|| format!("the Secret {name} has no key {key}"))
    };
    let mut credentials = Credentials::default();
    for (header, key) in &wanted.headers {
        // A token that was saved from a file usually ends with a line break.
        let value = HeaderValue::from_bytes(get(key)?.0.trim_ascii()).ok();
        let (header, mut value) = (header.parse::<HeaderName>().ok().zip(value))
            .ok_or_else(|| format!("the key {key} of the Secret {name} must hold one line"))?;
        value.set_sensitive(true);
        credentials.headers.append(header, value);
    }
    if let Some(key) = &wanted.ca_key {
        let tls = tls::trusting(&get(key)?.0).ok_or_else(|| {
            format!("the key {key} of the Secret {name} holds no PEM certificate")
        })?;
        credentials.tls = Some(tls);
    }
    Ok(credentials)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_gives_its_values_or_an_error_that_does_not_quote_them() {
        let pem = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
        let data = [
            ("token", "Bearer hunter2\r\n"),
            ("two", "hunter2\nhunter2"),
            ("ca", &*pem.replace('\n', "\r\n")),
        ]
        .map(|(key, value)| (key.to_owned(), ByteString(value.into())))
        .into();
        let read = |header: &str, ca: &str| {
            let wanted = json!({"name": "s", "headers": {"Authorization": header}, "caKey": ca});
            parse(&faultline_api::parse(&wanted).unwrap(), &data)
        };
        let credentials = read("token", "ca").unwrap();
        assert!(
            credentials.headers["authorization"] == "Bearer hunter2" && credentials.tls.is_some()
        );
        for (header, ca, error) in [
            ("absent", "ca", "the Secret s has no key absent"),
            (
                "two",
                "ca",
                "the key two of the Secret s must hold one line",
            ),
            (
                "token",
                "token",
                "the key token of the Secret s holds no PEM certificate",
            ),
        ] {
            assert_eq!(read(header, ca).err().unwrap(), error);
        }
    }
}
