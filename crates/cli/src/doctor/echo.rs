//! `faultline echo` runs in the pods of `doctor --probe`, so they need no image but Faultline's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::shared::output;

const PORT: u16 = 7007;
const PACKETS_PER_ROUND: usize = 5;
const TIMEOUT: Duration = Duration::from_millis(400);
const PACKET_INTERVAL: Duration = Duration::from_millis(40);
/// This many rounds take longer than the pod's deadline allows it to live.
const MAX_ROUNDS: u32 = 2000;

#[derive(clap::Args)]
pub struct Options {
    /// Send packets there and print a line for each round. Without it, return the packets that come
    #[arg(long)]
    to: Option<IpAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct Round {
    pub number: u32,
    /// The median round-trip time, or `None` if no packet came back.
    pub median_ms: Option<f64>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, PORT))
        .or_else(|_| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)))?;
    let Some(to) = options.to else {
        let mut packet = [0; 8];
        loop {
            let (length, from) = socket.recv_from(&mut packet)?;
            _ = socket.send_to(&packet[..length], from);
        }
    };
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
        Some(sent.elapsed().as_secs_f64() * 1000.0)
    };
    for number in 1..=MAX_ROUNDS {
        let mut times: Vec<f64> = (0..PACKETS_PER_ROUND).filter_map(|_| ask()).collect();
        times.sort_by(f64::total_cmp);
        let round = Round {
            number,
            median_ms: times.get(times.len() / 2).copied(),
        };
        output::print(&(serde_json::to_string(&round)? + "\n"))?;
    }
    Ok(())
}
