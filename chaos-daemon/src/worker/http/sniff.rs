//! Detects a connection's protocol from its first bytes.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::HttpRule;
use super::stream::prepend;
use crate::worker::proxy::ProxyContext;
use crate::worker::proxy::pipe::Stream;

/// How long the first few bytes are held back when no more follow.
const SNIFF_TIMEOUT: Duration = Duration::from_secs(1);
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const MAX_METHOD_BYTES: usize = 24;
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
    Tls,
    Other,
}

/// A connection whose protocol is known. Both streams start again from their first byte.
pub struct Sniffed {
    pub protocol: Protocol,
    pub client: Stream,
    pub upstream: Stream,
}

/// Reads from the client and the server, whichever sends, until the protocol is known. Returns
/// `None` if the fault is recovered and the connection stays unused.
pub async fn sniff(
    context: &ProxyContext<HttpRule>,
    mut client: Stream,
    mut upstream: Stream,
) -> anyhow::Result<Option<Sniffed>> {
    let mut from_client = Vec::with_capacity(1024);
    let mut from_server = Vec::with_capacity(256);
    let protocol = loop {
        if let Some(protocol) = protocol(&from_client, &from_server) {
            break protocol;
        }
        let is_unused = from_client.is_empty() && from_server.is_empty();
        let silence = async {
            if is_unused {
                context.recovering().await;
            }
            sleep(SNIFF_TIMEOUT).await;
        };
        let length = tokio::select! {
            length = client.read_buf(&mut from_client) => length?,
            length = upstream.read_buf(&mut from_server) => length?,
            () = silence => if is_unused { return Ok(None) } else { 0 },
        };
        if length == 0 {
            break Protocol::Other;
        }
    };
    Ok(Some(Sniffed {
        protocol,
        client: prepend(client, from_client),
        upstream: prepend(upstream, from_server),
    }))
}

/// Detects the protocol from the bytes that each end has sent. Returns `None` if it needs more.
pub fn protocol(client: &[u8], server: &[u8]) -> Option<Protocol> {
    // The only HTTP servers that send first are HTTP/2 servers, with a short SETTINGS frame.
    let may_be_settings = [0, 0].iter().zip(server).all(|(zero, byte)| zero == byte)
        && server.get(3).is_none_or(|kind| *kind == 4);
    if !may_be_settings || server.len() > MAX_LINE_BYTES {
        return Some(Protocol::Other);
    }
    let method = client
        .iter()
        .take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-')
        .count();
    let line = client
        .iter()
        .position(|byte| *byte == b'\n')
        .map(|end| client[..end].trim_ascii_end());
    match (client, client.get(method), line) {
        ([0x16, 3, ..], ..) => Some(Protocol::Tls),
        ([0x16], ..) => None,
        _ if client.starts_with(HTTP2_PREFACE) => Some(Protocol::Http2),
        _ if method > MAX_METHOD_BYTES => Some(Protocol::Other),
        (_, None, _) => None,
        (_, Some(b' '), None) if method > 0 && client.len() <= MAX_LINE_BYTES => None,
        (_, Some(b' '), Some(line))
            if method > 0 && (line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0")) =>
        {
            Some(Protocol::Http1)
        }
        _ => Some(Protocol::Other),
    }
}

#[cfg(test)]
mod tests {
    use super::Protocol::*;
    use super::*;

    #[test]
    fn every_prefix_gives_the_right_answer_or_none_yet() {
        for (client, server, expected) in [
            (&b"GET /a?b HTTP/1.1\r\nHost: x"[..], &b""[..], Http1),
            (b"M-SEARCH * HTTP/1.0\n", b"", Http1),
            (
                b"PRI * HTTP/2.0\r\n\r\nSM",
                b"\0\0\x06\x04\0\0\0\0\0",
                Http2,
            ),
            (b"\x16\x03\x01\x02", b"", Tls),
            (b"GET key\r\n", b"", Other),
            (b"*1\r\n$4\r\nPING\r\n", b"", Other),
            (b"", b"220 mail ready\r\n", Other),
        ] {
            assert_eq!(protocol(client, server), Some(expected));
            for (from_client, from_server) in (0..=client.len()).flat_map(|from_client| {
                (0..=server.len()).map(move |from_server| (from_client, from_server))
            }) {
                assert!(
                    protocol(&client[..from_client], &server[..from_server])
                        .is_none_or(|found| found == expected),
                    "{client:?} at {from_client}"
                );
            }
        }
    }

    #[test]
    fn a_line_with_no_method_is_not_http_however_it_is_split() {
        let line = b" / HTTP/1.1\r\n";
        for length in 1..=line.len() {
            assert_eq!(protocol(&line[..length], b""), Some(Other), "{length}");
        }
    }
}
