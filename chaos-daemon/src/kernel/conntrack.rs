//! Connection tracking: looks up where a redirected TCP flow was going, and deletes such flows.

use std::io;
use std::net::{IpAddr, SocketAddr};

use super::netlink::{DUMP, Message, Socket, find_attribute, put_attribute};
use super::raw::TCP;

const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const NESTED: u16 = 0x8000;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const MARK: u16 = 8;
const ADDRESSES: u16 = 1;
const TRANSPORT: u16 = 2;
const PROTOCOL: u16 = 1;
const SOURCE_PORT: u16 = 2;
const DESTINATION_PORT: u16 = 3;
/// The attribute number of a tuple's source address. The destination address has the next number.
const SOURCE_V4: u16 = 1;
const SOURCE_V6: u16 = 3;

/// The addresses on the packets of one direction of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tuple {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// A tracked flow. Without NAT, each tuple is the reverse of the other.
pub struct Flow {
    pub original: Tuple,
    pub reply: Tuple,
    pub mark: u32,
}

impl Tuple {
    pub fn reversed(self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
        }
    }

    /// Builds a request about the flow that has this tuple in its reply direction.
    fn request(self, kind: u16) -> Message {
        let is_v4 = self.source.is_ipv4();
        let source = if is_v4 { SOURCE_V4 } else { SOURCE_V6 };
        let mut addresses = Vec::new();
        let mut transport = Vec::new();
        put_attribute(&mut transport, PROTOCOL, &[TCP]);
        for (end, address_kind, port_kind) in [
            (self.source, source, SOURCE_PORT),
            (self.destination, source + 1, DESTINATION_PORT),
        ] {
            match end.ip() {
                IpAddr::V4(ip) => put_attribute(&mut addresses, address_kind, &ip.octets()),
                IpAddr::V6(ip) => put_attribute(&mut addresses, address_kind, &ip.octets()),
            }
            put_attribute(&mut transport, port_kind, &end.port().to_be_bytes());
        }
        let mut reply = Vec::new();
        put_attribute(&mut reply, ADDRESSES | NESTED, &addresses);
        put_attribute(&mut reply, TRANSPORT | NESTED, &transport);
        let mut payload = vec![if is_v4 { AF_INET } else { AF_INET6 }, 0, 0, 0];
        put_attribute(&mut payload, REPLY | NESTED, &reply);
        Message::raw(kind, 0, payload)
    }

    fn parse(tuple: &[u8]) -> Option<Self> {
        let end = |next: u16, port_kind: u16| {
            let address = |kind| find_attribute(tuple, &[ADDRESSES, kind + next]);
            let ip = match address(SOURCE_V4) {
                Some(v4) => IpAddr::from(*v4.first_chunk::<4>()?),
                None => IpAddr::from(*address(SOURCE_V6)?.first_chunk::<16>()?),
            };
            let port = find_attribute(tuple, &[TRANSPORT, port_kind])?.first_chunk()?;
            Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
        };
        (find_attribute(tuple, &[TRANSPORT, PROTOCOL])? == [TCP]).then_some(Self {
            source: end(0, SOURCE_PORT)?,
            destination: end(1, DESTINATION_PORT)?,
        })
    }
}

fn parse(answer: &[u8]) -> Option<Flow> {
    let attribute = |kind| find_attribute(answer.get(4..)?, &[kind]);
    let mark = attribute(MARK).and_then(<[u8]>::first_chunk);
    Some(Flow {
        original: Tuple::parse(attribute(ORIGINAL)?)?,
        reply: Tuple::parse(attribute(REPLY)?)?,
        mark: mark.map_or(0, |mark| u32::from_be_bytes(*mark)),
    })
}

/// Returns the addresses with which a flow was sent, given those with which it arrived.
pub fn original(netfilter: &mut Socket, arrived: Tuple) -> io::Result<Tuple> {
    let mut found = None;
    netfilter.exchange(&[arrived.reversed().request(GET)], 0, |answer| {
        found = parse(answer)
    })?;
    Ok(found.ok_or(io::ErrorKind::NotFound)?.original)
}

/// Errors are ignored: a flow that has expired meanwhile is as good as deleted.
pub fn delete(netfilter: &mut Socket, arrived: Tuple) {
    _ = netfilter.exchange(&[arrived.reversed().request(DELETE)], 0, |_| ());
}

pub fn delete_all(netfilter: &mut Socket, is_stale: impl Fn(&Flow) -> bool) -> io::Result<()> {
    let mut stale = Vec::new();
    netfilter.exchange(&[Message::raw(GET, DUMP, vec![0; 4])], 0, |answer| {
        stale.extend(parse(answer).filter(&is_stale))
    })?;
    for flow in stale {
        delete(netfilter, flow.reply.reversed());
    }
    Ok(())
}
