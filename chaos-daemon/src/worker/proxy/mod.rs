//! What the DNS and HTTP workers share: listening, the redirect, and how they end.
//!
//! At a normal recovery the rules close, and connections get a moment to finish. At any other end
//! they are reset, so that no client waits on a proxy that has gone.

mod wire;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use faultline_ledger::BootTime;
use faultline_proto::definition::Effect;
use nix::{
    sched::{CloneFlags, setns},
    sys::socket::SockProtocol,
};
use tokio::{
    net::{TcpListener, UdpSocket},
    sync::watch,
};

pub use self::wire::{Shared, Wire};
use super::{
    dns, http,
    line::{Brief, Line},
    redirect::{Door, Redirect, Slot, TCP, UDP},
};
use crate::{
    clock,
    kernel::{
        conntrack,
        links::any_address,
        netlink::Socket,
        nft::{self, IpFamily, Table, Transaction},
    },
};

const DRAIN: Duration = Duration::from_millis(1500);
const NEEDS: &str = "CONFIG_NFT_REDIR, CONFIG_NFT_NAT and CONFIG_NF_CT_NETLINK";

/// One protocol's side of a proxy.
pub trait Rule: Sized + Send + Sync + 'static {
    const HAS_UDP: bool;
    const INBOUND: bool;

    fn parse(effect: &Effect) -> anyhow::Result<Self>;

    fn port(&self) -> u16;

    /// Serves one redirected connection. An error resets it.
    fn serve(
        shared: Shared<Self>,
        client: tokio::net::TcpStream,
        server: std::net::SocketAddr,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;

    fn serve_datagrams(
        _shared: Shared<Self>,
        _socket: UdpSocket,
    ) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub fn run(line: &mut Line, brief: Brief) -> anyhow::Result<()> {
    setns(io::stdout(), CloneFlags::CLONE_NEWNET).context("cannot enter the pod's network")?;
    match brief.effect() {
        Some(Effect::Dns(_)) => run_with::<dns::Responder>(line, brief),
        Some(Effect::Http(_)) => run_with::<http::Tamperer>(line, brief),
        _ => bail!("a worker cannot do this"),
    }
}

fn run_with<R: Rule>(line: &mut Line, mut brief: Brief) -> anyhow::Result<()> {
    let rule = R::parse(brief.effect().context("there is no effect")?)?;
    let (slot, port) = (Slot(brief.slot.try_into()?), rule.port());
    let mut netfilter = Socket::open(SockProtocol::NetlinkNetFilter)?;
    let wire = Arc::new(Wire::new(slot, port)?);
    let (rules, latest) = watch::channel(Some(Arc::new(rule)));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let doors = runtime.block_on(listen(&Shared {
        wire: wire.clone(),
        rule: latest,
    }))?;
    let redirect = Redirect {
        slot,
        port,
        doors,
        inbound: R::INBOUND,
        owned: brief.owns_table,
    };
    let ends: Vec<_> = redirect
        .doors
        .iter()
        .map(|door| (door.protocol, door.port))
        .collect();
    // This also shows that the kernel can say where a flow was going.
    let table = conntrack::forget_redirected(&mut netfilter, port, &ends)
        .and_then(|()| {
            create(&mut netfilter, redirect.table(true))
                .or_else(|_| create(&mut netfilter, redirect.table(false)))
        })
        .with_context(|| format!("cannot redirect port {port}, which needs {NEEDS}"))?;

    let mut live_until = 0;
    let mut obey = |brief: &Brief| {
        anyhow::ensure!(
            nft::census(&mut netfilter, &table)?.rules > 0,
            "something in the pod removed the fault's rules"
        );
        let until = if brief.is_last { 0 } else { brief.until };
        if std::mem::replace(&mut live_until, until) != until {
            keep_live(&mut netfilter, &table, until)?;
        }
        if let Some(effect) = brief
            .definition
            .as_ref()
            .and_then(|definition| definition.effect.as_ref())
        {
            rules.send_replace(Some(Arc::new(R::parse(effect)?)));
        }
        Ok(())
    };
    let result = loop {
        match obey(&brief).and_then(|()| {
            Ok((!brief.is_last)
                .then(|| line.reply(&wire.report()))
                .transpose()?)
        }) {
            Ok(Some(())) => {}
            other => break other.map(drop),
        }
        let Some(next) = line.next(None) else {
            break Ok(());
        };
        brief = next;
    };

    if brief.is_last {
        rules.send_replace(None);
        let start = Instant::now();
        while wire.is_busy() && start.elapsed() < DRAIN {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    // The resets must leave while their flows are still translated.
    runtime.shutdown_timeout(DRAIN);
    _ = keep_live(&mut netfilter, &table, 0);
    _ = conntrack::forget_redirected(&mut netfilter, port, &ends);
    _ = nft::delete(&mut netfilter, table.family, &table.name);
    result?;
    if brief.is_last {
        line.reply(&wire.report())?;
    }
    Ok(())
}

fn create(netfilter: &mut Socket, table: Table) -> io::Result<Table> {
    nft::create(netfilter, &table).map(|()| table)
}

fn keep_live(netfilter: &mut Socket, table: &Table, until: u64) -> io::Result<()> {
    let mut transaction = Transaction::default();
    transaction.keep_live(table, BootTime(until).since(clock::now()));
    transaction.commit(netfilter)
}

async fn listen<R: Rule>(shared: &Shared<R>) -> anyhow::Result<Vec<Door>> {
    let mut doors = Vec::new();
    let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    for (family, loopback) in IpFamily::BOTH.into_iter().zip(loopbacks) {
        let listener = match TcpListener::bind((
            if R::INBOUND {
                any_address(loopback)
            } else {
                loopback
            },
            0,
        ))
        .await
        {
            // The pod has no IPv6.
            Err(_) if loopback.is_ipv6() => continue,
            listener => listener.context("cannot listen in the pod")?,
        };
        doors.push(Door {
            family,
            protocol: TCP,
            port: listener.local_addr()?.port(),
        });
        tokio::spawn(wire::accept(shared.clone(), listener));
        if R::HAS_UDP {
            let socket = UdpSocket::bind((loopback, 0))
                .await
                .context("cannot listen in the pod")?;
            doors.push(Door {
                family,
                protocol: UDP,
                port: socket.local_addr()?.port(),
            });
            tokio::spawn(R::serve_datagrams(shared.clone(), socket));
        }
    }
    Ok(doors)
}
