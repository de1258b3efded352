//! The proxies that Faultline's are compared with. Each listens on loopback in the client's pod,
//! which is where Faultline's proxy stands.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::harness::{Pod, dns, eventually, sandbox_state};

/// The process is killed when this is dropped.
pub struct Peer {
    pub address: SocketAddr,
    process: Child,
}

impl Peer {
    /// HAProxy reads HTTP, as Faultline does, and keeps its default of one thread for each core.
    pub fn haproxy(client: &Pod, server: SocketAddr) -> Self {
        const PORT: u16 = 8081;
        let file = sandbox_state().join("haproxy.cfg");
        let settings = format!(
            "global\n maxconn 1000\n\
             listen bench\n mode http\n bind 127.0.0.1:{PORT}\n server only {server}\n\
             timeout connect 5s\n timeout client 60s\n timeout server 60s\n"
        );
        fs::write(&file, settings).unwrap();
        let mut command = Command::new("haproxy");
        Self::start(client, PORT, command.args(["-db", "-f"]).arg(file))
    }

    pub fn dnsmasq(client: &Pod) -> Self {
        const PORT: u16 = 5353;
        let mut command = Command::new("dnsmasq");
        command
            .args([
                "--keep-in-foreground",
                "--conf-file=/dev/null",
                "--pid-file=",
            ])
            .args(["--no-resolv", "--no-hosts", "--cache-size=0"])
            .args(["--bind-interfaces", "--listen-address=127.0.0.1"])
            .arg(format!("--port={PORT}"))
            .arg(format!("--server={}", dns::SERVER.replace(':', "#")));
        Self::start(client, PORT, &mut command)
    }

    fn start(client: &Pod, port: u16, command: &mut Command) -> Self {
        client.in_netns(|| {
            let peer = Self {
                address: (Ipv4Addr::LOCALHOST, port).into(),
                process: command.stdout(Stdio::null()).spawn().unwrap(),
            };
            eventually("the peer to listen", || {
                TcpStream::connect(peer.address).map_err(|error| error.to_string())
            });
            peer
        })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
