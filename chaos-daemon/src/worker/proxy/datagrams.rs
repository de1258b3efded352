//! Receives the datagrams that are diverted to a proxy, and sends them on or answers them.
//!
//! A datagram goes on under its client's own address and port. So whatever the server or the
//! network answers goes straight to the client, and the proxy keeps nothing.

use std::io;
use std::net::SocketAddr;

use socket2::{Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use crate::kernel::conntrack::Tuple;
use crate::kernel::nft::IpFamily;
use crate::kernel::raw::{self, RawSocket, UDP};
use crate::kernel::socket_filter;
use crate::worker::Slot;

const HEADER_BYTES: usize = 8;

pub struct Datagrams {
    listener: UdpSocket,
    raw: RawSocket,
    server_port: u16,
}

impl Datagrams {
    pub fn listen(family: IpFamily, slot: Slot, server_port: u16) -> io::Result<Self> {
        let mark = u32::from_ne_bytes(slot.mark());
        let listener = Socket::new(raw::domain(family), Type::DGRAM.nonblocking(), None)?;
        // Only the diverting rule sets the mark, so nobody else can have the proxy send for them.
        listener.attach_filter(&socket_filter::marked(mark))?;
        raw::prepare_to_receive(&listener, family)?;
        listener.bind(&SocketAddr::new(family.unspecified(), 0).into())?;
        let raw = RawSocket::open(family, UDP, &socket_filter::NOTHING)?;
        raw.set_mark(mark)?;
        Ok(Self {
            listener: UdpSocket::from_std(listener.into())?,
            raw,
            server_port,
        })
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    /// Returns the addresses with which the next datagram was sent, and its length.
    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<(Tuple, usize)> {
        let read = || raw::receive(&self.listener, buffer);
        let swapped = self.listener.async_io(Interest::READABLE, read).await?;
        let original = Tuple {
            source: SocketAddr::new(swapped.destination, swapped.source.port()),
            destination: SocketAddr::new(swapped.source.ip(), self.server_port),
        };
        Ok((original, swapped.length))
    }

    /// A datagram that cannot be sent is lost, as it may be anywhere.
    pub fn send(&self, addresses: Tuple, payload: &[u8]) {
        let mut datagram = [&[0; HEADER_BYTES], payload].concat();
        let length = u16::try_from(datagram.len()).unwrap_or_default();
        datagram[4..6].copy_from_slice(&length.to_be_bytes());
        _ = self
            .raw
            .send(addresses.source, addresses.destination, &mut datagram);
    }
}
