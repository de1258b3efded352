//! The options that both sockets of a proxied connection have.

use std::io;
use std::time::Duration;

use socket2::Socket;

use crate::kernel::sys;

/// Without this limit, a slow reader would leave megabytes in the kernel, where nothing counts
/// them.
const MAX_UNSENT_BYTES: i32 = 64 << 10;

/// Until its linger is turned off, the connection ends with a reset, even if this process is killed.
/// A listener passes the options on to the sockets that it accepts.
pub fn set(socket: &Socket) -> io::Result<()> {
    socket.set_linger(Some(Duration::ZERO))?;
    socket.set_tcp_nodelay(true)?;
    Ok(sys::set_max_unsent_bytes(socket, MAX_UNSENT_BYTES)?)
}
