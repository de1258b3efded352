//! Opens a pod's network namespace, and netlink sockets inside it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use faultline_ledger::Error;
use ipnet::IpNet;
use nix::sys::socket::SockProtocol;

use super::error::KernelContext;
use crate::kernel::links::Link;
use crate::kernel::netlink::Socket;
use crate::kernel::netns::Netns;
use crate::kernel::nft::IpFamily;
use crate::kernel::processes::{Process, Processes};

/// Under Istio's ambient mode, the node gives the kubelet's probes these source addresses.
pub const AMBIENT_PROBES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 7, 127)),
    IpAddr::V6(Ipv6Addr::new(
        0xfd16, 0x9254, 0x7127, 0x1337, 0xffff, 0xffff, 0xffff, 0xffff,
    )),
];

pub const IPVLAN_L3S: &str =
    "a pod's interface is an ipvlan in L3S mode, whose incoming traffic skips the fault";

pub struct PodNetwork {
    pub netns: Netns,
    pub route: Socket,
    /// This socket owns the nftables tables that are created through it.
    pub netfilter: Socket,
}

impl PodNetwork {
    pub fn of(sandbox: &Process) -> Result<Self, Error> {
        let netns = Netns::of(sandbox.pid);
        // The process is checked after the namespace is open, so the namespace cannot belong to a
        // reused PID.
        if !sandbox.is_alive() {
            return Err(Error::SandboxGone);
        }
        let netns = netns.context("open the pod's network namespace")?;
        if netns
            .is_node_or_own()
            .context("identify the node's network namespace")?
        {
            return Err(Error::HostNetwork);
        }
        Self::enter(netns).context("enter the pod's network namespace")
    }

    /// Fails if the pod has moved to another network namespace. A runtime such as CRI-O keeps a
    /// pod's namespace with no process in it, so a dead process does not prove that the namespace
    /// is gone. Only losing its links does, or finding the pod in another namespace.
    pub fn check_sandbox(&self, sandbox: &mut Process, pod_uid: &str) -> Result<(), Error> {
        if sandbox.is_alive() {
            return Ok(());
        }
        let processes = Processes::scan();
        match processes
            .sandbox(pod_uid)
            .and_then(|oldest| Some((oldest, Netns::of(oldest.pid).ok()?)))
        {
            Some((_, netns)) if netns != self.netns => return Err(Error::SandboxGone),
            Some((oldest, _)) => *sandbox = oldest.clone(),
            None => {}
        }
        Ok(())
    }

    pub fn open_diagnostics(&self) -> io::Result<Socket> {
        self.netns
            .open(|| Socket::open(SockProtocol::NetlinkSockDiag))
    }

    pub fn enter(netns: Netns) -> io::Result<Self> {
        let (route, netfilter) = netns.open(|| {
            Ok((
                Socket::open(SockProtocol::NetlinkRoute)?,
                Socket::open(SockProtocol::NetlinkNetFilter)?,
            ))
        })?;
        Ok(Self {
            netns,
            route,
            netfilter,
        })
    }
}

/// The addresses from which the node reaches these links, which is where the kubelet's probes
/// come from. On a bridge that is the gateway, not the node's own address.
pub fn node_addresses(links: &[Link]) -> Result<Vec<IpNet>, Error> {
    // Connecting a UDP socket consults the routes and sends nothing.
    let source = |pod: &IpAddr| {
        let socket = UdpSocket::bind((IpFamily::of(&(*pod).into()).unspecified(), 0)).ok()?;
        socket.connect((*pod, 9)).ok()?;
        Some(IpNet::from(socket.local_addr().ok()?.ip()))
    };
    let addresses = links.iter().flat_map(|link| &link.addresses);
    Netns::node()
        .and_then(|node| {
            node.open(|| {
                Ok(addresses
                    .filter_map(source)
                    .chain(AMBIENT_PROBES.map(IpNet::from))
                    .collect())
            })
        })
        .context("find the node's address")
}
