//! Decides how much of the node's disk a stress may fill.
//!
//! The kubelet does not see these files, so they must stay under the pod's limit by themselves. A
//! fault takes at most half of what is left, so that there is always room for another.

use faultline_ledger::Error;

use super::usage::{Claim, Usage};

const BYTES_PER_WORKER: u64 = 16 << 20;
const MIN_BYTES_PER_WORKER: u64 = 4 << 10;
const BYTES_PER_TENANT: u64 = 2 << 30;

#[derive(Clone, Default)]
pub struct DiskShares {
    by_tenant: Usage,
    by_pod: Usage,
}

pub struct DiskGrant {
    pub bytes_per_worker: u64,
    _claims: [Claim; 2],
}

impl DiskShares {
    pub fn grant(
        &self,
        tenant: &str,
        pod_uid: &str,
        workers: u32,
        pod_limit: Option<u64>,
    ) -> Result<DiskGrant, Error> {
        let workers = u64::from(workers.max(1));
        let mut of_pod = self.by_pod.claim(pod_uid);
        let mut of_tenant = self.by_tenant.claim(tenant);
        let left_in_pod = pod_limit
            .unwrap_or(u64::MAX)
            .saturating_sub(of_pod.total().bytes);
        of_tenant.set(|used| {
            let left = left_in_pod.min(BYTES_PER_TENANT.saturating_sub(used));
            (left / 2).min(workers * BYTES_PER_WORKER)
        });
        of_pod.set(|_| of_tenant.bytes);
        let bytes_per_worker = of_tenant.bytes / workers;
        if bytes_per_worker < MIN_BYTES_PER_WORKER {
            return Err(Error::Unsupported(
                "other disk workers have used up the pod's ephemeral-storage limit, or \
                 the namespace's 2 GiB on this node"
                    .into(),
            ));
        }
        Ok(DiskGrant {
            bytes_per_worker,
            _claims: [of_pod, of_tenant],
        })
    }
}

impl DiskGrant {
    pub fn caveat(&self) -> Option<String> {
        (self.bytes_per_worker < BYTES_PER_WORKER).then(|| {
            format!(
                "each disk worker rewrites {} KiB in place of 16 MiB, to stay under the \
             pod's ephemeral-storage limit and the namespace's 2 GiB on the node",
                self.bytes_per_worker >> 10
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacked_faults_stay_under_the_pods_limit_and_the_tenants_share() {
        let shares = DiskShares::default();
        for (limit, bound) in [(Some(10 << 20), 10 << 20), (None, BYTES_PER_TENANT)] {
            let grants: Vec<_> = (0..99)
                .map_while(|_| shares.grant("a", "pod", 64, limit).ok())
                .collect();
            let used: u64 = grants.iter().map(|grant| grant.bytes_per_worker * 64).sum();
            assert!((2..99).contains(&grants.len()) && used <= bound, "{used}");
            assert_eq!(grants[0].caveat().is_some(), limit.is_some());
            assert_eq!(shares.grant("b", "other", 64, None).unwrap().caveat(), None);
        }
    }
}
