//! Reads a TLS ClientHello, and keeps its bytes so that the connection can still be passed on.

use rustls::pki_types::ServerName;
use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;

use crate::worker::proxy::pipe::Stream;

const MAX_HELLO_BYTES: usize = 64 << 10;

pub struct ClientHello {
    pub server_name: Option<ServerName<'static>>,
    pub alpn_protocols: Vec<Vec<u8>>,
}

/// Returns the bytes that were read, and the hello if they hold a valid one.
pub async fn read_hello(client: &mut Stream) -> std::io::Result<(Vec<u8>, Option<ClientHello>)> {
    let mut acceptor = Acceptor::default();
    let mut bytes = Vec::with_capacity(4096);
    let mut parsed = 0;
    while bytes.len() < MAX_HELLO_BYTES
        && (parsed < bytes.len() || client.read_buf(&mut bytes).await? > 0)
    {
        parsed += acceptor.read_tls(&mut &bytes[parsed..])?;
        match acceptor.accept() {
            Ok(Some(accepted)) => {
                let hello = accepted.client_hello();
                let server_name = hello
                    .server_name()
                    .and_then(|name| name.to_owned().try_into().ok());
                let alpn_protocols = hello
                    .alpn()
                    .into_iter()
                    .flatten()
                    .map(<[u8]>::to_vec)
                    .collect();
                let hello = ClientHello {
                    server_name,
                    alpn_protocols,
                };
                return Ok((bytes, Some(hello)));
            }
            Ok(None) => {}
            Err(_) => break,
        }
    }
    Ok((bytes, None))
}
