//! A stream of known bytes, which the receiver checks and times.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

/// A prime, so that no segment size lines up with it.
const PERIOD: usize = 65_521;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_mins(1);

/// Two periods, so that a whole one starts at any offset.
fn pattern() -> Vec<u8> {
    (0..2 * PERIOD).map(|at| ((at % PERIOD) * 31 / 7).to_le_bytes()[0]).collect()
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub bytes: usize,
    /// From the first byte to the last, at the receiver.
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
    let (pattern, mut buffer) = (pattern(), vec![0; PERIOD]);
    let (mut bytes, mut intact, mut start) = (0, true, None);
    while let length @ 1.. = stream.read(&mut buffer)? {
        start.get_or_insert_with(Instant::now);
        intact &= buffer[..length] == pattern[bytes % PERIOD..][..length];
        bytes += length;
    }
    let time = start.map(|start| start.elapsed()).unwrap_or_default();
    stream.write_all(&serde_json::to_vec(&Transfer { bytes, time, intact })?)
}

pub fn transfer(to: SocketAddr, time: Duration) -> io::Result<Transfer> {
    let mut stream = TcpStream::connect_timeout(&to, CONNECT_TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let (pattern, start) = (pattern(), Instant::now());
    while start.elapsed() < time {
        stream.write_all(&pattern[..PERIOD])?;
    }
    stream.shutdown(Shutdown::Write)?;
    Ok(serde_json::from_reader(stream)?)
}
