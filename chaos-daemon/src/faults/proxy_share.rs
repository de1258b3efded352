//! Decides how much memory each DNS or HTTP proxy may hold for its traffic.

use faultline_ledger::Error;

use super::usage::{Claim, Total, Usage};

const PROXIES_PER_TENANT: u64 = 256;
const BYTES_PER_PROXY: u64 = 64 << 20;
const BYTES_PER_TENANT: u64 = 128 << 20;
/// While the tenant has room, each of its proxies may grow by this much until its next report.
const MIN_GROWTH_BYTES: u64 = 4 << 20;

pub struct ProxyShare(Claim);

impl ProxyShare {
    pub fn take(usage: &Usage, tenant: &str) -> Result<Self, Error> {
        let claim = usage.claim(tenant);
        if claim.total().claims > PROXIES_PER_TENANT {
            return Err(Error::Unsupported(format!(
                "the namespace already has {PROXIES_PER_TENANT} DNS and HTTP faults on this node"
            )));
        }
        Ok(Self(claim))
    }

    /// Records what the proxy last reported, and returns its limit until the next report.
    pub fn limit(&mut self, used: u64) -> u64 {
        self.0.set(|_| used);
        limit(used, self.0.total())
    }
}

fn limit(used: u64, tenant: Total) -> u64 {
    let proxies = tenant.claims.max(1);
    let free = BYTES_PER_TENANT.saturating_sub(tenant.bytes);
    let growth = (free / proxies).max(free.min(MIN_GROWTH_BYTES));
    let equal_part = BYTES_PER_TENANT / proxies;
    let limit = if free == 0 {
        equal_part
    } else {
        equal_part.max(used + growth)
    };
    limit.min(BYTES_PER_PROXY)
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
            assert_eq!(limit(used << 20, tenant), expected << 20);
        }
    }
}
