//! Puts bytes back in front of the stream that they were read from.

use tokio::io::{AsyncReadExt, join, split};

use crate::worker::proxy::pipe::Stream;

/// Returns a stream that yields the bytes in `read` again, and then continues with `stream`.
pub fn prepend(stream: Stream, read: Vec<u8>) -> Stream {
    if read.is_empty() {
        return stream;
    }
    let (reader, writer) = split(stream);
    Box::new(join(std::io::Cursor::new(read).chain(reader), writer))
}
