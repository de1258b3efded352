//! An HTTP server and its clients that do as little as they can, so that a proxy's cost stands out.
//! Call the clients in the client pod's network namespace.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Builder;

use crate::harness::web::{PORT, ServerGuard};
use crate::harness::{Pod, RUNTIME};

const REQUEST: &[u8] = b"GET /cart?id=7 HTTP/1.1\r\nhost: shop\r\nuser-agent: bench/1.0\r\n\
    accept: */*\r\naccept-encoding: gzip\r\nx-request-id: 0123456789abcdef\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n\
    cache-control: no-store\r\ncontent-length: 3\r\n\r\nok!";
const BULK_REQUEST: &[u8] = b"GET /bulk HTTP/1.1\r\nhost: shop\r\n\r\n";
const BULK_BYTES: usize = 1 << 30;
const BLOCK_BYTES: usize = 256 << 10;
const CONNECTIONS: usize = 64;
const LOAD_TIME: Duration = Duration::from_secs(1);

pub fn serve(pod: &Pod) -> ServerGuard {
    let listener = pod.listen(PORT);
    ServerGuard(RUNTIME.spawn(async move {
        loop {
            tokio::spawn(answer(listener.accept().await.unwrap().0));
        }
    }))
}

async fn answer(mut stream: tokio::net::TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = Vec::with_capacity(1024);
    while stream.read_buf(&mut request).await? > 0 {
        if !request.ends_with(b"\r\n\r\n") {
            continue;
        }
        if request.starts_with(b"GET /bulk") {
            let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {BULK_BYTES}\r\n\r\n");
            stream.write_all(head.as_bytes()).await?;
            let block = vec![0; BLOCK_BYTES];
            for _ in 0..BULK_BYTES / BLOCK_BYTES {
                stream.write_all(&block).await?;
            }
        } else {
            stream.write_all(RESPONSE).await?;
        }
        request.clear();
    }
    Ok(())
}

pub fn connect(server: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(server).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub fn exchange(stream: &mut TcpStream) {
    stream.write_all(REQUEST).unwrap();
    let mut response = [0; RESPONSE.len()];
    stream.read_exact(&mut response).unwrap();
    assert_eq!(response, RESPONSE);
}

/// Each connection sends its next request as soon as it has a response.
pub fn requests_per_second(server: SocketAddr) -> f64 {
    let count = async |stream: TcpStream, start: Instant| {
        stream.set_nonblocking(true).unwrap();
        let mut stream = tokio::net::TcpStream::from_std(stream).unwrap();
        let mut response = [0; RESPONSE.len()];
        let mut count = 0_u32;
        while start.elapsed() < LOAD_TIME {
            stream.write_all(REQUEST).await.unwrap();
            stream.read_exact(&mut response).await.unwrap();
            assert_eq!(response, RESPONSE);
            count += 1;
        }
        count
    };
    let streams: Vec<_> = (0..CONNECTIONS).map(|_| connect(server)).collect();
    let runtime = Builder::new_current_thread().enable_io().build().unwrap();
    let start = Instant::now();
    let clients = streams.into_iter().map(|stream| count(stream, start));
    let total: u32 = runtime.block_on(join_all(clients)).into_iter().sum();
    f64::from(total) / start.elapsed().as_secs_f64()
}

/// Downloads one large body.
pub fn gigabits_per_second(server: SocketAddr) -> f64 {
    let mut stream = connect(server);
    let mut block = vec![0; BLOCK_BYTES];
    let start = Instant::now();
    stream.write_all(BULK_REQUEST).unwrap();
    let mut received = 0;
    while received < BULK_BYTES {
        let length = stream.read(&mut block).unwrap();
        assert!(length > 0, "the body ended after {received} bytes");
        received += length;
    }
    received as f64 * 8e-9 / start.elapsed().as_secs_f64()
}
