//! What a protocol implements to be served by the proxy.

use std::sync::Arc;

use faultline_proto::definition::Effect;

use super::connection::Server;
use super::datagrams::Datagrams;
use super::pipe::Stream;
use super::state::ProxyContext;

/// A fault's rule for one protocol, and the code that serves that protocol.
pub trait ProxyRule: Sized + Send + Sync + 'static {
    /// Whether the port's UDP traffic is redirected, as well as its TCP traffic.
    const HAS_UDP: bool;
    /// Whether connections to the pod are redirected, as well as those from it.
    const INBOUND: bool;
    /// Whether the connections that were open before the fault are counted.
    const COUNTS_EXISTING: bool;

    fn parse(effect: &Effect) -> anyhow::Result<Self>;

    fn port(&self) -> u16;

    fn resets_existing(&self) -> bool {
        false
    }

    /// Serves one redirected connection, of which `upstream` is the server's side. An error resets
    /// both sides.
    fn serve(
        context: ProxyContext<Self>,
        client: Stream,
        upstream: Stream,
        server: Arc<Server>,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;

    fn serve_datagrams(
        _context: ProxyContext<Self>,
        _datagrams: Datagrams,
    ) -> impl Future<Output = ()> + Send {
        async {}
    }
}
