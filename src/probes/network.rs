//! Opens the connections of probes. The simulation puts a model service in its place.

use std::io;
use std::net::SocketAddr;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub trait Network: Send + Sync {
    /// Connects to the first of the addresses that accepts.
    fn connect(&self, addresses: Vec<SocketAddr>) -> BoxFuture<'_, io::Result<Box<dyn Stream>>>;
}

pub struct TcpNetwork;

impl Network for TcpNetwork {
    fn connect(&self, addresses: Vec<SocketAddr>) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            Ok(Box::new(TcpStream::connect(&addresses[..]).await?) as Box<dyn Stream>)
        })
    }
}
