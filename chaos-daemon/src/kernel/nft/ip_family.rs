//! The two IP versions, and the constants by which nftables knows them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpFamily {
    V4,
    V6,
}

impl IpFamily {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(network: &IpNet) -> Self {
        if network.addr().is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    pub fn ether_type(self) -> Vec<u8> {
        match self {
            Self::V4 => vec![0x08, 0x00],
            Self::V6 => vec![0x86, 0xdd],
        }
    }

    pub fn unspecified(self) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::UNSPECIFIED.into(),
            Self::V6 => Ipv6Addr::UNSPECIFIED.into(),
        }
    }

    /// Returns the offset and length of the source address in the IP header.
    pub fn source_address(self) -> (u32, u32) {
        match self {
            Self::V4 => (12, 4),
            Self::V6 => (8, 16),
        }
    }

    /// The destination address comes right after the source address.
    pub fn destination_address(self) -> (u32, u32) {
        let (source, length) = self.source_address();
        (source + length, length)
    }

    /// Returns the `nft` program's number for this type of address, and the address's length.
    pub(super) fn key(self) -> (u32, u32) {
        match self {
            Self::V4 => (7, 4),
            Self::V6 => (8, 16),
        }
    }
}
