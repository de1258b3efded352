//! Numbered datagrams, echoed with the time of their arrival.

use std::collections::HashSet;
use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendto, setsockopt, sockopt,
};
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::statistics::quantile;

/// A datagram starts with its number, the time it was sent, the time it was echoed, and how long it
/// waited to be read at the other end.
const HEADER_BYTES: usize = 32;
const FILLER: u8 = 0x5a;

fn now() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC)
        .map(Duration::from)
        .unwrap_or_default();
    time.as_nanos().try_into().unwrap_or_default()
}

fn prepare(socket: &UdpSocket) {
    // A large receive buffer keeps a busy machine from adding loss of its own.
    let bytes = 32 << 20;
    _ = setsockopt(socket, sockopt::RcvBufForce, &bytes)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &bytes));
    // Without timestamps, a wait for a processor counts as part of the delay.
    _ = setsockopt(socket, sockopt::ReceiveTimestampns, &true);
}

/// Returns a datagram's length, its sender, and the nanoseconds that it lay in the socket.
fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> Option<(usize, SockaddrStorage, u64)> {
    let mut control = nix::cmsg_space!(TimeSpec);
    let mut slices = [IoSliceMut::new(buffer)];
    let flags = MsgFlags::empty();
    let message = recvmsg(socket.as_raw_fd(), &mut slices, Some(&mut control), flags).ok()?;
    let unread = match message.cmsgs().ok()?.next() {
        Some(ControlMessageOwned::ScmTimestampns(at)) => (SystemTime::UNIX_EPOCH + at.into())
            .elapsed()
            .unwrap_or_default(),
        _ => Duration::ZERO,
    };
    Some((
        message.bytes,
        message.address?,
        unread.as_nanos().try_into().unwrap_or_default(),
    ))
}

pub fn serve(socket: &UdpSocket) {
    prepare(socket);
    let mut buffer = vec![0; 1 << 16];
    loop {
        if let Some((length @ HEADER_BYTES.., from, unread)) = receive(socket, &mut buffer) {
            buffer[16..24].copy_from_slice(&now().to_be_bytes());
            buffer[24..HEADER_BYTES].copy_from_slice(&unread.to_be_bytes());
            _ = sendto(
                socket.as_raw_fd(),
                &buffer[..length],
                &from,
                MsgFlags::empty(),
            );
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub count: u32,
    pub per_second: u32,
    pub bytes: usize,
    /// Once the last datagram is sent, a silence this long ends the wait for missing replies.
    pub patience: Duration,
}

impl Stream {
    pub const fn of(count: u32, per_second: u32) -> Self {
        Self {
            count,
            per_second,
            bytes: 64,
            patience: Duration::from_millis(700),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Echo {
    pub number: u64,
    /// When the datagram reached the other end, on the shared clock.
    pub at_ms: f64,
    pub out_ms: f64,
    pub back_ms: f64,
    /// The part of `out_ms` for which the datagram had arrived and was not yet read.
    pub out_unread_ms: f64,
    /// The same part of `back_ms`.
    pub back_unread_ms: f64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Echoes {
    pub sent: u32,
    pub send_errors: u32,
    /// How many replies had changed contents.
    pub damaged: u32,
    /// The replies, in order of arrival.
    pub replies: Vec<Echo>,
}

impl Echoes {
    fn answered(&self) -> usize {
        self.replies
            .iter()
            .map(|echo| echo.number)
            .collect::<HashSet<_>>()
            .len()
    }

    pub fn loss(&self) -> f64 {
        1.0 - self.answered() as f64 / f64::from(self.sent)
    }

    pub fn duplication(&self) -> f64 {
        (self.replies.len() - self.answered()) as f64 / f64::from(self.sent)
    }

    /// The median time there, and the median time back.
    pub fn delays_ms(&self) -> (f64, f64) {
        let median = |leg: fn(&Echo) -> f64| quantile(self.replies.iter().map(leg), 0.5);
        (median(|echo| echo.out_ms), median(|echo| echo.back_ms))
    }

    /// The same medians, without the time that either end took to read a datagram.
    /// On a busy machine, a pod can wait many milliseconds for a processor.
    pub fn network_delays_ms(&self) -> (f64, f64) {
        let median = |leg: fn(&Echo) -> f64| quantile(self.replies.iter().map(leg), 0.5);
        (
            median(|echo| echo.out_ms - echo.out_unread_ms),
            median(|echo| echo.back_ms - echo.back_unread_ms),
        )
    }
}

pub fn echoes(to: SocketAddr, stream: Stream) -> io::Result<Echoes> {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    prepare(&socket);
    socket.set_read_timeout(Some(Duration::from_millis(50)))?;
    thread::scope(|scope| {
        let sender = scope.spawn(|| send(&socket, to, stream));
        let mut echoes = Echoes {
            sent: stream.count,
            ..Echoes::default()
        };
        let mut buffer = vec![0; 1 << 16];
        let mut last_activity = Instant::now();
        loop {
            let Some((length @ HEADER_BYTES.., _, back_unread)) = receive(&socket, &mut buffer)
            else {
                if !sender.is_finished() {
                    last_activity = Instant::now();
                } else if last_activity.elapsed() >= stream.patience
                    || echoes.answered() == stream.count as usize
                {
                    break;
                }
                continue;
            };
            last_activity = Instant::now();
            let arrived = now();
            let (words, _) = buffer.as_chunks::<8>();
            let [number, sent, reflected, out_unread] =
                [0, 1, 2, 3].map(|word| u64::from_be_bytes(words[word]));
            let milliseconds = |from: u64, to: u64| to.saturating_sub(from) as f64 / 1e6;
            echoes.damaged += u32::from(
                buffer[HEADER_BYTES..length]
                    .iter()
                    .any(|byte| *byte != FILLER),
            );
            echoes.replies.push(Echo {
                number,
                at_ms: milliseconds(0, reflected),
                out_ms: milliseconds(sent, reflected),
                back_ms: milliseconds(reflected, arrived),
                out_unread_ms: milliseconds(0, out_unread),
                back_unread_ms: milliseconds(0, back_unread),
            });
        }
        echoes.send_errors = sender
            .join()
            .map_err(|_| io::Error::other("the sender panicked"))?;
        Ok(echoes)
    })
}

/// Returns how many sends failed.
fn send(socket: &UdpSocket, to: SocketAddr, stream: Stream) -> u32 {
    let start = Instant::now();
    let mut errors = 0;
    let mut datagram = vec![FILLER; stream.bytes.max(HEADER_BYTES)];
    for number in 0..stream.count {
        thread::sleep(
            (Duration::from_secs(number.into()) / stream.per_second)
                .saturating_sub(start.elapsed()),
        );
        datagram[..8].copy_from_slice(&u64::from(number).to_be_bytes());
        datagram[8..16].copy_from_slice(&now().to_be_bytes());
        errors += u32::from(socket.send_to(&datagram, to).is_err());
    }
    errors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_reads_late_adds_nothing_to_the_networks_delay() {
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        prepare(&server);
        let address = server.local_addr().unwrap();
        thread::spawn(move || {
            server.peek_from(&mut [0]).unwrap();
            thread::sleep(Duration::from_millis(700));
            serve(&server);
        });
        let stream = Stream {
            patience: Duration::from_secs(10),
            ..Stream::of(21, 100)
        };
        let echoes = echoes(address, stream).unwrap();
        let (whole, network) = (echoes.delays_ms().0, echoes.network_delays_ms().0);
        assert!(
            whole > 100.0 && network.abs() < 5.0,
            "{whole} and {network} ms"
        );
    }
}
