//! Leader election through a Lease. One controller acts at a time, and each leader has a higher
//! epoch than the last.
//!
//! It is written by hand because kube has no leader election, and because fencing needs two things
//! from it: the epoch, by which daemons refuse an earlier leader, and a [`Term`] that every call
//! checks.
//!
//! Every write names the `resourceVersion` that it replaces. Expiry is timed on our own monotonic
//! clock, so clock skew between replicas does not matter.

use std::future::ready;
use std::pin::pin;
use std::time::Duration;

use faultline_api::installation::{LEASE_NAME, PROBLEMS, RENEW_DEADLINE, RETRY_PERIOD};
use faultline_api::values::Time;
use faultline_client::listing::Change;
use faultline_client::{Error, request};
use futures::StreamExt;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::clock;
use super::health::Health;
use super::term::Term;
use super::watcher::{self, Event, Source};

const LEASE_DURATION_SECONDS: u8 = 15;

/// A renewal that has no answer by then is sent again on another connection. The first still
/// counts, since the API server may only be slow.
const RESEND_AFTER: Duration = Duration::from_secs(3);

pub struct LeaderElection {
    api: Api<Lease>,
    lease: Lease,
    pub term: Term,
}

impl LeaderElection {
    /// Waits until this replica holds the Lease.
    pub async fn acquire(api: Api<Lease>, identity: &str) -> Self {
        let is_release = |event: &Event<Lease>| {
            ready(matches!(
                event,
                Event::Watched(Change::Applied(Ok(lease))) if holder(lease).is_none()
            ))
        };
        let changes = watcher::watch(Source::urgent(api.clone(), LEASE_NAME));
        let mut releases = pin!(changes.filter(is_release));
        let mut observed = ObservedLease::default();
        loop {
            // The term counts from before the write, so it never starts later than the moment at
            // which another controller sees the write.
            let started = Instant::now();
            match try_acquire(&api, identity, &mut observed).await {
                Ok(Some(lease)) => {
                    let epoch = acquired_at(&lease)
                        .0
                        .as_millisecond()
                        .try_into()
                        .unwrap_or(0);
                    return Self {
                        api,
                        lease,
                        term: Term::new(epoch, started + RENEW_DEADLINE),
                    };
                }
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "cannot take the Lease"),
            }
            _ = timeout(RETRY_PERIOD, releases.next()).await;
        }
    }

    /// Renews the Lease, with the leader's problems on it. Returns only when leadership is lost,
    /// and the term is then over.
    pub async fn keep(&mut self, health: &Health) {
        while self.term.check().is_ok() {
            let started = Instant::now();
            let problems = health.problems();
            let renew = |lease: &mut Lease| {
                lease.spec.get_or_insert_default().renew_time = Some(MicroTime(clock::now().0));
                if !problems.is_empty() {
                    lease
                        .annotations_mut()
                        .insert(PROBLEMS.into(), json!(problems).to_string());
                }
            };
            let resend = async {
                sleep(RESEND_AFTER).await;
                self.update(renew).await
            };
            let first_answer = async {
                tokio::select! {
                    biased;
                    result = self.update(renew) => result,
                    result = resend => result,
                }
            };
            match timeout_at(self.term.end(), first_answer).await {
                Ok(Ok(Some(written))) if self.term.check().is_ok() => {
                    self.lease = written;
                    self.term.set_end(started + RENEW_DEADLINE)
                }
                Ok(Err(error)) => tracing::warn!(%error, "cannot renew the Lease"),
                _ => break,
            }
            sleep(RETRY_PERIOD).await;
        }
        self.term.set_end(Instant::now());
    }

    /// Ends the term, and lets the next controller start at once.
    pub async fn release(self) {
        self.term.set_end(Instant::now());
        if let Ok(Err(error)) = timeout(
            RETRY_PERIOD,
            self.update(|lease| lease.spec.get_or_insert_default().holder_identity = None),
        )
        .await
        {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    /// Writes a change to the Lease, and returns the result. Returns `None` if the Lease is no
    /// longer ours.
    async fn update(&self, change: impl Fn(&mut Lease)) -> Result<Option<Lease>, Error> {
        let mut lease = self.lease.clone();
        loop {
            lease.annotations_mut().remove(PROBLEMS);
            change(&mut lease);
            match request(self.api.replace(LEASE_NAME, &PostParams::default(), &lease)).await {
                Ok(written) => return Ok(Some(written)),
                // The conflict may come from an earlier write of ours whose reply was lost.
                Err(error) if error.is_stale() => {}
                Err(error) => return Err(error),
            }
            let is_ours = |lease: &Lease| {
                holder(lease) == holder(&self.lease)
                    && acquired_at(lease) == acquired_at(&self.lease)
            };
            let Some(current) = request(self.api.get_opt(LEASE_NAME)).await?.filter(is_ours) else {
                return Ok(None);
            };
            lease = current;
        }
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

fn acquired_at(lease: &Lease) -> Time {
    lease
        .spec
        .as_ref()
        .and_then(|spec| spec.acquire_time.as_ref())
        .map(|time| Time(time.0))
        .unwrap_or_default()
}

/// What a candidate has seen of the Lease.
#[derive(Default)]
struct ObservedLease {
    /// The Lease's `resourceVersion`, which is `None` if it is missing, and when that was first
    /// seen.
    version: Option<(Option<String>, Instant)>,
    /// The latest `acquireTime` that has been seen.
    acquired: Time,
}

async fn try_acquire(
    api: &Api<Lease>,
    identity: &str,
    observed: &mut ObservedLease,
) -> Result<Option<Lease>, Error> {
    let found = request(api.get_opt(LEASE_NAME)).await?;
    let version = found
        .as_ref()
        .and_then(|lease| lease.metadata.resource_version.clone());
    observed.version.take_if(|(known, _)| *known != version);
    let (_, since) = observed.version.get_or_insert((version, Instant::now()));
    observed.acquired = observed
        .acquired
        .max(found.as_ref().map(acquired_at).unwrap_or_default());
    // The chart creates the Lease, so a missing one was deleted, and its holder may still be
    // acting. If the holder has our name, it is this pod's earlier container, which has certainly
    // stopped.
    let may_be_held = found
        .as_ref()
        .is_none_or(|lease| holder(lease).is_some_and(|holder| holder != identity));
    if may_be_held && since.elapsed().as_secs() < LEASE_DURATION_SECONDS.into() {
        return Ok(None);
    }
    // The epoch must rise even if our clock is behind, and must not restart if the Lease is
    // deleted.
    let acquired = MicroTime(
        clock::now()
            .max(observed.acquired.plus(Duration::from_millis(1)))
            .0,
    );
    let named = || Lease {
        metadata: ObjectMeta {
            name: Some(LEASE_NAME.into()),
            ..ObjectMeta::default()
        },
        spec: None,
    };
    let mut lease = found.unwrap_or_else(named);
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(identity.into()),
        lease_duration_seconds: Some(LEASE_DURATION_SECONDS.into()),
        renew_time: Some(acquired.clone()),
        acquire_time: Some(acquired),
        ..LeaseSpec::default()
    });
    let options = PostParams::default();
    if lease.metadata.resource_version.is_some() {
        request(api.replace(LEASE_NAME, &options, &lease))
            .await
            .map(Some)
    } else {
        request(api.create(&options, &lease)).await.map(Some)
    }
}
