//! Finds where the body of an HTTP/1 message ends, and passes it on, discards it or collects it.

use std::io;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::head::lists;
use crate::worker::http::edit::{BODY_TIMEOUT, MAX_PATCHED_BYTES, TOO_LARGE};
use crate::worker::http::head::Head;
use crate::worker::proxy::pipe::Pipe;

/// Bounds memory, by limiting how many bodies are read for patching at once.
static PATCH_PERMITS: Semaphore = Semaphore::const_new(32);

/// What is left of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Length(u64),
    UntilClose,
    /// A chunk's size, with the value of the digits so far.
    ChunkSize(Option<u64>),
    /// The rest of the line after a chunk's size.
    ChunkExtension(u64),
    ChunkData(u64),
    /// The line break after a chunk's data.
    ChunkEnd,
    Trailers {
        is_line_empty: bool,
    },
    Malformed,
}

impl Body {
    pub const NONE: Self = Self::Length(0);

    /// `unframed` is the body of a message that gives no length.
    pub fn of(head: &Head, unframed: Self) -> Self {
        if lists(head, "transfer-encoding", "chunked") {
            return Self::ChunkSize(None);
        }
        let values = head.all("content-length");
        let mut lengths = values
            .flat_map(|list| list.split(|byte| *byte == b','))
            .map(|length| {
                str::from_utf8(length.trim_ascii())
                    .ok()?
                    .parse::<u64>()
                    .ok()
            });
        match lengths.next() {
            None => unframed,
            Some(Some(length)) if lengths.all(|other| other == Some(length)) => {
                Self::Length(length)
            }
            Some(_) => Self::Malformed,
        }
    }

    /// Consumes the start of `input`. Returns how many bytes that was, and whether they are data.
    fn advance(&mut self, input: &[u8]) -> (usize, bool) {
        let take = |left: u64| {
            let length = input.len().min(left.try_into().unwrap_or(usize::MAX));
            (length, left - length as u64)
        };
        let byte = input.first().copied().unwrap_or_default();
        let digit = char::from(byte).to_digit(16).map(u64::from);
        *self = match (*self, byte) {
            (Self::UntilClose, _) => return (input.len(), true),
            (Self::Length(left), _) => {
                let (length, left) = take(left);
                *self = Self::Length(left);
                return (length, true);
            }
            (Self::ChunkData(left), _) => {
                let (length, left) = take(left);
                *self = if left == 0 {
                    Self::ChunkEnd
                } else {
                    Self::ChunkData(left)
                };
                return (length, true);
            }
            (Self::ChunkSize(size), _) if let Some(digit) = digit => {
                let shifted = size.unwrap_or(0).checked_mul(16);
                shifted.map_or(Self::Malformed, |size| Self::ChunkSize(Some(size + digit)))
            }
            (Self::ChunkSize(Some(0)) | Self::ChunkExtension(0), b'\n') => Self::Trailers {
                is_line_empty: true,
            },
            (Self::ChunkSize(Some(size)) | Self::ChunkExtension(size), b'\n') => {
                Self::ChunkData(size)
            }
            (Self::ChunkSize(Some(size)) | Self::ChunkExtension(size), _) => {
                Self::ChunkExtension(size)
            }
            (Self::ChunkEnd | Self::Trailers { .. }, b'\r') => *self,
            (Self::ChunkEnd, b'\n') => Self::ChunkSize(None),
            (
                Self::Trailers {
                    is_line_empty: true,
                },
                b'\n',
            ) => Self::NONE,
            (Self::Trailers { .. }, _) => Self::Trailers {
                is_line_empty: byte == b'\n',
            },
            (Self::ChunkSize(None) | Self::ChunkEnd | Self::Malformed, _) => Self::Malformed,
        };
        (1, false)
    }

    /// Gives each piece to `consume`, until the body or the input ends or `consume` returns false.
    /// Returns whether the body has ended.
    async fn read(
        &mut self,
        pipe: &mut Pipe,
        mut consume: impl FnMut(&mut Pipe, usize, bool) -> bool,
    ) -> io::Result<bool> {
        while ![Self::NONE, Self::Malformed].contains(self) {
            if !pipe.fill().await? {
                return Ok(*self == Self::UntilClose);
            }
            let (length, is_data) = self.advance(pipe.input());
            if !consume(pipe, length, is_data) {
                return Ok(false);
            }
        }
        Ok(*self == Self::NONE)
    }

    /// Returns whether the whole body was passed on.
    pub async fn pass(&mut self, pipe: &mut Pipe) -> io::Result<bool> {
        let pass = |pipe: &mut Pipe, length, _| {
            pipe.pass(length);
            true
        };
        self.read(pipe, pass).await
    }

    /// Returns whether the whole body was discarded.
    pub async fn discard(&mut self, pipe: &mut Pipe) -> io::Result<bool> {
        let skip = |pipe: &mut Pipe, length, _| {
            pipe.skip(length);
            true
        };
        self.read(pipe, skip).await
    }

    /// Returns the body's data, or why it cannot be patched.
    pub async fn collect(&mut self, pipe: &mut Pipe) -> io::Result<Result<Bytes, &'static str>> {
        let mut data = Vec::new();
        let keep = |pipe: &mut Pipe, length, is_data| {
            if is_data {
                data.extend_from_slice(&pipe.input()[..length]);
            }
            pipe.skip(length);
            data.len() <= MAX_PATCHED_BYTES
        };
        let read = async {
            let _permit = PATCH_PERMITS.acquire().await;
            self.read(pipe, keep).await
        };
        let is_whole = timeout(BODY_TIMEOUT, read).await.unwrap_or(Ok(false))?;
        Ok(if is_whole {
            Ok(data.into())
        } else {
            Err(TOO_LARGE)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunked_body_ends_in_the_same_place_however_it_is_split() {
        for (bytes, data, end) in [
            ("3\r\nabc\r\n0\r\n\r\n", "abc", Body::NONE),
            (
                "00A ;x=1\nabcde\r\nghi\n0;y\r\nsum: 1\r\n\r\n",
                "abcde\r\nghi",
                Body::NONE,
            ),
            ("1\r\nab", "a", Body::Malformed),
            ("x", "", Body::Malformed),
            ("11111111111111111", "", Body::Malformed),
        ] {
            for piece_bytes in 1..=bytes.len() {
                let mut body = Body::ChunkSize(None);
                let mut found = Vec::new();
                for mut piece in bytes.as_bytes().chunks(piece_bytes) {
                    while !piece.is_empty() {
                        assert_ne!(body, end, "{bytes:?} ended early");
                        let (length, is_data) = body.advance(piece);
                        found.extend(piece[..length].iter().filter(|_| is_data));
                        piece = &piece[length..];
                    }
                }
                assert_eq!((&found[..], body), (data.as_bytes(), end), "{bytes:?}");
            }
        }
    }
}
