//! A stream of known bytes, which the receiver checks and times.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use serde::{Deserialize, Serialize};

/// The pattern's length is a prime, so that no segment size lines up with it.
const PERIOD: usize = 65_521;
/// This is long enough for two lost handshakes, and for neighbour discovery to give up.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3500);
const TIMEOUT: Duration = Duration::from_mins(1);
const WRITE_POLL_INTERVAL: Duration = Duration::from_micros(500);

/// Returns two periods of the pattern, so that a whole period starts at any offset in the first.
fn pattern() -> Vec<u8> {
    (0..2 * PERIOD)
        .map(|at| ((at % PERIOD) * 31 / 7).to_le_bytes()[0])
        .collect()
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub bytes: usize,
    /// The time from the first byte to the last, at the receiver.
    pub time: Duration,
    pub intact: bool,
}

impl Transfer {
    pub fn megabits(&self) -> f64 {
        self.bytes as f64 * 8.0 / 1e6 / self.time.as_secs_f64()
    }
}

pub fn serve(listener: &TcpListener) {
    for stream in listener.incoming().flatten() {
        thread::spawn(move || receive(&stream));
    }
}

fn receive(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let pattern = pattern();
    let mut buffer = vec![0; PERIOD];
    let mut bytes = 0;
    let mut intact = true;
    let mut start = None;
    while let length @ 1.. = stream.read(&mut buffer)? {
        start.get_or_insert_with(Instant::now);
        intact &= buffer[..length] == pattern[bytes % PERIOD..][..length];
        bytes += length;
    }
    let time = start.map(|start| start.elapsed()).unwrap_or_default();
    stream.write_all(&serde_json::to_vec(&Transfer {
        bytes,
        time,
        intact,
    })?)
}

pub fn transfer(to: SocketAddr, time: Duration) -> io::Result<Transfer> {
    let mut stream = TcpStream::connect_timeout(&to, CONNECT_TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    // A blocked writer is woken only when a third of its buffer is free, so it would never fill its
    // window. The socket is polled instead.
    stream.set_nonblocking(true)?;
    let pattern = pattern();
    let start = Instant::now();
    let mut sent = 0;
    while sent == 0 || start.elapsed() < time {
        match stream.write(&pattern[sent % PERIOD..][..PERIOD]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                ppoll(
                    &mut [PollFd::new(stream.as_fd(), PollFlags::POLLOUT)],
                    Some(WRITE_POLL_INTERVAL.into()),
                    None,
                )?;
            }
            written => sent += written?,
        }
    }
    stream.set_nonblocking(false)?;
    stream.shutdown(Shutdown::Write)?;
    Ok(serde_json::from_reader(stream)?)
}
