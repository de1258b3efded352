//! Measures the network between two test pods or namespaces, and has stand-ins for the meshes and
//! eBPF data planes that cannot be installed for the tests. It is also a program to trace.
//!
//! Both ends run on one kernel and share its clock, so each direction is timed on its own.
#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    clippy::cast_precision_loss
)]

pub mod ebpf;
pub mod mesh;
mod statistics;
pub mod subject;
pub mod survey;
mod tcp;
mod udp;

use std::net::{TcpListener, UdpSocket};
use std::{io, thread};

pub use self::statistics::quantile;
pub use self::tcp::{Transfer, transfer};
pub use self::udp::{Echo, Echoes, Stream, echoes};

/// The probe serves UDP and TCP on each of these ports.
pub const PORTS: [u16; 2] = [7000, 7001];

/// Listens in the caller's network namespace, and serves in the background.
pub fn serve() -> io::Result<()> {
    for port in PORTS {
        let socket = UdpSocket::bind(("::", port))?;
        let listener = TcpListener::bind(("::", port))?;
        thread::spawn(move || udp::serve(&socket));
        thread::spawn(move || tcp::serve(&listener));
    }
    Ok(())
}
