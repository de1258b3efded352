//! Asks connection tracking where a redirected flow was going.

use std::io;
use std::net::SocketAddr;

use nix::sys::socket::SockProtocol;
use parking_lot::Mutex;

use crate::kernel::conntrack;
use crate::kernel::netlink::Socket;

pub struct Destinations {
    /// The port whose traffic is redirected.
    port: u16,
    conntrack: Mutex<Socket>,
}

impl Destinations {
    pub fn open(port: u16) -> io::Result<Self> {
        let conntrack = Socket::open(SockProtocol::NetlinkNetFilter)?.into();
        Ok(Self { port, conntrack })
    }

    /// Returns `None` for a flow that was not redirected, so that the proxy relays nothing that is
    /// sent to it directly.
    pub fn find(&self, protocol: u8, local: SocketAddr, peer: SocketAddr) -> Option<SocketAddr> {
        let found =
            conntrack::original_destination(&mut self.conntrack.lock(), protocol, local, peer);
        found
            .ok()
            .filter(|destination| destination.port() == self.port)
    }
}
