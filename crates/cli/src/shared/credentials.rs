//! Builds a client that presents the user's credentials, and says why it cannot.

use anyhow::anyhow;
use faultline_client::Error;
use kube::client::{ClientBuilder, ConfigExt};
use kube::config::AuthInfo;
use kube::{Client, Config};
use tower::buffer::BufferLayer;

const VERSION_1_ADVICE: &str = "the kubeconfig's client certificate is X.509 version 1, as MicroK8s \
    issues, and faultline needs version 3: have a new one issued, or use a token from kubectl create token";

pub fn client(config: Config) -> anyhow::Result<Client> {
    build(config).map_err(|error| {
        // The TLS library's error has no type that says this.
        if format!("{error:?}").contains("UnsupportedCertVersion") {
            anyhow!(VERSION_1_ADVICE)
        } else {
            anyhow!(error).context("cannot use the kubeconfig")
        }
    })
}

/// kube would run an exec plugin twice more, to see whether it gives a certificate. So the layer
/// that sends and renews its token is made first, and the plugin is hidden from the rest.
fn build(config: Config) -> kube::Result<Client> {
    let token_layer = match config.auth_info.exec {
        Some(_) => config.auth_layer()?,
        None => None,
    };
    let Some(token_layer) = token_layer else {
        return Client::try_from(config);
    };
    let mut config = config;
    config.auth_info = AuthInfo {
        exec: None,
        token: None,
        token_file: None,
        ..config.auth_info
    };
    Ok(ClientBuilder::try_from(config)?
        // The token's layer needs a service that it can clone.
        .with_layer(&BufferLayer::new(1024))
        .with_layer(&token_layer)
        .build())
}

/// Returns advice if a request failed because its credentials could not be renewed.
pub fn explain(error: &Error) -> Option<String> {
    let Error::Transport(error) = error else {
        return None;
    };
    let cause = match &**error {
        kube::Error::Auth(cause) => cause,
        kube::Error::Service(error) => error.downcast_ref()?,
        _ => return None,
    };
    Some(format!(
        "your credentials cannot be renewed: log in again, or run a kubectl command first ({cause})"
    ))
}
