//! A stand-in for Istio. It has the same ports, user, marks and kinds of rule, and it scrambles
//! what it sends to another member, as mutual TLS would. It has no policy, pool or retry.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use nix::unistd::{Uid, setfsuid};
use socket2::{Domain, SockRef, Socket, Type};

/// The sidecar's user, and the mark on ztunnel's sockets.
const IDENTITY: u32 = 1337;
const OUTBOUND: u16 = 15_001;
const INBOUND: u16 = 15_006;
const TUNNEL: u16 = 15_008;
const DNS: u16 = 15_053;
/// A member starts its connection with this byte and the application's port.
const GREETING: u8 = 0xff;
const SCRAMBLE: u8 = 0x55;

const SIDECAR_RULES: &str = "table inet mesh {
  chain in { type nat hook prerouting priority -100; meta l4proto tcp redirect to :15006; }
  chain out { type nat hook output priority -100;
    oif lo accept; meta skuid 1337 accept; meta l4proto tcp redirect to :15001; }
}";
const AMBIENT_RULES: &str = "table inet mesh {
  chain remember { type filter hook prerouting priority mangle; meta mark & 0xfff == 1337 ct mark set 0x111; }
  chain restore { type route hook output priority mangle; ct mark & 0xfff == 0x111 meta mark set ct mark; }
  chain in { type nat hook prerouting priority -100;
    ip saddr 169.254.7.127 accept; meta mark & 0xfff != 1337 tcp dport != 15008 redirect to :15006; }
  chain out { type nat hook output priority -100;
    ip daddr 169.254.7.127 accept; oif lo accept; meta mark & 0xfff == 0x111 accept;
    meta mark & 0xfff != 1337 meta l4proto tcp redirect to :15001; }
}";
const DNS_RULES: &str = "table inet mesh-dns {
  chain query { type filter hook output priority raw; MESH udp dport 53 ct zone set 1; }
  chain reply { type filter hook prerouting priority raw; iif != lo udp sport 53 ct zone set 1; }
  chain out { type nat hook output priority -100; MESH accept; udp dport 53 redirect to :15053; }
}";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sidecar,
    Ambient,
}

pub struct Mesh {
    pub mode: Mode,
    /// The members behind each address that the application may dial. Others are passed through.
    pub routes: HashMap<SocketAddr, Vec<SocketAddr>>,
    /// With a server, DNS over UDP is captured and forwarded to it.
    pub dns_server: Option<SocketAddr>,
}

/// Connections go to a route's members in turn.
static TURN: AtomicUsize = AtomicUsize::new(0);

fn run(program: &str, arguments: &[&str]) -> io::Result<()> {
    let is_ok = Command::new(program).args(arguments).status()?.success();
    is_ok
        .then_some(())
        .ok_or_else(|| io::Error::other(format!("{program} {arguments:?} failed")))
}

impl Mesh {
    /// Starts in the caller's network namespace, and serves until the process ends.
    pub fn start(self) -> io::Result<()> {
        let is_ambient = self.mode == Mode::Ambient;
        run(
            "nft",
            &[if is_ambient {
                AMBIENT_RULES
            } else {
                SIDECAR_RULES
            }],
        )?;
        for family in ["-4", "-6"].into_iter().filter(|_| is_ambient) {
            run(
                "ip",
                &[
                    family,
                    "rule",
                    "add",
                    "fwmark",
                    "0x111/0xfff",
                    "lookup",
                    "100",
                ],
            )?;
            run(
                "ip",
                &[
                    family, "route", "add", "local", "default", "dev", "lo", "table", "100",
                ],
            )?;
        }
        if self.dns_server.is_some() {
            let own = if is_ambient {
                "meta mark & 0xfff == 1337"
            } else {
                "meta skuid 1337"
            };
            run("nft", &[&DNS_RULES.replace("MESH", own)])?;
        }
        // A socket's user is that of its thread's file accesses, which new threads inherit.
        let start = move || {
            if !is_ambient {
                setfsuid(Uid::from_raw(IDENTITY));
            }
            Arc::new(self).listen()
        };
        thread::spawn(start)
            .join()
            .map_err(|_| io::Error::other("the mesh panicked"))?
    }

    fn socket(&self, address: SocketAddr, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        if self.mode == Mode::Ambient {
            socket.set_mark(IDENTITY)?;
        }
        Ok(socket)
    }

    fn listen(self: Arc<Self>) -> io::Result<()> {
        for port in [OUTBOUND, INBOUND, TUNNEL] {
            let address = (Ipv6Addr::UNSPECIFIED, port).into();
            let socket = self.socket(address, Type::STREAM)?;
            socket.bind(&address.into())?;
            socket.listen(128)?;
            let mesh = self.clone();
            thread::spawn(move || {
                for client in TcpListener::from(socket).incoming().flatten() {
                    let mesh = mesh.clone();
                    thread::spawn(move || match port {
                        OUTBOUND => mesh.outbound(&client),
                        _ => mesh.inbound(&client),
                    });
                }
            });
        }
        if let Some(server) = self.dns_server {
            let address = (Ipv4Addr::LOCALHOST, DNS).into();
            let socket = self.socket(address, Type::DGRAM)?;
            socket.bind(&address.into())?;
            thread::spawn(move || self.forward_queries(&Arc::new(socket.into()), server));
        }
        Ok(())
    }

    fn forward_queries(&self, listener: &Arc<UdpSocket>, server: SocketAddr) -> io::Result<()> {
        loop {
            let mut message = [0; 1500];
            let (length, client) = listener.recv_from(&mut message)?;
            let upstream = UdpSocket::from(self.socket(server, Type::DGRAM)?);
            let listener = listener.clone();
            thread::spawn(move || {
                upstream.set_read_timeout(Some(Duration::from_secs(5)))?;
                upstream.send_to(&message[..length], server)?;
                let length = upstream.recv(&mut message)?;
                listener.send_to(&message[..length], client)
            });
        }
    }

    fn outbound(&self, client: &TcpStream) -> io::Result<()> {
        let dialled = original_destination(client)?;
        let turn = TURN.fetch_add(1, Ordering::Relaxed);
        let member = self
            .routes
            .get(&dialled)
            .map(|members| members[turn % members.len()]);
        let to = match member {
            Some(member) if self.mode == Mode::Ambient => SocketAddr::new(member.ip(), TUNNEL),
            _ => member.unwrap_or(dialled),
        };
        let socket = self.socket(to, Type::STREAM)?;
        socket.connect(&to.into())?;
        let mut server = TcpStream::from(socket);
        if let Some([high, low]) = member.map(|member| member.port().to_be_bytes()) {
            server.write_all(&[GREETING, high, low])?;
        }
        relay(client, &server, member.is_some())
    }

    fn inbound(&self, mut client: &TcpStream) -> io::Result<()> {
        let mut application = original_destination(client)?;
        let mut greeting = [0; 3];
        client.peek(&mut greeting)?;
        let is_member = greeting[0] == GREETING;
        if is_member {
            client.read_exact(&mut greeting)?;
            application.set_port(u16::from_be_bytes([greeting[1], greeting[2]]));
        }
        let socket = self.socket(application, Type::STREAM)?;
        if self.mode == Mode::Ambient {
            socket.set_ip_transparent_v4(true)?;
            socket.bind(&SocketAddr::new(client.peer_addr()?.ip().to_canonical(), 0).into())?;
        } else if application.is_ipv4() {
            socket.bind(&SocketAddr::from(([127, 0, 0, 6], 0)).into())?;
        }
        socket.connect(&application.into())?;
        relay(client, &socket.into(), is_member)
    }
}

fn original_destination(client: &TcpStream) -> io::Result<SocketAddr> {
    let socket = SockRef::from(client);
    let address = socket
        .original_dst_v4()
        .or_else(|_| socket.original_dst_v6())?;
    address
        .as_socket()
        .ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn relay(client: &TcpStream, server: &TcpStream, scrambles: bool) -> io::Result<()> {
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            for byte in buffer[..length].iter_mut().filter(|_| scrambles) {
                *byte ^= SCRAMBLE;
            }
            to.write_all(&buffer[..length])?;
        }
        to.shutdown(Shutdown::Write)
    };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| copy(server, client));
        copy(client, server)
    })
}
