//! Lists the TCP connections and listeners of a network namespace, and resets connections.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::libc::{AF_INET, AF_INET6, ENOENT, ESTALE};

use super::netlink::{DUMP, Message, Socket, find_attribute};
use super::raw::TCP;

const LIST: u16 = 20;
const DESTROY: u16 = 21;
const ESTABLISHED: u32 = 1 << 1;
const LISTENING: u32 = 1 << 10;
const ID_BYTES: usize = 48;

/// One end of a connection. A later socket with the same addresses is not equal to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TcpSocket {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    family: u8,
    id: [u8; ID_BYTES],
}

/// A socket that listens, and what tells its packets from those of other programs.
pub struct TcpListener {
    pub port: u16,
    pub uid: u32,
    pub mark: u32,
}

fn request(kind: u16, flags: u16, family: u8, states: u32, id: &[u8; ID_BYTES]) -> Message {
    let payload = [&[family, TCP, 0, 0][..], &states.to_ne_bytes(), id].concat();
    Message::raw(kind, flags, payload)
}

fn list<T>(
    diagnostics: &mut Socket,
    states: u32,
    read: impl Fn(&[u8]) -> Option<T>,
) -> io::Result<Vec<T>> {
    let mut found = Vec::new();
    for family in [AF_INET, AF_INET6] {
        let family = u8::try_from(family).map_err(io::Error::other)?;
        let request = request(LIST, DUMP, family, states, &[0; ID_BYTES]);
        diagnostics.exchange(&[request], 0, |answer| found.extend(read(answer)))?;
    }
    Ok(found)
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
    list(diagnostics, ESTABLISHED, |answer| {
        parse(answer).filter(&is_wanted)
    })
}

pub fn listeners(diagnostics: &mut Socket) -> io::Result<Vec<TcpListener>> {
    const UID_OFFSET: usize = 64;
    const ATTRIBUTES_OFFSET: usize = 72;
    const MARK: u16 = 15;
    list(diagnostics, LISTENING, |answer| {
        let mark = find_attribute(answer.get(ATTRIBUTES_OFFSET..)?, &[MARK]);
        Some(TcpListener {
            port: parse(answer)?.local.port(),
            uid: u32::from_ne_bytes(*answer.get(UID_OFFSET..)?.first_chunk()?),
            mark: mark
                .and_then(<[u8]>::first_chunk)
                .map_or(0, |mark| u32::from_ne_bytes(*mark)),
        })
    })
}

/// The peer gets a reset, and the socket's owner gets `ECONNABORTED`.
pub fn reset(diagnostics: &mut Socket, socket: &TcpSocket) -> io::Result<()> {
    destroy(diagnostics, socket.family, &socket.id)
}

/// Asks to reset a socket that does not exist, which fails only if the kernel cannot reset any.
pub fn check_reset(diagnostics: &mut Socket) -> io::Result<()> {
    destroy(
        diagnostics,
        AF_INET.try_into().map_err(io::Error::other)?,
        &[0; ID_BYTES],
    )
}

fn destroy(diagnostics: &mut Socket, family: u8, id: &[u8; ID_BYTES]) -> io::Result<()> {
    match diagnostics.exchange(&[request(DESTROY, 0, family, ESTABLISHED, id)], 0, |_| ()) {
        // It has closed meanwhile.
        Err(error) if matches!(error.raw_os_error(), Some(ENOENT | ESTALE)) => Ok(()),
        result => result,
    }
}
