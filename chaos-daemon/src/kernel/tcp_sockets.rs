//! Lists the open TCP connections of a network namespace, and resets them.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::libc::{AF_INET, AF_INET6, ENOENT, ESTALE};

use super::netlink::{DUMP, Message, Socket};
use super::raw::TCP;

const LIST: u16 = 20;
const DESTROY: u16 = 21;
const ESTABLISHED: u32 = 1 << 1;
const ID_BYTES: usize = 48;

/// One end of a connection. A later socket with the same addresses is not equal to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TcpSocket {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    family: u8,
    id: [u8; ID_BYTES],
}

fn request(kind: u16, flags: u16, family: u8, id: &[u8; ID_BYTES]) -> Message {
    let payload = [&[family, TCP, 0, 0][..], &ESTABLISHED.to_ne_bytes(), id].concat();
    Message::raw(kind, flags, payload)
}

fn parse(answer: &[u8]) -> Option<TcpSocket> {
    let family = *answer.first()?;
    let id: [u8; ID_BYTES] = *answer.get(4..)?.first_chunk()?;
    let end = |port_at: usize, address_at: usize| {
        let address = if i32::from(family) == AF_INET {
            IpAddr::from(*id[address_at..].first_chunk::<4>()?)
        } else {
            IpAddr::from(*id[address_at..].first_chunk::<16>()?)
        };
        let port = u16::from_be_bytes(*id[port_at..].first_chunk()?);
        Some(SocketAddr::new(address.to_canonical(), port))
    };
    Some(TcpSocket {
        local: end(0, 4)?,
        peer: end(2, 20)?,
        family,
        id,
    })
}

pub fn established(
    diagnostics: &mut Socket,
    is_wanted: impl Fn(&TcpSocket) -> bool,
) -> io::Result<Vec<TcpSocket>> {
    let mut found = Vec::new();
    for family in [AF_INET, AF_INET6] {
        let family = u8::try_from(family).map_err(io::Error::other)?;
        diagnostics.exchange(
            &[request(LIST, DUMP, family, &[0; ID_BYTES])],
            0,
            |answer| found.extend(parse(answer).filter(&is_wanted)),
        )?;
    }
    Ok(found)
}

/// The peer gets a reset, and the socket's owner gets `ECONNABORTED`.
pub fn reset(diagnostics: &mut Socket, socket: &TcpSocket) -> io::Result<()> {
    match diagnostics.exchange(&[request(DESTROY, 0, socket.family, &socket.id)], 0, |_| ()) {
        // It has closed meanwhile.
        Err(error) if matches!(error.raw_os_error(), Some(ENOENT | ESTALE)) => Ok(()),
        result => result,
    }
}
