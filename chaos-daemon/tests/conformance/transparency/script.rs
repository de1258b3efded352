//! Plays both ends of a TCP connection from a script, and records what each end observes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use socket2::SockRef;

use crate::rig::Pod;
use crate::rig::proxy::patient;

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

pub enum Step {
    /// This end sends the bytes, and the other reads as many before the script goes on.
    Send(usize, Vec<u8>),
    /// This end closes its sending side, and the other reads to the end.
    Finish(usize),
    /// This end sends the bytes and resets the connection at once. The other reads to the end.
    Reset(usize, Vec<u8>),
}

pub fn send(from: usize, text: &str) -> Step {
    Step::Send(from, text.replace('|', "\r\n").into())
}

/// Ends a connection in one of the ways that either end can.
pub fn ending(random: &mut Rng) -> Vec<Step> {
    let first = random.usize(..2);
    match random.u8(..3) {
        0 => vec![Step::Reset(first, Vec::new())],
        _ => vec![Step::Finish(first), Step::Finish(1 - first)],
    }
}

fn observe(stream: &TcpStream, limit: usize) -> String {
    let mut bytes = Vec::new();
    let end = stream
        .take(limit as u64)
        .read_to_end(&mut bytes)
        .map_err(|error| error.kind());
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(120)]);
    format!("{end:?} {start:?} {:x}", hasher.finish())
}

/// Returns one line for the opening, and one for each step.
pub fn play(
    client_pod: &Pod,
    listener: &TcpListener,
    server: SocketAddr,
    steps: &[Step],
    random: &mut Rng,
) -> Vec<String> {
    let client = client_pod.connect(server).unwrap();
    let (accepted, seen_client) = listener.accept().unwrap();
    let addresses = [
        seen_client,
        accepted.local_addr().unwrap(),
        client.peer_addr().unwrap(),
    ];
    let mut log = vec![format!("{:?}", addresses.map(|address| address.ip()))];
    let mut ends = [Some(client), Some(patient(accepted))];
    for step in steps {
        let end = |side: usize| ends[side].as_ref().unwrap();
        log.push(match step {
            Step::Send(from, bytes) => thread::scope(|scope| {
                // The pause makes the proxy read the two parts apart.
                let (first, second) = bytes.split_at(random.usize(..=bytes.len()));
                let mut sender = end(*from);
                scope.spawn(move || {
                    sender.write_all(first)?;
                    thread::sleep(Duration::from_micros(300));
                    sender.write_all(second)
                });
                observe(end(1 - from), bytes.len())
            }),
            Step::Finish(from) => {
                _ = end(*from).shutdown(Shutdown::Write);
                observe(end(1 - from), usize::MAX)
            }
            Step::Reset(from, bytes) => {
                _ = end(*from).write_all(bytes);
                SockRef::from(end(*from))
                    .set_linger(Some(Duration::ZERO))
                    .unwrap();
                ends[*from] = None;
                observe(ends[1 - from].as_ref().unwrap(), usize::MAX)
            }
        });
    }
    log
}
