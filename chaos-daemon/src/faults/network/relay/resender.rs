//! Sends the IP packet in a frame as if its program were sending it now, so that it passes the
//! pod's routing, connection tracking and NAT from the start.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::libc::IPPROTO_RAW;
use socket2::{Socket, Type};

use crate::faults::network::netem::ETHERNET_HEADER_BYTES;
use crate::kernel::netns::Netns;
use crate::kernel::nft::IpFamily;
use crate::kernel::raw;

pub struct Resender {
    v4: Socket,
    /// The kernel may have no IPv6.
    v6: Option<Socket>,
}

impl Resender {
    pub fn open(netns: &Netns, mark: [u8; 4]) -> io::Result<Self> {
        let open = |family| {
            let socket = Socket::new(
                raw::domain(family),
                Type::RAW.nonblocking(),
                Some(IPPROTO_RAW.into()),
            )?;
            socket.set_mark(u32::from_ne_bytes(mark)).map(|()| socket)
        };
        netns.open(|| {
            Ok(Self {
                v4: open(IpFamily::V4)?,
                v6: open(IpFamily::V6).ok(),
            })
        })
    }

    pub fn send(&self, frame: &[u8]) -> io::Result<usize> {
        let packet = frame
            .get(ETHERNET_HEADER_BYTES as usize..)
            .unwrap_or_default();
        let (socket, to) = self.route(packet).ok_or(io::ErrorKind::InvalidData)?;
        socket.send_to(packet, &SocketAddr::new(to, 0).into())
    }

    fn route(&self, packet: &[u8]) -> Option<(&Socket, IpAddr)> {
        let destination = |family: IpFamily| packet.get(family.destination_address().0 as usize..);
        if packet.first()? >> 4 == 4 {
            Some((
                &self.v4,
                (*destination(IpFamily::V4)?.first_chunk::<4>()?).into(),
            ))
        } else {
            Some((
                self.v6.as_ref()?,
                (*destination(IpFamily::V6)?.first_chunk::<16>()?).into(),
            ))
        }
    }
}
