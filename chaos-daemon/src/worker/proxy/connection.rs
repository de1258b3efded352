//! One redirected connection, from its client's first SYN to the end of both of its sockets.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::Socket;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::handshake::{Handshake, Handshakes};
use super::memory::{self, Limited};
use super::pipe::{RESET_GRACE, Stream};
use super::rule::ProxyRule;
use super::rules::Rules;
use super::state::ProxyContext;
use super::upstream::{Dialer, Route};
use crate::kernel::sys;

const FLUSH_TIMEOUT: Duration = Duration::from_mins(1);

/// What every connection of one proxy needs from the pod's network.
pub struct Network {
    /// The port whose traffic is redirected.
    pub port: u16,
    pub rules: Mutex<Rules>,
    pub dialer: Dialer,
}

/// The server that a connection was going to, and the proxy's current socket to it.
pub struct Server {
    pub route: Route,
    network: Arc<Network>,
    socket: Mutex<Option<Socket>>,
}

impl Server {
    /// Opens a connection. The stream of any earlier one must have been dropped.
    pub async fn connect(&self) -> io::Result<Stream> {
        self.socket.lock().take();
        let (stream, socket) = adopt(self.network.dialer.connect(self.route).await?)?;
        *self.socket.lock() = Some(socket);
        Ok(stream)
    }
}

pub async fn accept_all<R: ProxyRule>(
    context: ProxyContext<R>,
    network: Arc<Network>,
    handshakes: Arc<Handshakes>,
) {
    loop {
        let handshake = handshakes.next().await;
        let Some(permit) = context.state.try_acquire_permit() else {
            // The client's next SYN then goes straight to the server.
            let mut rules = network.rules.lock();
            rules.stop_matching();
            rules.forget(handshake.arrived);
            continue;
        };
        let context = context.clone();
        let network = network.clone();
        tokio::spawn(async move {
            _ = serve(context, network, handshake).await;
            drop(permit);
        });
    }
}

async fn serve<R: ProxyRule>(
    context: ProxyContext<R>,
    network: Arc<Network>,
    mut handshake: Handshake,
) -> io::Result<()> {
    let original = network.rules.lock().original(handshake.arrived)?;
    let ports = network.rules.lock().ports();
    let route = Route::of(original, handshake.arrived, network.port)
        .filter(|route| ports.contains(&route.server.port()));
    let Some(route) = route.filter(|_| memory::check().is_ok()) else {
        handshake.refuse();
        return Ok(());
    };
    let server = Arc::new(Server {
        route,
        network,
        socket: None.into(),
    });
    let upstream = match handshake.wait_for(server.connect()).await {
        Some(Ok(upstream)) => upstream,
        Some(Err(error)) if error.kind() != io::ErrorKind::TimedOut => {
            handshake.refuse();
            return Ok(());
        }
        _ => return Ok(()),
    };
    let Some(client) = handshake.accept(original).await else {
        return Ok(());
    };
    let (client, client_socket) = adopt(client)?;
    let client_socket = sys::register(client_socket, Interest::ERROR)?;
    // Nothing reads from a client that is being delayed, or that has closed its side.
    let client_has_reset = async {
        _ = client_socket.ready(Interest::ERROR).await;
        sleep(RESET_GRACE).await;
    };
    let is_clean = tokio::select! {
        result = R::serve(context, client, upstream, server.clone()) => result.is_ok(),
        () = client_has_reset => false,
    };
    let server_socket = server.socket.lock().take();
    let close_server = async {
        if let Some(socket) = &server_socket {
            close(socket, is_clean).await;
        }
    };
    tokio::join!(close(client_socket.get_ref(), is_clean), close_server);
    Ok(())
}

/// Returns the stream, and a second handle that decides how its connection ends. Until [`close`]
/// says otherwise, it ends with a reset, even if this process is killed.
fn adopt(stream: TcpStream) -> io::Result<(Stream, Socket)> {
    let socket = Socket::from(stream.as_fd().try_clone_to_owned()?);
    Ok((Box::new(Limited(stream)), socket))
}

/// Waits until the peer has all that was sent. A reset would discard those bytes, and so would the
/// end of the redirect.
async fn close(socket: &Socket, is_clean: bool) {
    // This fails if both ends have closed already. Nothing is then left to send or to reset.
    if is_clean
        && socket
            .shutdown(Shutdown::Write)
            .is_err_and(|error| error.kind() == io::ErrorKind::NotConnected)
    {
        return;
    }
    let flushed = async {
        while socket.peer_addr().is_ok()
            && sys::unacknowledged_bytes(socket).is_ok_and(|bytes| bytes > 0)
        {
            sleep(Duration::from_millis(2)).await;
        }
    };
    let patience = if is_clean { FLUSH_TIMEOUT } else { RESET_GRACE };
    if timeout(patience, flushed).await.is_ok() && is_clean {
        _ = socket.set_linger(None);
    }
}
