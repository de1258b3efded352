//! Tries many routes at once, and tells what became of each. It times whole round trips, so its
//! two ends need not share a clock.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// [`serve`] answers HTTP on each of these ports.
pub const WEB_PORTS: [u16; 2] = [7080, 7081];
const PATIENCE: Duration = Duration::from_millis(2500);
/// The fastest of this many counts, so that a stall of the machine does not.
const ROUND_TRIPS: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Route {
    Http(SocketAddr),
    Udp(SocketAddr),
    Lookup(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// `text` is HTTP's status and reason, where the server gives its name as the reason.
    Answered {
        text: String,
        ms: f64,
    },
    Silent,
    Failed,
}

/// Listens in the caller's network namespace, and serves in the background.
pub fn serve(name: &str) -> io::Result<()> {
    for port in WEB_PORTS {
        let listener = TcpListener::bind(("::", port))?;
        let response = format!("HTTP/1.1 204 {name}\r\n\r\n");
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let response = response.clone();
                thread::spawn(move || {
                    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    let mut requests = lines.filter(String::is_empty);
                    requests.try_for_each(|_| (&stream).write_all(response.as_bytes()))
                });
            }
        });
    }
    Ok(())
}

pub fn run(routes: &[Route]) -> Vec<Outcome> {
    thread::scope(|scope| {
        let threads: Vec<_> = routes
            .iter()
            .map(|route| scope.spawn(|| attempt(route)))
            .collect();
        let outcome = |result: io::Result<Outcome>| match result.map_err(|error| error.kind()) {
            Ok(outcome) => outcome,
            Err(ErrorKind::TimedOut | ErrorKind::WouldBlock) => Outcome::Silent,
            Err(_) => Outcome::Failed,
        };
        let results = threads.into_iter().filter_map(|thread| thread.join().ok());
        results.map(outcome).collect()
    })
}

fn attempt(route: &Route) -> io::Result<Outcome> {
    match route {
        Route::Http(address) => {
            let mut stream = &TcpStream::connect_timeout(address, PATIENCE)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let mut lines = BufReader::new(stream).lines();
            fastest(|| {
                stream.write_all(b"HEAD / HTTP/1.1\r\nHost: test\r\n\r\n")?;
                let mut next = || lines.next().ok_or(ErrorKind::UnexpectedEof)?;
                let first = next()?;
                while !next()?.is_empty() {}
                Ok(first.replace("HTTP/1.1 ", ""))
            })
        }
        Route::Udp(address) => fastest(|| {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.connect(address)?;
            socket.send(&[0; 64])?;
            socket.recv(&mut [0; 64]).map(|_| String::new())
        }),
        Route::Lookup(name) => (&**name, 0).to_socket_addrs().map(|_| Outcome::Answered {
            text: String::new(),
            ms: 0.0,
        }),
    }
}

fn fastest(mut round_trip: impl FnMut() -> io::Result<String>) -> io::Result<Outcome> {
    let (mut text, mut ms) = (String::new(), f64::INFINITY);
    for _ in 0..ROUND_TRIPS {
        let start = Instant::now();
        text = round_trip()?;
        ms = ms.min(start.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(Outcome::Answered { text, ms })
}
