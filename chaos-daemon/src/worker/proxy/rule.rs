//! What a protocol implements to be served by the proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use faultline_proto::definition::Effect;
use tokio::net::{TcpStream, UdpSocket};

use super::destinations::Destinations;
use super::state::ProxyContext;

/// A fault's rule for one protocol, and the code that serves that protocol.
pub trait ProxyRule: Sized + Send + Sync + 'static {
    /// Whether the port's UDP traffic is redirected, as well as its TCP traffic.
    const HAS_UDP: bool;
    /// Whether connections to the pod are redirected, as well as those from it.
    const INBOUND: bool;

    fn parse(effect: &Effect) -> anyhow::Result<Self>;

    fn port(&self) -> u16;

    /// Serves one redirected connection. An error resets it.
    fn serve(
        context: ProxyContext<Self>,
        client: TcpStream,
        server: SocketAddr,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;

    fn serve_datagrams(
        _context: ProxyContext<Self>,
        _socket: UdpSocket,
        _destinations: Arc<Destinations>,
    ) -> impl Future<Output = ()> + Send {
        async {}
    }
}
