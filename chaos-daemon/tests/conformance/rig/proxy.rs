//! DNS and HTTP faults, and the sockets that measure them.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use faultline_proto::definition::Effect;
use faultline_proto::dns_fault::Answer;
use faultline_proto::fault_report::State;
use faultline_proto::{
    Definition, DnsFault, Fault, FaultReport, HttpFault, HttpMatch, HttpResponse,
};

use super::{Pod, Rig};

pub const PATIENCE: Duration = Duration::from_secs(5);
pub const REFUSED: u8 = 5;

/// The second pod's address in IPv4 or IPv6.
pub fn peer(family: usize, port: u16) -> SocketAddr {
    let mut address: SocketAddr = super::PEER[family].parse().unwrap();
    address.set_port(port);
    address
}

/// Answers the requests for this path on port 80 with 418.
pub fn teapot(path: &str) -> HttpFault {
    HttpFault {
        port: 80,
        when: Some(HttpMatch {
            path: path.into(),
            probability: 1.0,
            ..HttpMatch::default()
        }),
        respond: Some(HttpResponse {
            code: 418,
            ..HttpResponse::default()
        }),
        ..HttpFault::default()
    }
}

/// Refuses the name `bad`.
pub fn bad_name() -> Effect {
    Effect::Dns(DnsFault {
        patterns: vec!["bad".into()],
        answer: Some(Answer::ResponseCode(REFUSED.into())),
    })
}

pub fn query(label: &str) -> Vec<u8> {
    let length = [u8::try_from(label.len()).unwrap()];
    [
        &b"id\x01\0\0\x01\0\0\0\0\0\0"[..],
        &length,
        label.as_bytes(),
        b"\0\0\x01\0\x01",
    ]
    .concat()
}

pub fn fault_on(pod: &Pod, id: usize, effect: Effect) -> Fault {
    Fault {
        id: id.to_string(),
        revision: fastrand::u64(..),
        definition: Some(Definition {
            pod_uid: pod.uid.clone(),
            effect: Some(effect),
            ..Definition::default()
        }),
    }
}

impl Rig {
    /// Makes these the only faults.
    #[track_caller]
    pub fn inject_effects(&self, pod: &Pod, effects: &[Effect]) -> Vec<FaultReport> {
        let faults = effects.iter().cloned().enumerate();
        let reports = self.daemon.sync(
            faults
                .map(|(id, effect)| fault_on(pod, id, effect))
                .collect(),
        );
        let is_done = |report: &FaultReport| matches!(report.state(), State::Held | State::Ended);
        assert!(reports.iter().all(is_done), "{reports:?}");
        reports
    }
}

impl Pod {
    pub fn listen(&self, port: u16) -> TcpListener {
        self.inside(|| TcpListener::bind(("::", port)).unwrap())
    }

    pub fn connect(&self, to: SocketAddr) -> io::Result<TcpStream> {
        self.inside(|| TcpStream::connect_timeout(&to, PATIENCE))
            .map(patient)
    }

    pub fn bind_udp(&self, address: &str) -> UdpSocket {
        let socket = self.inside(|| UdpSocket::bind(address).unwrap());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }
}

pub fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Reads a head, and returns its first line.
pub fn read_head(mut stream: &TcpStream) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8_lossy(&head)
        .lines()
        .next()
        .unwrap()
        .into())
}

pub fn send_get(mut stream: &TcpStream, path: &str) -> io::Result<()> {
    stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes())
}

pub fn send_ok(mut stream: &TcpStream) {
    stream
        .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
        .unwrap();
}

/// Asserts that a request for `/hit` gets 418, and that another reaches the server and is answered.
#[track_caller]
pub fn assert_only_hit_is_faulted(client: &TcpStream, server: &TcpStream) {
    send_get(client, "/hit").unwrap();
    assert_eq!(read_head(client).unwrap(), "HTTP/1.1 418 I'm a teapot");
    send_get(client, "/miss").unwrap();
    assert_eq!(read_head(server).unwrap(), "GET /miss HTTP/1.1");
    send_ok(server);
    assert_eq!(read_head(client).unwrap(), "HTTP/1.1 204 No Content");
}
