//! A DNS client that asks the sandbox's CoreDNS. Use it in a pod's network namespace.

use std::io::{self, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::RecordType;

pub const SERVER: &str = "10.77.0.1:53";
/// A name that always resolves, and its answer.
pub const KNOWN: (&str, &str) = ("kubernetes.default.svc.cluster.local.", "10.96.0.1");

fn query(name: &str) -> Vec<u8> {
    Message::query()
        .add_query(Query::query(name.parse().unwrap(), RecordType::A))
        .to_vec()
        .unwrap()
}

/// Returns the reply's first address, or its response code if it has no answer.
fn parse_reply(reply: &[u8]) -> String {
    let reply = Message::from_vec(reply).unwrap();
    reply.answers.first().map_or_else(
        || format!("{:?}", reply.metadata.response_code),
        |record| record.data.to_string(),
    )
}

pub fn socket() -> UdpSocket {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(2)))
        .unwrap();
    socket.connect(SERVER).unwrap();
    socket
}

pub fn ask(socket: &UdpSocket, name: &str) -> String {
    let mut reply = [0; 512];
    let length = socket
        .send(&query(name))
        .and_then(|_| socket.recv(&mut reply));
    length.map_or_else(
        |error| error.to_string(),
        |length| parse_reply(&reply[..length]),
    )
}

pub fn ask_over_tcp(name: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(SERVER)?;
    let query = query(name);
    let mut length = [0; 2];
    stream.write_all(
        &[
            &u16::try_from(query.len()).unwrap().to_be_bytes(),
            &query[..],
        ]
        .concat(),
    )?;
    stream.read_exact(&mut length)?;
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut reply).map(|()| parse_reply(&reply))
}
