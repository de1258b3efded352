//! Answers a client's SYN only once the real server has answered the proxy's.
//!
//! The listener ignores SYNs as they come, and a raw socket reads them. When the server has
//! accepted, the SYN is sent again with a tag that the listener lets in. So a client is refused, or
//! kept waiting, just as it would be with no proxy.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::socket_options;
use crate::kernel::conntrack::Tuple;
use crate::kernel::nft::IpFamily;
use crate::kernel::raw::{self, RawSocket, TCP};
use crate::kernel::socket_filter::{self, RST, SYN};

/// The tag is the segment's urgent pointer, which has no meaning in a SYN. A mark would not do,
/// since Istio's rules replace it.
const TAG: u16 = 0xfa17;
const ACK: u8 = 0x10;
const HEADER_BYTES: usize = 20;
/// A client's pauses between SYNs double. It has given up once it is this much later than that.
const RETRY_MARGIN: Duration = Duration::from_secs(3);
/// The kernel keeps a half-open connection for about this long.
const ACCEPT_TIMEOUT: Duration = Duration::from_mins(1);

enum Event {
    Syn(Vec<u8>),
    Reset,
    Accepted(TcpStream),
}

pub struct Handshakes {
    listener: TcpListener,
    raw: RawSocket,
    open: Mutex<HashMap<Tuple, mpsc::Sender<Event>>>,
}

/// A client that is waiting for the answer to its SYN.
pub struct Handshake {
    /// The addresses on the SYN, after it was redirected.
    pub arrived: Tuple,
    syn: Vec<u8>,
    events: mpsc::Receiver<Event>,
    all: Arc<Handshakes>,
}

impl Handshakes {
    pub fn listen(family: IpFamily) -> io::Result<Arc<Self>> {
        let socket = Socket::new(raw::domain(family), Type::STREAM.nonblocking(), None)?;
        socket.attach_filter(&socket_filter::all_but_untagged_syns(TAG))?;
        socket.bind(&SocketAddr::new(family.unspecified(), 0).into())?;
        socket_options::set(&socket)?;
        socket.listen(i32::MAX)?;
        let listener = TcpListener::from_std(socket.into())?;
        let filter =
            socket_filter::untagged_syns_and_resets(family, listener.local_addr()?.port(), TAG);
        let raw = RawSocket::open(family, TCP, &filter)?;
        Ok(Arc::new(Self {
            listener,
            raw,
            open: Mutex::default(),
        }))
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    /// Returns the next new client. Meanwhile it passes on what happens to the earlier ones.
    pub async fn next(self: &Arc<Self>) -> Handshake {
        loop {
            let event = tokio::select! {
                biased;
                accepted = self.accept() => accepted,
                segment = self.receive() => segment,
            };
            let Ok((arrived, event)) = event else {
                // The process may be out of descriptors.
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let mut open = self.open.lock();
            if let Some(earlier) = open.get(&arrived) {
                _ = earlier.try_send(event);
            } else if let Event::Syn(syn) = event {
                let (sender, events) = mpsc::channel(4);
                open.insert(arrived, sender);
                return Handshake {
                    arrived,
                    syn,
                    events,
                    all: self.clone(),
                };
            }
        }
    }

    async fn accept(&self) -> io::Result<(Tuple, Event)> {
        let (stream, source) = self.listener.accept().await?;
        let plain = |address: SocketAddr| SocketAddr::new(address.ip(), address.port());
        let arrived = Tuple {
            source: plain(source),
            destination: plain(stream.local_addr()?),
        };
        Ok((arrived, Event::Accepted(stream)))
    }

    async fn receive(&self) -> io::Result<(Tuple, Event)> {
        let mut buffer = [0; 2048];
        loop {
            let received = self.raw.receive(&mut buffer).await?;
            let ip_header = match received.source {
                SocketAddr::V4(_) => usize::from(buffer[0] & 0xf) * 4,
                SocketAddr::V6(_) => 0,
            };
            let segment = buffer.get(ip_header..received.length);
            let Some(segment) = segment.filter(|segment| segment.len() >= HEADER_BYTES) else {
                continue;
            };
            let port = |at: usize| u16::from_be_bytes([segment[at], segment[at + 1]]);
            let arrived = Tuple {
                source: SocketAddr::new(received.source.ip(), port(0)),
                destination: SocketAddr::new(received.destination, port(2)),
            };
            match segment[13] & (SYN | ACK | RST) {
                SYN => return Ok((arrived, Event::Syn(segment.to_vec()))),
                flags if flags & RST != 0 => return Ok((arrived, Event::Reset)),
                _ => {}
            }
        }
    }
}

impl Handshake {
    /// Runs `connect` for as long as the client goes on trying.
    pub async fn wait_for<T>(&mut self, connect: impl Future<Output = T>) -> Option<T> {
        let began = Instant::now();
        let client_tries = async {
            let mut last = began;
            while let Ok(Some(Event::Syn(syn))) =
                timeout_at(last + (last - began) + RETRY_MARGIN, self.events.recv()).await
            {
                self.syn = syn;
                last = Instant::now();
            }
        };
        tokio::select! {
            biased;
            connected = connect => Some(connected),
            () = client_tries => None,
        }
    }

    /// Completes the handshake. `original` has the addresses that the client used, so that
    /// connection tracking takes the tagged SYN for a retransmission.
    pub async fn accept(mut self, original: Tuple) -> Option<TcpStream> {
        loop {
            self.syn[18..20].copy_from_slice(&TAG.to_be_bytes());
            // If this fails, the client sends its SYN again.
            _ = self
                .all
                .raw
                .send(original.source, original.destination, &mut self.syn);
            match timeout(ACCEPT_TIMEOUT, self.events.recv()).await.ok()?? {
                Event::Syn(syn) => self.syn = syn,
                Event::Reset => return None,
                Event::Accepted(stream) => return Some(stream),
            }
        }
    }

    /// Answers as a closed port would.
    pub fn refuse(self) {
        let sequence = u32::from_be_bytes([self.syn[4], self.syn[5], self.syn[6], self.syn[7]]);
        let mut reset = [0; HEADER_BYTES];
        reset[8..12].copy_from_slice(&sequence.wrapping_add(1).to_be_bytes());
        // The header's length, in words of 4 bytes.
        reset[12] = 5 << 4;
        reset[13] = RST | ACK;
        let reply = self.arrived.reversed();
        _ = self
            .all
            .raw
            .send(reply.source, reply.destination, &mut reset);
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        self.all.open.lock().remove(&self.arrived);
    }
}
