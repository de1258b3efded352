//! Connects to the server that a redirected connection was going to, as nearly as possible in the
//! way that its client did.

use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};

use super::socket_options;
use crate::kernel::conntrack::Tuple;
use crate::kernel::sys;
use crate::worker::Slot;
use crate::worker::redirect::mirror_mark;

/// The two ends of a redirected connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub client: SocketAddr,
    pub server: SocketAddr,
    /// Whether the server is in this pod, and the client is not.
    is_inbound: bool,
}

impl Route {
    /// `port` is the server's, which a mirrored connection does not show. Returns `None` for a flow
    /// that was not redirected, so that the proxy relays nothing that is sent to it directly.
    pub fn of(original: Tuple, arrived: Tuple, port: u16) -> Option<Self> {
        let client = arrived.source;
        let local = arrived.destination.ip();
        let is_mirrored = original.destination == client && original.source.ip() == local;
        let server = if is_mirrored {
            SocketAddr::new(local, port)
        } else {
            original.destination
        };
        // A connection that leaves the pod is redirected to a loopback address.
        let is_inbound =
            !local.is_loopback() && client.ip() != server.ip() && !client.ip().is_loopback();
        (server.port() != arrived.destination.port()).then_some(Self {
            client,
            server,
            is_inbound,
        })
    }
}

pub struct Dialer {
    slot: Slot,
    /// Reserves the source port of all mirrored connections. With one port, a client that reuses
    /// its own port reopens the same tracked flow, where a second flow would clash with the first.
    mirror: Option<Socket>,
}

impl Dialer {
    pub fn new(slot: Slot, can_mirror: bool) -> io::Result<Self> {
        let reserve = || -> io::Result<Socket> {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.bind(&SocketAddr::from(([0; 4], 0)).into())?;
            socket.set_reuse_address(true).map(|()| socket)
        };
        let mirror = can_mirror.then(reserve).transpose()?;
        Ok(Self { slot, mirror })
    }

    pub async fn connect(&self, route: Route) -> io::Result<TcpStream> {
        if let Some(reserved) = self.mirror.as_ref().filter(|_| route.is_inbound) {
            let port = reserved.local_addr()?.as_socket().map_or(0, |at| at.port());
            let socket = open(route, mirror_mark(self.slot, route.server.port()))?;
            socket.set_reuseaddr(true)?;
            // This fails if the pod only forwards the connection.
            if socket
                .bind(SocketAddr::new(route.server.ip(), port))
                .is_ok()
            {
                match socket.connect(route.client).await {
                    // The last connection from this client's port has not quite gone.
                    Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
                    result => return result,
                }
            }
        }
        let socket = open(route, self.slot.mark())?;
        if !route.is_inbound {
            // The port is left to `connect`, which can use it again toward another server.
            sys::defer_port_choice(&socket)?;
            // This fails if the client has used an address that is not the pod's.
            _ = socket.bind(SocketAddr::new(route.client.ip(), 0));
        }
        socket.connect(route.server).await
    }
}

fn open(route: Route, mark: [u8; 4]) -> io::Result<TcpSocket> {
    let domain = Domain::for_address(route.server);
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    socket.set_mark(u32::from_ne_bytes(mark))?;
    socket_options::set(&socket)?;
    Ok(TcpSocket::from_std_stream(socket.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_leads_to_its_server_only_if_it_was_redirected() {
        let tuple = |text: &str| {
            let (source, destination) = text.split_once('>').unwrap();
            Tuple {
                source: source.parse().unwrap(),
                destination: destination.parse().unwrap(),
            }
        };
        let pod = Some(("10.0.0.1:80", true));
        for (original, arrived, expected) in [
            ("10.0.0.2:5>10.0.0.1:80", "10.0.0.2:5>10.0.0.1:999", pod),
            ("10.0.0.1:7>10.0.0.2:5", "10.0.0.2:5>10.0.0.1:999", pod),
            (
                "10.0.0.1:5>10.0.0.2:80",
                "10.0.0.1:5>127.0.0.1:999",
                Some(("10.0.0.2:80", false)),
            ),
            (
                "127.0.0.6:5>10.0.0.1:80",
                "127.0.0.6:5>10.0.0.1:999",
                Some(("10.0.0.1:80", false)),
            ),
            ("10.0.0.2:5>10.0.0.1:999", "10.0.0.2:5>10.0.0.1:999", None),
        ] {
            let route = Route::of(tuple(original), tuple(arrived), 80);
            assert_eq!(
                route.map(|route| (route.server, route.is_inbound)),
                expected.map(|(server, is_inbound)| (server.parse().unwrap(), is_inbound)),
                "{original}"
            );
        }
    }
}
