//! Tells a proxy how to find the pod's outgoing connections, where the cluster's network hides them.

use std::ffi::CString;

use faultline_proto::Network;
use prost::Message;

use crate::kernel::nft::{Expr, IpFamily, Set};

#[derive(Clone, PartialEq, Message)]
pub struct Capture {
    /// The user of a mesh's sidecar, or 0.
    #[prost(uint32, tag = "1")]
    pub mesh_user: u32,
    /// The mark on a mesh's own sockets, or 0.
    #[prost(uint32, tag = "2")]
    pub mesh_mark: u32,
    /// Where connections to the port go instead, under socket-level load balancing.
    #[prost(message, repeated, tag = "3")]
    pub backends: Vec<Backends>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Backends {
    #[prost(uint32, tag = "1")]
    pub port: u32,
    #[prost(message, repeated, tag = "2")]
    pub networks: Vec<Network>,
}

impl Capture {
    /// The test for a mesh's own packets, if there is a mesh.
    pub fn is_from_mesh(&self) -> Option<Vec<Expr>> {
        let is = |load, value: u32| {
            (value != 0).then(|| vec![load, Expr::Is(value.to_ne_bytes().into())])
        };
        is(Expr::LoadMark, self.mesh_mark).or_else(|| is(Expr::LoadSocketUser, self.mesh_user))
    }

    /// Returns a set of addresses for each port and family that has any.
    pub fn sets(&self) -> impl Iterator<Item = (u16, Set)> {
        let of_family = |backends: &Backends, family: IpFamily| {
            let networks = backends.networks.iter().filter_map(Network::parse);
            let set = Set {
                name: CString::new(format!("backends-{}-{family:?}", backends.port)).ok()?,
                family,
                networks: networks
                    .filter(|network| IpFamily::of(network) == family)
                    .collect(),
            };
            Some((backends.port.try_into().ok()?, set)).filter(|(_, set)| !set.networks.is_empty())
        };
        let backends = self.backends.iter();
        backends
            .flat_map(move |backends| IpFamily::BOTH.map(|family| of_family(backends, family)))
            .flatten()
    }
}
