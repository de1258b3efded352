//! Connection tracking: looks up where a redirected flow was going, and deletes such flows.

use std::io;
use std::net::{IpAddr, SocketAddr};

use super::netlink::{Message, Socket, find_attribute, put_attribute};

const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const DUMP: u16 = 0x300;
const NESTED: u16 = 0x8000;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const ADDRESSES: u16 = 1;
const TRANSPORT: u16 = 2;
const PROTOCOL: u16 = 1;
const SOURCE_PORT: u16 = 2;
const DESTINATION_PORT: u16 = 3;
/// The attribute number of a tuple's source address. The destination address has the next number.
const SOURCE_V4: u16 = 1;
const SOURCE_V6: u16 = 3;

/// Builds a request about the flow whose reply direction has the tuple `reply`.
fn flow_request(kind: u16, family: u8, reply: &[u8]) -> Message {
    let mut payload = vec![family, 0, 0, 0];
    put_attribute(&mut payload, REPLY | NESTED, reply);
    Message::raw(kind, 0, payload)
}

fn port(flow: &[u8], tuple: u16, end: u16) -> Option<u16> {
    Some(u16::from_be_bytes(
        find_attribute(flow, &[tuple, TRANSPORT, end])?
            .try_into()
            .ok()?,
    ))
}

/// Where `peer` was sending before its flow was redirected to `local`.
pub fn original_destination(
    netfilter: &mut Socket,
    protocol: u8,
    local: SocketAddr,
    peer: SocketAddr,
) -> io::Result<SocketAddr> {
    let family = if local.is_ipv4() { AF_INET } else { AF_INET6 };
    let source = if local.is_ipv4() {
        SOURCE_V4
    } else {
        SOURCE_V6
    };
    let mut addresses = Vec::new();
    let mut transport = Vec::new();
    let mut reply = Vec::new();
    put_attribute(&mut transport, PROTOCOL, &[protocol]);
    for (end, address_kind, port_kind) in [
        (local, source, SOURCE_PORT),
        (peer, source + 1, DESTINATION_PORT),
    ] {
        match end.ip() {
            IpAddr::V4(ip) => put_attribute(&mut addresses, address_kind, &ip.octets()),
            IpAddr::V6(ip) => put_attribute(&mut addresses, address_kind, &ip.octets()),
        }
        put_attribute(&mut transport, port_kind, &end.port().to_be_bytes());
    }
    put_attribute(&mut reply, ADDRESSES | NESTED, &addresses);
    put_attribute(&mut reply, TRANSPORT | NESTED, &transport);

    let read = |flow: &[u8]| {
        let ip = find_attribute(flow, &[ORIGINAL, ADDRESSES, source + 1])?;
        let ip = <[u8; 4]>::try_from(ip)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(ip).map(IpAddr::from));
        Some(SocketAddr::new(
            ip.ok()?,
            port(flow, ORIGINAL, DESTINATION_PORT)?,
        ))
    };
    let mut found = None;
    netfilter.exchange(&[flow_request(GET, family, &reply)], 0, |answer| {
        found = answer.get(4..).and_then(read)
    })?;
    found.ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// Deletes the flows that were redirected from the port `from` to a (protocol, port) in `to`.
pub fn delete_redirected(netfilter: &mut Socket, from: u16, to: &[(u8, u16)]) -> io::Result<()> {
    let deletion = |answer: &[u8]| {
        let flow = answer.get(4..)?;
        let end = (
            *find_attribute(flow, &[REPLY, TRANSPORT, PROTOCOL])?.first()?,
            port(flow, REPLY, SOURCE_PORT)?,
        );
        let is_ours = to.contains(&end) && port(flow, ORIGINAL, DESTINATION_PORT)? == from;
        is_ours.then(|| {
            Some(flow_request(
                DELETE,
                answer[0],
                find_attribute(flow, &[REPLY])?,
            ))
        })?
    };
    let mut deletions = Vec::new();
    netfilter.exchange(&[Message::raw(GET, DUMP, vec![0; 4])], 0, |answer| {
        deletions.extend(deletion(answer))
    })?;
    for deletion in deletions {
        // Errors are ignored: a flow that has expired meanwhile is as good as deleted.
        _ = netfilter.exchange(&[deletion], 0, |_| ());
    }
    Ok(())
}
