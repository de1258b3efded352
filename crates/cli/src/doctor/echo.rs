//! `faultline echo` runs in the pods of `doctor --probe`, so they need no image but Faultline's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{
    IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket,
};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::shared::output;

/// The echo answers UDP and HTTP on this port.
pub const PORT: u16 = 7007;
/// The Service in front of the echo has this port, so that its translation is tested.
pub const SERVICE_PORT: u16 = 7008;
/// No real server resolves this name.
pub const NAME: &str = "faultline-probe.invalid.";
const PACKETS_PER_ROUND: usize = 5;
const TIMEOUT: Duration = Duration::from_millis(400);
const PACKET_INTERVAL: Duration = Duration::from_millis(40);
/// This many rounds take longer than the pod's deadline allows it to live.
const MAX_ROUNDS: u32 = 3000;
const MAX_REQUEST_BYTES: u64 = 64 << 10;

static NAME_RESOLVES: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Options {
    /// Send packets there and print a line for each round. Without it, return the packets that come
    #[arg(long)]
    to: Option<IpAddr>,
    /// Also send HTTP requests to this Service
    #[arg(long, requires = "to")]
    service: Option<IpAddr>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Round {
    pub number: u32,
    /// The median round-trip time of UDP, or `None` if no packet came back.
    pub median_ms: Option<f64>,
    /// The status of an HTTP request to the Service, and how long its answer took.
    pub service_status: Option<u16>,
    pub service_ms: Option<f64>,
    pub name_resolves: bool,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let any = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()]
        .map(|ip| SocketAddr::new(ip, PORT));
    let socket = UdpSocket::bind(&any[..])?;
    if let Some(to) = options.to {
        return send(&socket, to, options.service);
    }
    let listener = TcpListener::bind(&any[..])?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || answer(&stream));
        }
    });
    let mut packet = [0; 8];
    loop {
        let (length, from) = socket.recv_from(&mut packet)?;
        _ = socket.send_to(&packet[..length], from);
    }
}

fn answer(mut stream: &TcpStream) {
    let lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines();
    for _ in lines.map_while(Result::ok).filter(String::is_empty) {
        _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
    }
}

fn send(socket: &UdpSocket, to: IpAddr, service: Option<IpAddr>) -> anyhow::Result<()> {
    // A lookup can take many seconds, so it does not hold up the rounds.
    thread::spawn(|| {
        loop {
            NAME_RESOLVES.store((NAME, 0).to_socket_addrs().is_ok(), Ordering::Relaxed);
            thread::sleep(TIMEOUT);
        }
    });
    socket.set_read_timeout(Some(TIMEOUT))?;
    let mut count = 0_u64;
    let mut ask = || {
        thread::sleep(PACKET_INTERVAL);
        count += 1;
        let sent = Instant::now();
        let mut reply = [0; 8];
        socket.send_to(&count.to_be_bytes(), (to, PORT)).ok()?;
        // Skip late replies to earlier packets.
        while reply != count.to_be_bytes() {
            socket.recv(&mut reply).ok()?;
        }
        Some(milliseconds_since(sent))
    };
    for number in 1..=MAX_ROUNDS {
        let mut times: Vec<f64> = (0..PACKETS_PER_ROUND).filter_map(|_| ask()).collect();
        times.sort_by(f64::total_cmp);
        let (service_status, service_ms) = service.and_then(request).unzip();
        let round = Round {
            number,
            median_ms: times.get(times.len() / 2).copied(),
            service_status,
            service_ms,
            name_resolves: NAME_RESOLVES.load(Ordering::Relaxed),
        };
        output::print(&(serde_json::to_string(&round)? + "\n"))?;
    }
    Ok(())
}

/// Times the second request on a connection, since a mesh connects to the server during the first.
fn request(service: IpAddr) -> Option<(u16, f64)> {
    let address = SocketAddr::new(service, SERVICE_PORT);
    let mut stream = &TcpStream::connect_timeout(&address, TIMEOUT).ok()?;
    stream.set_read_timeout(Some(3 * TIMEOUT)).ok()?;
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let mut ask = || {
        let sent = Instant::now();
        stream
            .write_all(format!("HEAD / HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes())
            .ok()?;
        let status = lines.next()?.split(' ').nth(1)?.parse().ok()?;
        lines.find(String::is_empty)?;
        Some((status, milliseconds_since(sent)))
    };
    ask().and_then(|_| ask())
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}
