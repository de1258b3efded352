//! A byte stream of any kind: TCP, TLS, or one with bytes put back in front.

use std::io::Cursor;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
pub type Stream = Box<dyn Io>;

/// Returns a stream that yields the bytes in `read` again, and then continues with `stream`.
pub fn prepend(stream: Stream, read: Vec<u8>) -> Stream {
    let (reader, writer) = tokio::io::split(stream);
    Box::new(tokio::io::join(Cursor::new(read).chain(reader), writer))
}
