//! A proxy's nftables table and its tracked flows, as they are in the kernel.

use std::io;

use anyhow::{Context, ensure};
use faultline_ledger::BootTime;
use nix::sys::socket::SockProtocol;

use crate::clock;
use crate::kernel::conntrack::{self, Flow, Tuple};
use crate::kernel::netlink::Socket;
use crate::kernel::nft::{self, Table, Transaction};
use crate::kernel::raw::TCP;
use crate::worker::capture::Capture;
use crate::worker::redirect::{Redirect, mirror_mark};

const REQUIRED_KERNEL_OPTIONS: &str = "CONFIG_NFT_REDIR, CONFIG_NFT_NAT and CONFIG_NF_CT_NETLINK";

pub struct Rules {
    /// This socket owns the table.
    netfilter: Socket,
    redirect: Redirect,
    table: Table,
    live_until: BootTime,
}

impl Rules {
    /// Creates the table. It matches nothing until [`Self::set_deadline`].
    pub fn create(mut redirect: Redirect) -> anyhow::Result<Self> {
        let mut netfilter = Socket::open(SockProtocol::NetlinkNetFilter)?;
        let port = redirect.port;
        // Deleting stale flows also proves that the kernel can say where a flow was going.
        delete_flows(&mut netfilter, &redirect)
            .and_then(|()| {
                nft::create(&mut netfilter, &redirect.table()).or_else(|_| {
                    redirect.reads_conntrack = false;
                    nft::create(&mut netfilter, &redirect.table())
                })
            })
            .with_context(|| {
                format!("cannot redirect port {port}, which needs {REQUIRED_KERNEL_OPTIONS}")
            })?;
        Ok(Self {
            netfilter,
            table: redirect.table(),
            redirect,
            live_until: BootTime::default(),
        })
    }

    /// Replaces the table in one step. Connections that were redirected stay so.
    pub fn set_capture(&mut self, capture: &Capture) -> io::Result<()> {
        if self.redirect.capture == *capture {
            return Ok(());
        }
        self.redirect.capture = capture.clone();
        self.table = self.redirect.table();
        let mut transaction = Transaction::default();
        transaction.delete(self.table.family, &self.table.name);
        transaction.create(&self.table);
        transaction.set_live_timeout(&self.table, self.live_until.since(clock::now()));
        transaction.commit(&mut self.netfilter)
    }

    /// The ports whose connections may be redirected.
    pub fn ports(&self) -> Vec<u16> {
        let backends = self.redirect.capture.backends.iter();
        let ports = backends.filter_map(|backends| backends.port.try_into().ok());
        ports.chain([self.redirect.port]).collect()
    }

    pub fn can_mirror(&self) -> bool {
        self.redirect.reads_conntrack
    }

    pub fn is_live(&self) -> bool {
        self.live_until > clock::now()
    }

    pub fn set_deadline(&mut self, until: BootTime) -> io::Result<()> {
        if std::mem::replace(&mut self.live_until, until) == until {
            return Ok(());
        }
        let mut transaction = Transaction::default();
        transaction.set_live_timeout(&self.table, until.since(clock::now()));
        transaction.commit(&mut self.netfilter)
    }

    /// Lets new traffic go direct. Connections that were redirected stay so.
    pub fn stop_matching(&mut self) {
        // If this fails, the deadline still holds.
        _ = self.set_deadline(BootTime::default());
    }

    /// Returns whether other NAT has taken a datagram before the proxy. Fails if the rules are gone.
    pub fn check(&mut self) -> anyhow::Result<bool> {
        let stats = nft::table_stats(&mut self.netfilter, &self.table)?;
        ensure!(
            stats.rules > 0,
            "something in the pod removed the fault's rules"
        );
        Ok(!stats.counters.is_empty())
    }

    pub fn original(&mut self, arrived: Tuple) -> io::Result<Tuple> {
        conntrack::original(&mut self.netfilter, arrived)
    }

    pub fn forget(&mut self, arrived: Tuple) {
        conntrack::delete(&mut self.netfilter, arrived);
    }

    pub fn remove(&mut self) {
        self.stop_matching();
        _ = delete_flows(&mut self.netfilter, &self.redirect);
        _ = nft::delete(&mut self.netfilter, self.table.family, &self.table.name);
    }
}

fn delete_flows(netfilter: &mut Socket, redirect: &Redirect) -> io::Result<()> {
    let mirrored = u32::from_ne_bytes(mirror_mark(redirect.slot, redirect.port));
    conntrack::delete_all(netfilter, |flow: &Flow| {
        let mut listeners = redirect.listeners.iter();
        let is_redirected = flow.original.destination.port() != flow.reply.source.port()
            && listeners.any(|at| at.protocol == TCP && at.port == flow.reply.source.port());
        is_redirected || flow.mark == mirrored
    })
}
