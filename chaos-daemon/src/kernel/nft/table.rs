//! Tables, chains and sets as plain values, which can be compared before they are written.

use std::ffi::{CStr, CString};

use ipnet::IpNet;
use netlink_bindings::nftables::Nfgenmsg;

use super::expr::Expr;
use super::ip_family::IpFamily;

/// The name of a set that every table has. It holds the EtherTypes of IPv4 and IPv6 as elements
/// that time out. Rules match only while they are there, so the kernel enforces the deadline.
pub const LIVE_SET: &CStr = c"live";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Inet = 1,
    Netdev = 5,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hook {
    Ingress(CString),
    /// This hook needs Linux 5.16, and forwarding from it needs 5.17.
    Egress(CString),
    Prerouting,
    Postrouting,
    Output,
    /// A packet whose addresses change here is routed again.
    RouteOutput,
    /// The NAT hooks see only the first packet of each flow.
    NatPrerouting,
    NatOutput,
    NatPostrouting,
}

impl Hook {
    pub fn family(&self) -> Family {
        match self {
            Self::Ingress(_) | Self::Egress(_) => Family::Netdev,
            _ => Family::Inet,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    pub name: CString,
    /// The hook and the priority, or `None` for a chain that is only jumped to.
    pub hook: Option<(Hook, i32)>,
    pub rules: Vec<Vec<Expr>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub name: CString,
    pub family: IpFamily,
    pub networks: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub family: Family,
    pub name: CString,
    /// An owned table is deleted when the socket that created it closes. This needs Linux 5.13.
    pub owned: bool,
    pub sets: Vec<Set>,
    pub chains: Vec<Chain>,
}

pub(super) fn header(family: Family) -> Nfgenmsg {
    Nfgenmsg {
        nfgen_family: family as u8,
        ..Nfgenmsg::new()
    }
}
