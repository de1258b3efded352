//! Runs the relay between two streams in memory, for the tests of both versions of HTTP.

use std::sync::Arc;

use faultline_proto::{HttpFault, HttpMatch};
use tokio::io::{DuplexStream, duplex};
use tokio::sync::{mpsc, watch};

use super::server::Connect;
use super::sniff::sniff;
use super::{HttpRule, relay};
use crate::worker::proxy::pipe::Stream;
use crate::worker::proxy::{ProxyContext, ProxyState};

const BUFFER_BYTES: usize = 8 << 10;
pub const SECOND: u64 = 1_000_000_000;

pub struct Relay {
    /// The server's end of each connection that the proxy opens.
    pub accepted: mpsc::UnboundedReceiver<DuplexStream>,
    pub rule: watch::Sender<Option<Arc<HttpRule>>>,
}

struct Server(mpsc::UnboundedSender<DuplexStream>);

impl Connect for Server {
    async fn connect(&self) -> anyhow::Result<Stream> {
        let (near, far) = duplex(BUFFER_BYTES);
        self.0.send(far)?;
        Ok(Box::new(near))
    }
}

/// Applies the fault to the path `/hit`, and returns the client's end.
pub fn start(fault: &HttpFault) -> (DuplexStream, Relay) {
    let when = Some(HttpMatch {
        path: "/hit".into(),
        probability: 1.0,
        ..HttpMatch::default()
    });
    let fault = HttpFault {
        when,
        ..fault.clone()
    };
    let (rule, latest) = watch::channel(Some(Arc::new(HttpRule::new(&fault).unwrap())));
    let context = ProxyContext {
        state: Arc::new(ProxyState::new()),
        rule: latest,
    };
    let (client, near) = duplex(BUFFER_BYTES);
    let (sender, accepted) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let server = Server(sender);
        let sniffed = sniff(&context, Box::new(near), server.connect().await?).await?;
        relay(context, sniffed.unwrap(), server).await
    });
    (client, Relay { accepted, rule })
}
