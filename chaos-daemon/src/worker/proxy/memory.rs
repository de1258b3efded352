//! Bounds the memory that a proxy holds for its traffic, whatever that traffic does.
//!
//! A proxy runs in the daemon's cgroup. In the pod's, its buffers could get the application killed.
//! So it counts what it allocates, and over its limit it resets each connection that brings more.

use std::alloc::System;
use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};

use cap::Cap;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::worker::control::ProxyMemory;

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);
/// What the process had allocated before it served any traffic.
static BASELINE: AtomicU64 = AtomicU64::new(0);
static TRAFFIC_LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);
static CONNECTIONS_LIMIT: AtomicU64 = AtomicU64::new(0);
static OPEN_CONNECTIONS: AtomicU64 = AtomicU64::new(0);
static WAS_FULL: AtomicBool = AtomicBool::new(false);

/// The two buffers of a connection that has carried large bodies take up to 48 KiB, unless memory
/// was mostly free.
const BYTES_PER_CONNECTION: u64 = 64 << 10;
const FULL: &str =
    "the proxy reached its share of memory, so some connections or queries were dropped";

pub fn set_baseline() {
    BASELINE.store(ALLOCATOR.allocated() as u64, Relaxed);
}

pub fn set_limits(limits: ProxyMemory) {
    CONNECTIONS_LIMIT.store(limits.connections, Relaxed);
    TRAFFIC_LIMIT.store(limits.traffic, Relaxed);
}

fn allocated() -> u64 {
    (ALLOCATOR.allocated() as u64).saturating_sub(BASELINE.load(Relaxed))
}

/// Whether all that the proxy holds would take only a small part of its limit for traffic.
pub fn is_mostly_free() -> bool {
    allocated() < TRAFFIC_LIMIT.load(Relaxed) / 32
}

/// Whatever connections take beyond their limit counts as traffic.
pub fn used() -> ProxyMemory {
    let total = allocated();
    let allowed = OPEN_CONNECTIONS.load(Relaxed) * BYTES_PER_CONNECTION;
    let connections = allowed.min(CONNECTIONS_LIMIT.load(Relaxed)).min(total);
    ProxyMemory {
        connections,
        traffic: total - connections,
    }
}

/// Counts a connection as open until it is dropped.
pub struct Connection(());

impl Connection {
    pub fn open() -> Self {
        OPEN_CONNECTIONS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        OPEN_CONNECTIONS.fetch_sub(1, Relaxed);
    }
}

/// Fails if the proxy must take in nothing more.
pub fn check() -> io::Result<()> {
    if used().traffic <= TRAFFIC_LIMIT.load(Relaxed) {
        return Ok(());
    }
    WAS_FULL.store(true, Relaxed);
    Err(io::ErrorKind::OutOfMemory.into())
}

/// Returns a warning if the limit has ever been reached.
pub fn caveat() -> Option<&'static str> {
    WAS_FULL.load(Relaxed).then_some(FULL)
}

/// A connection whose reads fail while the proxy is over its limit.
pub struct Limited(pub TcpStream);

impl AsyncRead for Limited {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        // The limit is checked after the read, so that an idle connection is left alone.
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        Poll::Ready(check())
    }
}

impl AsyncWrite for Limited {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
