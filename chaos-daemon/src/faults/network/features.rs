//! Finds out what this node's kernel supports, by trying each feature in a scratch namespace.

use std::{fmt, io};

use clap::ValueEnum;
use faultline_ledger::Error;

use super::hooks::forward;
use super::programs::Programs;
use super::stage::{Stage, c_name};
use crate::faults::pod_network::PodNetwork;
use crate::kernel::links::LOOPBACK;
use crate::kernel::netlink::Socket;
use crate::kernel::netns::Netns;
use crate::kernel::nft::{self, Chain, Expr, Family, Hook, IpFamily, LIVE_SET, Table};
use crate::kernel::raw::TCP;
use crate::kernel::tc::filters;
use crate::kernel::tc::qdiscs::{self, Bucket, Netem};
use crate::kernel::{conntrack, links, tap, tcp_sockets};
use crate::worker::Slot;
use crate::worker::capture::Capture;
use crate::worker::redirect::{Listener, Redirect};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Feature {
    Nftables,
    OwnedTables,
    NetdevTables,
    EgressHook,
    Tap,
    Netem,
    Tbf,
    Redirect,
    BpfFilter,
    Nat,
    Reject,
    Conntrack,
    SocketList,
    SocketReset,
}

impl Feature {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Nftables => "nftables (CONFIG_NF_TABLES_INET)",
            Self::OwnedTables => "owned nftables tables (Linux 5.13)",
            Self::NetdevTables => "netdev tables (CONFIG_NF_TABLES_NETDEV, CONFIG_NFT_FWD_NETDEV)",
            Self::EgressHook => "the netdev egress hook (Linux 5.17, CONFIG_NETFILTER_EGRESS)",
            Self::Tap => "TAP devices (CONFIG_TUN, /dev/net/tun)",
            Self::Netem => "netem (CONFIG_NET_SCH_NETEM, CONFIG_VETH)",
            Self::Tbf => "tbf (CONFIG_NET_SCH_TBF, CONFIG_VETH)",
            Self::Redirect => {
                "tc redirection (CONFIG_NET_SCH_INGRESS, CONFIG_NET_CLS_U32, CONFIG_NET_ACT_MIRRED)"
            }
            Self::BpfFilter => {
                "eBPF filters in tc (Linux 5.8, CONFIG_NET_SCH_INGRESS, CONFIG_NET_CLS_BPF)"
            }
            Self::Nat => "NAT in nftables (CONFIG_NFT_REDIR, CONFIG_NFT_NAT, CONFIG_NF_CT_NETLINK)",
            Self::Reject => "TCP resets in nftables (Linux 5.9, CONFIG_NFT_REJECT_INET)",
            Self::Conntrack => {
                "connection tracking in nftables (CONFIG_NFT_CT, CONFIG_NF_CONNTRACK_MARK)"
            }
            Self::SocketList => "lists of TCP sockets (CONFIG_INET_TCP_DIAG)",
            Self::SocketReset => "resets of open sockets (CONFIG_INET_DIAG_DESTROY)",
        }
    }

    fn attempt(self, pod: &mut PodNetwork) -> io::Result<()> {
        let mut table = |hook: Hook, owned, rule| {
            let family = hook.family();
            let chains = vec![Chain {
                name: c"probe".into(),
                hook: Some((hook, 0)),
                rules: vec![rule],
            }];
            let name = c_name(format!("{self:?}"));
            nft::create(
                &mut pod.netfilter,
                &Table {
                    family,
                    name,
                    owned,
                    sets: Vec::new(),
                    chains,
                },
            )
        };
        let route = &mut pod.route;
        let mut veth = |name, peer| {
            links::create_veth(route, name, peer).and_then(|()| links::index_of(route, name))
        };
        match self {
            Self::Nftables => table(Hook::Postrouting, false, vec![Expr::Count]),
            Self::OwnedTables => table(Hook::Postrouting, true, vec![Expr::Count]),
            Self::NetdevTables => table(Hook::Ingress(c"lo".into()), false, forward(LOOPBACK)),
            Self::EgressHook => table(Hook::Egress(c"lo".into()), false, forward(LOOPBACK)),
            Self::Reject => table(Hook::Prerouting, false, vec![Expr::Reset]),
            Self::Conntrack => table(
                Hook::Output,
                false,
                vec![Expr::NoTrack, Expr::LoadMark, Expr::StoreFlowMark],
            ),
            Self::SocketList => tcp_sockets::listeners(&mut pod.open_diagnostics()?).map(drop),
            Self::SocketReset => {
                let mut diagnostics = pod.open_diagnostics()?;
                tcp_sockets::listeners(&mut diagnostics)?;
                tcp_sockets::check_reset(&mut diagnostics)
            }
            Self::Tap => tap::open(&pod.netns, c"probe").map(drop),
            Self::Netem => veth(c"netem", c"netem-peer")
                .and_then(|link| qdiscs::set_netem(route, link, &Netem::default())),
            Self::Tbf => {
                let bucket = Bucket {
                    bytes_per_second: 1 << 20,
                    burst_bytes: 1 << 16,
                };
                veth(c"tbf", c"tbf-peer")
                    .and_then(|link| qdiscs::set_tbf(route, link, bucket, None, 1 << 16))
            }
            Self::Redirect => filters::redirect_all(route, LOOPBACK, LOOPBACK),
            Self::BpfFilter => attempt_program(route),
            Self::Nat => {
                let listeners = vec![Listener {
                    family: IpFamily::V4,
                    protocol: TCP,
                    port: 1,
                }];
                let redirect = Redirect {
                    slot: Slot(1),
                    port: 1,
                    listeners,
                    inbound: true,
                    owned: false,
                    reads_conntrack: false,
                    capture: Capture::default(),
                };
                conntrack::delete_all(&mut pod.netfilter, |_| false)?;
                nft::create(&mut pod.netfilter, &redirect.table())
            }
        }
    }
}

/// Loads a rule that reads the deadline and forwards, since those calls are the newest in use.
fn attempt_program(route: &mut Socket) -> io::Result<()> {
    let expired = [Expr::LoadEtherType, Expr::IsNotIn(LIVE_SET.into())];
    let table = Table {
        family: Family::Netdev,
        name: c"probe".into(),
        owned: false,
        sets: Vec::new(),
        chains: vec![Chain {
            name: c"probe".into(),
            hook: Some((Hook::Egress(c"lo".into()), 0)),
            rules: vec![[&expired[..], &forward(LOOPBACK)].concat()],
        }],
    };
    let links = links::list(route)?;
    Programs::new(Stage::FIRST)?.write(route, &table, &links)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Features(u16);

impl Features {
    pub fn probe(without: &[Feature]) -> Self {
        let mut scratch = match Netns::scratch().and_then(PodNetwork::enter) {
            Ok(scratch) => scratch,
            Err(error) => {
                tracing::error!(
                    %error,
                    "cannot probe the kernel, so network faults will be refused"
                );
                return Self(0);
            }
        };
        let works = |feature: &Feature| {
            let needs_netdev =
                *feature == Feature::EgressHook && without.contains(&Feature::NetdevTables);
            !without.contains(feature)
                && !needs_netdev
                && feature
                    .attempt(&mut scratch)
                    .inspect_err(|error| tracing::info!(%error, "no {}", feature.describe()))
                    .is_ok()
        };
        Feature::value_variants()
            .iter()
            .copied()
            .filter(works)
            .collect()
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u8 != 0
    }

    pub fn require(self, feature: Feature) -> Result<(), Error> {
        if self.has(feature) {
            Ok(())
        } else {
            Err(Error::Unsupported(format!(
                "the kernel lacks {}",
                feature.describe()
            )))
        }
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        Self(
            features
                .into_iter()
                .fold(0, |bits, feature| bits | 1 << feature as u8),
        )
    }
}

impl fmt::Debug for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(
                Feature::value_variants()
                    .iter()
                    .filter(|feature| self.has(**feature)),
            )
            .finish()
    }
}
