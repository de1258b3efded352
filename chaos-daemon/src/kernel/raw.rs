//! Sends TCP segments and UDP datagrams under any source address, and receives packets together
//! with the address that they were sent to.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use nix::libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use socket2::{Domain, SockFilter, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::nft::IpFamily;
use super::sys;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
/// This holds a burst of a few thousand small packets.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;

pub struct RawSocket {
    socket: AsyncFd<Socket>,
    protocol: u8,
}

/// The addresses and length of a packet that was received. A raw socket gives no source port.
pub struct Received {
    pub source: SocketAddr,
    pub destination: IpAddr,
    pub length: usize,
}

impl RawSocket {
    /// The socket gets a copy of each local packet of this protocol that `filter` accepts.
    pub fn open(family: IpFamily, protocol: u8, filter: &[SockFilter]) -> io::Result<Self> {
        let protocol_number = Some(i32::from(protocol).into());
        let socket = Socket::new(domain(family), Type::RAW.nonblocking(), protocol_number)?;
        socket.attach_filter(filter)?;
        match family {
            IpFamily::V4 => socket.set_ip_transparent_v4(true),
            IpFamily::V6 => socket.set_freebind_v6(true),
        }?;
        prepare_to_receive(&socket, family)?;
        let socket = sys::register(socket, Interest::READABLE)?;
        Ok(Self { socket, protocol })
    }

    pub fn set_mark(&self, mark: u32) -> io::Result<()> {
        self.socket.get_ref().set_mark(mark)
    }

    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<Received> {
        self.socket
            .async_io(Interest::READABLE, |socket| receive(socket, buffer))
            .await
    }

    /// Sends a whole TCP segment or UDP datagram, after filling in its ports and checksum.
    pub fn send(&self, from: SocketAddr, to: SocketAddr, packet: &mut [u8]) -> io::Result<()> {
        address(packet, self.protocol, from, to).ok_or(io::ErrorKind::InvalidInput)?;
        let send = |source| {
            let to = SockaddrStorage::from(SocketAddr::new(to.ip(), 0));
            let socket = self.socket.as_raw_fd();
            let parts = [IoSlice::new(packet)];
            sendmsg(socket, &parts, &[source], MsgFlags::empty(), Some(&to))
        };
        match from.ip() {
            IpAddr::V4(source) => send(ControlMessage::Ipv4PacketInfo(&in_pktinfo {
                ipi_ifindex: 0,
                ipi_spec_dst: in_addr {
                    s_addr: source.to_bits().to_be(),
                },
                ipi_addr: in_addr { s_addr: 0 },
            })),
            IpAddr::V6(source) => send(ControlMessage::Ipv6PacketInfo(&in6_pktinfo {
                ipi6_addr: in6_addr {
                    s6_addr: source.octets(),
                },
                ipi6_ifindex: 0,
            })),
        }?;
        Ok(())
    }
}

pub fn domain(family: IpFamily) -> Domain {
    match family {
        IpFamily::V4 => Domain::IPV4,
        IpFamily::V6 => Domain::IPV6,
    }
}

/// Prepares a raw or UDP socket for [`receive`].
pub fn prepare_to_receive(socket: &impl AsFd, family: IpFamily) -> io::Result<()> {
    setsockopt(socket, sockopt::RcvBufForce, &RECEIVE_BUFFER_BYTES)?;
    match family {
        IpFamily::V4 => setsockopt(socket, sockopt::Ipv4PacketInfo, &true),
        IpFamily::V6 => setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true),
    }?;
    Ok(())
}

pub fn receive(socket: &impl AsRawFd, buffer: &mut [u8]) -> io::Result<Received> {
    let mut control = nix::cmsg_space!(in6_pktinfo);
    let mut parts = [IoSliceMut::new(buffer)];
    let flags = MsgFlags::MSG_DONTWAIT;
    let message =
        recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let destination = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::Ipv4PacketInfo(info) => {
            Some(Ipv4Addr::from_bits(u32::from_be(info.ipi_addr.s_addr)).into())
        }
        ControlMessageOwned::Ipv6PacketInfo(info) => Some(info.ipi6_addr.s6_addr.into()),
        _ => None,
    });
    let source = message.address.and_then(|source| {
        let v4 = source.as_sockaddr_in().map(|v4| (*v4).into());
        v4.or(source.as_sockaddr_in6().map(|v6| (*v6).into()))
    });
    let (source, destination) = source.zip(destination).ok_or(io::ErrorKind::InvalidData)?;
    Ok(Received {
        source,
        destination,
        length: message.bytes,
    })
}

/// Writes the ports and the checksum. Returns `None` if the packet is too short or too long.
fn address(packet: &mut [u8], protocol: u8, from: SocketAddr, to: SocketAddr) -> Option<()> {
    let checksum_at = if protocol == TCP { 16..18 } else { 6..8 };
    packet.get_mut(checksum_at.clone())?.fill(0);
    packet[..2].copy_from_slice(&from.port().to_be_bytes());
    packet[2..4].copy_from_slice(&to.port().to_be_bytes());

    let words = |bytes: &[u8]| -> u64 {
        let word = |pair: &[u8]| u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
        bytes.chunks(2).map(word).map(u64::from).sum()
    };
    let of_address = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => words(&ip.octets()),
        IpAddr::V6(ip) => words(&ip.octets()),
    };
    let length = u16::try_from(packet.len()).ok()?;
    let pseudo_header = of_address(from) + of_address(to) + u64::from(protocol) + u64::from(length);
    // This never gives 0, which in UDP would mean that there is no checksum.
    let checksum = !u16::try_from((pseudo_header + words(packet)) % 0xffff).ok()?;
    packet[checksum_at].copy_from_slice(&checksum.to_be_bytes());
    Some(())
}
