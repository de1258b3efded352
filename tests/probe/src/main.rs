//! The probe as a program for test pods. Results are JSON.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use clap::Parser;
use nix::sys::signal::{SigSet, Signal};

#[derive(Parser)]
enum Command {
    /// Answers until SIGTERM
    Serve,
    /// Sends the `Stream` given as JSON
    Udp { to: String, stream: String },
    /// Sends for this many milliseconds
    Tcp { to: String, milliseconds: u64 },
}

fn resolve(to: &str) -> io::Result<SocketAddr> {
    to.to_socket_addrs()?
        .next()
        .ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn main() -> io::Result<()> {
    match Command::parse() {
        Command::Serve => {
            let stop = SigSet::from(Signal::SIGTERM);
            stop.thread_block()?;
            faultline_probe::serve()?;
            stop.wait()?;
        }
        Command::Udp { to, stream } => {
            let echoes = faultline_probe::echoes(resolve(&to)?, serde_json::from_str(&stream)?)?;
            println!("{}", serde_json::to_string(&echoes)?);
        }
        Command::Tcp { to, milliseconds } => {
            let transfer =
                faultline_probe::transfer(resolve(&to)?, Duration::from_millis(milliseconds));
            println!(
                "{}",
                serde_json::to_string(&transfer.map_err(|error| error.to_string()))?
            );
        }
    }
    Ok(())
}
