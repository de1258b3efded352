//! Keeps probes away from the controller's own pod and from a cloud's metadata service.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Alibaba Cloud (IPv4) and AWS (IPv6) serve metadata at addresses that are not link-local.
const METADATA_V4: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

#[derive(Clone, Copy, Default)]
pub struct Guard {
    pub allows_local: bool,
}

impl Guard {
    pub fn allows(self, address: IpAddr) -> bool {
        let is_local = match address.to_canonical() {
            IpAddr::V4(ip) => {
                ip.is_loopback() || ip.is_link_local() || ip.octets()[0] == 0 || ip == METADATA_V4
            }
            IpAddr::V6(ip) => {
                ip.is_loopback()
                    || ip.is_unicast_link_local()
                    || ip.is_unspecified()
                    || ip == METADATA_V6
            }
        };
        self.allows_local || !is_local
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_addresses_are_refused_in_every_spelling_unless_allowed() {
        let local = [
            "127.0.0.1",
            "127.9.9.9",
            "0.0.0.0",
            "169.254.169.254",
            "::1",
            "::",
            "fe80::1",
            "::ffff:127.0.0.1",
            "::ffff:169.254.0.1",
            "fd00:ec2::254",
            "100.100.100.200",
        ];
        for (addresses, is_allowed) in [
            (&local[..], false),
            (&["10.96.0.1", "192.0.2.1", "fd96::1"], true),
        ] {
            for address in addresses.iter().map(|address| address.parse().unwrap()) {
                assert_eq!(Guard::default().allows(address), is_allowed, "{address}");
                assert!(Guard { allows_local: true }.allows(address));
            }
        }
    }
}
