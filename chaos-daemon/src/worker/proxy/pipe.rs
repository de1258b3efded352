//! Moves bytes in one direction of a connection, and passes on how that direction ends.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, WriteHalf, split};
use tokio::time::sleep;

use super::activity::{Activity, Side};
use super::memory;

/// When a peer has reset its connection, what it sent before has this long to reach the other.
pub const RESET_GRACE: Duration = Duration::from_millis(200);
/// A buffer doubles after each read that fills it.
const MIN_BUFFER_BYTES: usize = 2 << 10;
const MAX_BUFFER_BYTES: usize = 24 << 10;
/// While the proxy uses little memory, a buffer goes on growing, which speeds up a large transfer.
const MAX_SPARE_BUFFER_BYTES: usize = 96 << 10;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
/// A byte stream of any kind: TCP, TLS, or one with bytes put back in front.
pub type Stream = Box<dyn Io>;
pub type Reader = Box<dyn AsyncRead + Send + Unpin>;

/// What one end sends.
pub struct Source {
    pub reader: Reader,
    /// The bytes that have been read and not yet handled.
    pub input: BytesMut,
    read_bytes: usize,
    side: Side,
    activity: Arc<Activity>,
}

/// What one end is sent.
pub struct Sink {
    /// This is `None` between two connections to the server.
    pub writer: Option<WriteHalf<Stream>>,
    pub output: BytesMut,
    /// Whether TLS may still hold some of what was written.
    is_buffered: bool,
    activity: Arc<Activity>,
}

pub struct Pipe {
    pub source: Source,
    pub sink: Sink,
}

impl Source {
    /// Reads more input, and returns false at its end. It is safe to cancel.
    pub async fn read(&mut self) -> io::Result<bool> {
        self.input.reserve(self.read_bytes);
        let length = match self.reader.read_buf(&mut self.input).await {
            // Many TLS peers close without saying so first.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            result => result?,
        };
        if length >= self.read_bytes {
            let most = if memory::is_mostly_free() {
                MAX_SPARE_BUFFER_BYTES
            } else {
                MAX_BUFFER_BYTES
            };
            self.read_bytes = (2 * self.read_bytes).min(most);
        }
        self.activity.heard_from(self.side);
        Ok(length > 0)
    }
}

impl Sink {
    pub fn needs_flush(&self) -> bool {
        self.is_buffered || !self.output.is_empty()
    }

    /// It is safe to cancel.
    pub async fn flush(&mut self) -> io::Result<()> {
        if !self.needs_flush() {
            return Ok(());
        }
        let _writing = self.activity.begin();
        let writer = self.writer.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        self.is_buffered = true;
        let written = async {
            writer.write_all_buf(&mut self.output).await?;
            writer.flush().await
        };
        if let Err(error) = written.await {
            sleep(RESET_GRACE).await;
            return Err(error);
        }
        self.is_buffered = false;
        // The output shares the input's buffer, which can be used again only once it is let go.
        self.output = BytesMut::new();
        Ok(())
    }

    pub async fn finish(&mut self) -> io::Result<()> {
        self.flush().await?;
        if let Some(mut writer) = self.writer.take() {
            // If the peer has gone, the other direction finds that out.
            _ = writer.shutdown().await;
        }
        Ok(())
    }
}

impl Pipe {
    /// Returns the pipe from the client to the server, and the one back.
    pub fn pair(client: Stream, server: Stream, activity: &Arc<Activity>) -> [Self; 2] {
        let pipe = |side, reader, writer| Self {
            source: Source {
                reader: Box::new(reader),
                input: BytesMut::new(),
                read_bytes: MIN_BUFFER_BYTES,
                side,
                activity: activity.clone(),
            },
            sink: Sink {
                writer: Some(writer),
                output: BytesMut::new(),
                is_buffered: false,
                activity: activity.clone(),
            },
        };
        let (from_client, to_client) = split(client);
        let (from_server, to_server) = split(server);
        [
            pipe(Side::Client, from_client, to_server),
            pipe(Side::Server, from_server, to_client),
        ]
    }

    pub fn input(&self) -> &[u8] {
        &self.source.input
    }

    /// Moves this much input to the output.
    pub fn pass(&mut self, length: usize) {
        self.sink.output.unsplit(self.source.input.split_to(length));
    }

    pub fn skip(&mut self, length: usize) {
        self.source.input.advance(length);
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.sink.output.extend_from_slice(bytes);
    }

    /// Makes sure that there is input, and returns false at its end. Any output is sent before
    /// waiting. It is safe to cancel.
    pub async fn fill(&mut self) -> io::Result<bool> {
        if !self.input().is_empty() {
            return Ok(true);
        }
        self.sink.flush().await?;
        self.source.read().await
    }

    /// Passes on everything that follows, and then its end.
    pub async fn pass_rest(&mut self) -> io::Result<()> {
        while self.fill().await? {
            self.pass(self.input().len());
        }
        self.sink.finish().await
    }
}
