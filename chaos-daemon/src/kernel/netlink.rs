//! A netlink socket that stays bound to the namespace it was opened in.
//!
//! `netlink-bindings` encodes the messages. Its companion socket crate opens sockets lazily, in
//! whichever namespace the caller is in, and cannot grow its buffer for a large transaction.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use netlink_bindings::builtin::Nlmsghdr;
use netlink_bindings::traits::{NetlinkRequest, Protocol};
use netlink_bindings::utils::push_header;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, send,
    setsockopt, socket, sockopt,
};
use nix::sys::time::TimeVal;

const REQUEST: u16 = 0x1;
const ACKNOWLEDGE: u16 = 0x4;
/// The flags of a request for all objects of a kind.
pub const DUMP: u16 = 0x300;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const HEADER_BYTES: usize = 16;
/// The kernel never puts more bytes than this in one datagram.
const MAX_DATAGRAM_BYTES: usize = 32 << 10;

pub struct Message {
    kind: u16,
    flags: u16,
    payload: Vec<u8>,
}

impl Message {
    pub fn raw(kind: u16, flags: u16, payload: Vec<u8>) -> Self {
        Self {
            kind,
            flags: flags | REQUEST,
            payload,
        }
    }

    pub fn of(request: &impl NetlinkRequest) -> Self {
        let kind = match request.protocol() {
            Protocol::Raw { request_type, .. } => request_type,
            // No generic family is compiled in, and the kernel refuses type 0.
            Protocol::Generic(_) => 0,
        };
        Self {
            kind,
            flags: request.flags() | REQUEST,
            payload: request.payload().to_vec(),
        }
    }
}

pub struct Socket {
    fd: OwnedFd,
    sequence: u32,
}

impl Socket {
    pub fn open(protocol: SockProtocol) -> io::Result<Self> {
        let fd = socket(
            AddressFamily::Netlink,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            protocol,
        )?;
        // A transaction must fit in one write. The buffer size is only a limit, and allocates
        // nothing.
        setsockopt(&fd, sockopt::SndBufForce, &(32 << 20))?;
        setsockopt(&fd, sockopt::ReceiveTimeout, &TimeVal::new(5, 0))?;
        // A socket that closes takes along every table that is owned by its port ID. The kernel would
        // give a new socket that same ID first, even before the tables have gone.
        let port_id = fastrand::u32(1 << 30..1 << 31);
        bind(fd.as_raw_fd(), &NetlinkAddr::new(port_id, 0))?;
        Ok(Self { fd, sequence: 0 })
    }

    /// The socket stays open for as long as this copy does.
    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.fd.try_clone()
    }

    pub fn call(&mut self, request: &impl NetlinkRequest) -> io::Result<()> {
        self.exchange(&[Message::of(request)], 0, |_| ())
    }

    /// Sends the request, and collects what `read` returns for each reply.
    pub fn query<R: NetlinkRequest, T>(
        &mut self,
        request: &R,
        mut read: impl FnMut(R::ReplyType<'_>) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let mut found = Vec::new();
        self.exchange(&[Message::of(request)], 0, |payload| {
            found.extend(read(R::decode_reply(payload)))
        })?;
        Ok(found)
    }

    /// Sends the messages in one write, and reads until the one at `awaited` is acknowledged or
    /// any of them is refused.
    pub fn exchange(
        &mut self,
        messages: &[Message],
        awaited: usize,
        mut on_reply: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        // All messages of an exchange share one sequence number, so that replies left unread by an
        // earlier exchange are skipped.
        self.sequence = self.sequence.wrapping_add(1);
        let mut bytes = Vec::new();
        for (at, message) in messages.iter().enumerate() {
            let header = Nlmsghdr {
                len: u32::try_from(HEADER_BYTES + message.payload.len())
                    .map_err(io::Error::other)?,
                r#type: message.kind,
                flags: message.flags | if at == awaited { ACKNOWLEDGE } else { 0 },
                seq: self.sequence,
                pid: 0,
            };
            bytes.extend(header.as_slice().iter().chain(&message.payload));
            bytes.resize(bytes.len().next_multiple_of(4), 0);
        }
        send(self.fd.as_raw_fd(), &bytes, MsgFlags::empty())?;

        let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
        loop {
            let length = recv(self.fd.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
            for (header, payload) in
                split(&buffer[..length]).filter(|(header, _)| header.seq == self.sequence)
            {
                if !matches!(header.r#type, ERROR | DONE) {
                    on_reply(payload);
                    continue;
                }
                return match payload
                    .first_chunk()
                    .map_or(0, |code| i32::from_ne_bytes(*code))
                {
                    0 => Ok(()),
                    code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                };
            }
        }
    }
}

/// Splits a datagram into messages. The last may be truncated, as the echo of a large request is.
fn split(mut datagram: &[u8]) -> impl Iterator<Item = (Nlmsghdr, &[u8])> {
    std::iter::from_fn(move || {
        let header = Nlmsghdr::new_from_slice(datagram.get(..HEADER_BYTES)?)?;
        let length = (header.len as usize).clamp(HEADER_BYTES, datagram.len());
        let payload = &datagram[HEADER_BYTES..length];
        datagram = datagram
            .get(length.next_multiple_of(4)..)
            .unwrap_or_default();
        Some((header, payload))
    })
}

/// Appends a small attribute that the bindings have no method for.
pub fn put_attribute(buffer: &mut Vec<u8>, kind: u16, value: &[u8]) {
    push_header(buffer, kind, u16::try_from(value.len()).unwrap_or_default());
    buffer.extend(value);
}

/// Returns the value of a nested attribute. `path` lists the attribute types, outermost first.
pub fn find_attribute<'a>(mut attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    const FLAGS: u16 = 0xc000;
    let Some((wanted, rest)) = path.split_first() else {
        return Some(attributes);
    };
    loop {
        let [a, b, c, d] = *attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let kind = u16::from_ne_bytes([c, d]);
        let value = attributes.get(4..length)?;
        if kind & !FLAGS == *wanted {
            return find_attribute(value, rest);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
