//! The gRPC contract between Faultline's controller and its node agent.
//!
//! `daemon.proto` is the stable interface. This crate is an internal detail of the two binaries.
#![doc(hidden)]

use std::net::IpAddr;

use ipnet::IpNet;

#[allow(clippy::all, clippy::pedantic)]
mod generated {
    tonic::include_proto!("faultline.v1");
}
pub use generated::*;

/// The name in every daemon's certificate. Daemons are dialled by pod IP, which changes.
pub const DAEMON_NAME: &str = "chaos-daemon.faultline";

/// The name in the only client certificate that a daemon accepts.
pub const CONTROLLER_NAME: &str = "controller.faultline";

/// Where a daemon serves gRPC.
pub const DAEMON_PORT: u16 = 31767;

/// The `protocol_version` of a daemon that understands every field of this build's definitions.
pub const PROTOCOL_VERSION: u32 = 1;

/// Where a daemon serves `/healthz` and `/metrics`.
pub const DAEMON_HTTP_PORT: u16 = 31766;

/// The largest message that either side accepts.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

impl From<IpNet> for Network {
    fn from(network: IpNet) -> Self {
        let address = match network.addr() {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        Self {
            address,
            prefix_length: network.prefix_len().into(),
        }
    }
}

impl Network {
    /// Returns `None` if the address or the prefix has an impossible length.
    #[must_use]
    pub fn parse(&self) -> Option<IpNet> {
        let bytes = self.address.as_slice();
        let address = <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .ok()?;
        IpNet::new(address, self.prefix_length.try_into().ok()?).ok()
    }
}
