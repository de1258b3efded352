//! The connections that were open before the fault, and so do not pass through its proxy.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;

use nix::sys::socket::SockProtocol;

use crate::kernel::netlink::Socket;
use crate::kernel::tcp_sockets::{self, TcpSocket};
use crate::worker::capture::Capture;

pub struct ExistingConnections {
    diagnostics: Socket,
    sockets: HashSet<TcpSocket>,
}

impl ExistingConnections {
    /// This must be called after the redirect starts, and before the proxy accepts anything.
    pub fn find(port: u16, capture: &Capture) -> io::Result<Self> {
        let mut diagnostics = Socket::open(SockProtocol::NetlinkSockDiag)?;
        let backends: HashSet<SocketAddr> = capture
            .sets()
            .flat_map(|(port, set)| {
                set.networks
                    .into_iter()
                    .map(move |host| (host.addr(), port).into())
            })
            .collect();
        let has_port = |socket: &TcpSocket| {
            [socket.local.port(), socket.peer.port()].contains(&port)
                || backends.contains(&socket.peer)
        };
        let sockets = tcp_sockets::established(&mut diagnostics, has_port)?;
        Ok(Self {
            diagnostics,
            sockets: sockets.into_iter().collect(),
        })
    }

    pub fn reset(&mut self) -> io::Result<()> {
        let mut sockets = self.sockets.iter();
        sockets.try_for_each(|socket| tcp_sockets::reset(&mut self.diagnostics, socket))
    }

    /// Returns how many are still open. One with both ends in the pod counts once.
    pub fn count(&mut self) -> io::Result<usize> {
        if !self.sockets.is_empty() {
            let is_old = |socket: &TcpSocket| self.sockets.contains(socket);
            let open = tcp_sockets::established(&mut self.diagnostics, is_old)?;
            self.sockets = open.into_iter().collect();
        }
        let ends =
            |socket: &TcpSocket| (socket.local.min(socket.peer), socket.local.max(socket.peer));
        Ok(self.sockets.iter().map(ends).collect::<HashSet<_>>().len())
    }
}
