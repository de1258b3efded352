//! A Lease that lets one controller act at a time, and gives each a higher epoch than the last.
//!
//! Every write names the version that it replaces, and expiry is timed on our own monotonic clock.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Error, request};
use crate::api::values::Time;

const NAME: &str = "faultline";
const DURATION_SECONDS: u8 = 15;
/// A leader that cannot renew stops well before another may take over.
const RENEW_WITHIN: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub struct Leadership {
    api: Api<Lease>,
    lease: Lease,
    /// From before the write, so never later than when another controller saw it.
    renewed: Instant,
}

impl Leadership {
    pub async fn acquire(api: Api<Lease>, identity: &str) -> Self {
        let mut seen = (None, Instant::now());
        loop {
            let renewed = Instant::now();
            match try_acquire(&api, identity, &mut seen).await {
                Ok(Some(lease)) => return Self { api, lease, renewed },
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "cannot take the Lease"),
            }
            sleep(RETRY).await;
        }
    }

    pub fn epoch(&self) -> u64 {
        acquired_at(&self.lease).0.as_millisecond().try_into().unwrap_or(0)
    }

    /// Returns only when leadership is lost.
    pub async fn keep(&mut self) {
        loop {
            sleep(RETRY).await;
            let started = Instant::now();
            match timeout_at(
                self.renewed + RENEW_WITHIN,
                self.update(|spec| spec.renew_time = Some(MicroTime(Time::now().0))),
            )
            .await
            {
                Ok(Ok(true)) => self.renewed = started,
                Ok(Err(error)) if self.renewed.elapsed() < RENEW_WITHIN => {
                    tracing::warn!(%error, "cannot renew the Lease")
                }
                _ => return,
            }
        }
    }

    /// Lets the next controller start at once. Call it only when this one has stopped acting.
    pub async fn release(mut self) {
        if let Ok(Err(error)) = tokio::time::timeout(RETRY, self.update(|spec| spec.holder_identity = None)).await {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    /// Returns whether the Lease was still ours.
    async fn update(&mut self, change: impl FnOnce(&mut LeaseSpec)) -> Result<bool, Error> {
        let is_ours =
            |lease: &Lease| holder(lease) == holder(&self.lease) && acquired_at(lease) == acquired_at(&self.lease);
        let Some(mut lease) = request(self.api.get_opt(NAME)).await?.filter(is_ours) else { return Ok(false) };
        change(lease.spec.get_or_insert_default());
        request(self.api.replace(NAME, &PostParams::default(), &lease)).await.map(|_| true)
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn acquired_at(lease: &Lease) -> Time {
    lease.spec.as_ref().and_then(|spec| spec.acquire_time.as_ref()).map(|time| Time(time.0)).unwrap_or_default()
}

/// `seen` is the Lease's last version, and when we first saw it.
async fn try_acquire(
    api: &Api<Lease>,
    identity: &str,
    seen: &mut (Option<String>, Instant),
) -> Result<Option<Lease>, Error> {
    let named = || Lease { metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() }, spec: None };
    let mut lease = request(api.get_opt(NAME)).await?.unwrap_or_else(named);
    if seen.0 != lease.metadata.resource_version {
        *seen = (lease.metadata.resource_version.clone(), Instant::now());
    }
    // Our own name there is this pod's earlier container, which has certainly stopped.
    if holder(&lease).is_some_and(|holder| holder != identity) && seen.1.elapsed().as_secs() < DURATION_SECONDS.into() {
        return Ok(None);
    }
    // The epoch must rise even if our clock is behind, and must not restart if the Lease is deleted.
    let acquired = MicroTime(Time::now().max(acquired_at(&lease).plus(Duration::from_millis(1))).0);
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(identity.into()),
        lease_duration_seconds: Some(DURATION_SECONDS.into()),
        renew_time: Some(acquired.clone()),
        acquire_time: Some(acquired),
        ..LeaseSpec::default()
    });
    let options = PostParams::default();
    if lease.metadata.resource_version.is_some() {
        request(api.replace(NAME, &options, &lease)).await.map(Some)
    } else {
        request(api.create(&options, &lease)).await.map(Some)
    }
}
