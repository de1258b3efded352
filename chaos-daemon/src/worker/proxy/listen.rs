//! Opens a proxy's sockets in the pod, and accepts the connections that are redirected to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use nix::libc::linger;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use super::destinations::Destinations;
use super::memory;
use super::rule::ProxyRule;
use super::state::ProxyContext;
use crate::kernel::links::unspecified_address;
use crate::kernel::nft::IpFamily;
use crate::kernel::sys;
use crate::worker::redirect::{Listener, TCP, UDP};

pub async fn listen<R: ProxyRule>(
    context: &ProxyContext<R>,
    destinations: &Arc<Destinations>,
) -> anyhow::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    for (family, loopback) in IpFamily::BOTH.into_iter().zip(loopbacks) {
        let address = if R::INBOUND {
            unspecified_address(loopback)
        } else {
            loopback
        };
        let socket = match TcpListener::bind((address, 0)).await {
            // The pod has no IPv6.
            Err(_) if loopback.is_ipv6() => continue,
            socket => socket.context("cannot listen in the pod")?,
        };
        listeners.push(Listener {
            family,
            protocol: TCP,
            port: socket.local_addr()?.port(),
        });
        tokio::spawn(accept(context.clone(), socket, destinations.clone()));
        if R::HAS_UDP {
            let socket = UdpSocket::bind((loopback, 0))
                .await
                .context("cannot listen in the pod")?;
            listeners.push(Listener {
                family,
                protocol: UDP,
                port: socket.local_addr()?.port(),
            });
            tokio::spawn(R::serve_datagrams(
                context.clone(),
                socket,
                destinations.clone(),
            ));
        }
    }
    Ok(listeners)
}

async fn accept<R: ProxyRule>(
    context: ProxyContext<R>,
    listener: TcpListener,
    destinations: Arc<Destinations>,
) {
    loop {
        let Ok((client, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let permit = context.state.acquire_permit().await;
        let context = context.clone();
        let destinations = destinations.clone();
        tokio::spawn(async move {
            _ = serve(context, client, peer, &destinations).await;
            drop(permit);
        });
    }
}

async fn serve<R: ProxyRule>(
    context: ProxyContext<R>,
    client: TcpStream,
    peer: SocketAddr,
    destinations: &Destinations,
) -> anyhow::Result<()> {
    // Until the connection has ended cleanly, closing the socket resets it. That holds even if the
    // socket closes because this process is killed.
    let socket = std::net::TcpStream::from(client.as_fd().try_clone_to_owned()?);
    set_reset_on_close(&socket, true)?;
    memory::check()?;
    client.set_nodelay(true)?;
    let Some(server) = destinations.find(TCP, client.local_addr()?, peer) else {
        return Ok(());
    };
    R::serve(context, client, server).await?;
    // Bytes that are still in the send buffer need the redirect too, so the connection counts as in
    // flight until they are acknowledged.
    _ = socket.shutdown(Shutdown::Write);
    let flushed = async {
        while socket.peer_addr().is_ok()
            && sys::unacknowledged_bytes(&socket).is_ok_and(|bytes| bytes > 0)
        {
            sleep(Duration::from_millis(10)).await;
        }
    };
    _ = timeout(Duration::from_mins(1), flushed).await;
    Ok(set_reset_on_close(&socket, false)?)
}

fn set_reset_on_close(socket: &std::net::TcpStream, reset: bool) -> nix::Result<()> {
    let setting = linger {
        l_onoff: reset.into(),
        l_linger: 0,
    };
    setsockopt(socket, sockopt::Linger, &setting)
}
