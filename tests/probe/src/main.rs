//! The probe as a program for test pods. Results are JSON.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use clap::Parser;
use faultline_probe::survey;
use nix::sys::signal::{SigSet, Signal};

#[derive(Parser)]
enum Command {
    /// Answers until SIGTERM
    Serve {
        /// Answers HTTP too, under this name
        #[arg(long)]
        web: Option<String>,
    },
    /// Makes the system calls that its input names, as a program to trace
    Subject,
    /// Tries the list of `Route`s given as JSON
    Survey { routes: String },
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
        Command::Serve { web } => {
            let stop = SigSet::from(Signal::SIGTERM);
            stop.thread_block()?;
            faultline_probe::serve()?;
            web.as_deref().map(survey::serve).transpose()?;
            stop.wait()?;
        }
        Command::Subject => faultline_probe::subject::serve()?,
        Command::Survey { routes } => {
            let routes: Vec<_> = serde_json::from_str(&routes)?;
            println!("{}", serde_json::to_string(&survey::run(&routes))?);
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
