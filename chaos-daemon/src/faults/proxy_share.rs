//! Decides how much memory each DNS or HTTP proxy may hold for its connections and their traffic.

use faultline_ledger::Error;

use super::usage::{Claim, Total, Usage};
use crate::worker::ProxyMemory;

const PROXIES_PER_TENANT: u64 = 256;
const TRAFFIC: Budget = Budget {
    per_proxy: 64 << 20,
    per_tenant: 128 << 20,
    min_growth: 4 << 20,
};
/// This is what 4,096 connections of a proxy take, and 8,192 of a tenant.
const CONNECTIONS: Budget = Budget {
    per_proxy: 256 << 20,
    per_tenant: 512 << 20,
    min_growth: 64 << 20,
};

/// All sizes are in bytes.
struct Budget {
    per_proxy: u64,
    per_tenant: u64,
    /// While the tenant has room, each of its proxies may grow by this much until its next report.
    min_growth: u64,
}

/// What the proxies of each tenant use.
#[derive(Default)]
pub struct ProxyShares {
    traffic: Usage,
    connections: Usage,
}

pub struct ProxyShare {
    traffic: Claim,
    connections: Claim,
}

impl ProxyShares {
    pub fn take(&self, tenant: &str) -> Result<ProxyShare, Error> {
        let traffic = self.traffic.claim(tenant);
        if traffic.total().claims > PROXIES_PER_TENANT {
            return Err(Error::Unsupported(format!(
                "the namespace already has {PROXIES_PER_TENANT} DNS and HTTP faults on this node"
            )));
        }
        Ok(ProxyShare {
            traffic,
            connections: self.connections.claim(tenant),
        })
    }
}

impl ProxyShare {
    /// Records what the proxy last reported, and returns its limits until the next report.
    pub fn limits(&mut self, used: ProxyMemory) -> ProxyMemory {
        self.traffic.set(|_| used.traffic);
        self.connections.set(|_| used.connections);
        ProxyMemory {
            traffic: TRAFFIC.limit(used.traffic, self.traffic.total()),
            connections: CONNECTIONS.limit(used.connections, self.connections.total()),
        }
    }
}

impl Budget {
    fn limit(&self, used: u64, tenant: Total) -> u64 {
        let proxies = tenant.claims.max(1);
        let free = self.per_tenant.saturating_sub(tenant.bytes);
        let growth = (free / proxies).max(free.min(self.min_growth));
        let equal_part = self.per_tenant / proxies;
        let limit = if free == 0 {
            equal_part
        } else {
            equal_part.max(used + growth)
        };
        limit.min(self.per_proxy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_grows_into_its_tenants_free_memory_and_falls_back_to_an_equal_part() {
        for (used, proxies, of_tenant, expected) in [
            (0, 1, 0, 64),
            (0, 8, 0, 16),
            (0, 64, 0, 4),
            (40, 8, 48, 50),
            (40, 8, 128, 16),
            (0, 8, 200, 16),
        ] {
            let tenant = Total {
                claims: proxies,
                bytes: of_tenant << 20,
            };
            assert_eq!(TRAFFIC.limit(used << 20, tenant), expected << 20);
        }
    }
}
