//! Resolves the host names of one experiment in the background, and keeps the addresses up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Duration;

use faultline_plan::faults::Hosts;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

use super::share::Share;
use super::spawner;

/// How many lookups of one namespace may be under way. Each takes a thread, and cannot be
/// cancelled.
pub const LOOKUPS_PER_NAMESPACE: usize = 16;
/// The cluster's DNS caches by each record's TTL, so asking this often is cheap.
const REFRESH: Duration = Duration::from_secs(4);
/// An address is kept this long after it was last in an answer. Some names answer with only a few
/// of their addresses at a time, and clients cache old answers.
const ADDRESS_RETENTION: Duration = Duration::from_mins(1);
/// How long an injection waits for its first answers.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Looks up a name on a thread. The thread keeps `permit` even if the caller stops waiting.
pub async fn look_up(
    name: String,
    permit: Option<OwnedSemaphorePermit>,
) -> io::Result<Vec<IpAddr>> {
    let blocking = move || {
        let _permit = permit;
        let found = (name, 0).to_socket_addrs()?;
        Ok(found.map(|address| address.ip()).collect())
    };
    spawn_blocking(blocking).await?
}

/// The addresses of each name that a fault in force covers, as its status has them.
pub type StoredHosts = BTreeMap<String, Vec<String>>;

pub struct Resolver {
    owner: Arc<Owner>,
    /// A name's task ends once the name is removed from here.
    names: BTreeMap<String, Arc<Mutex<Lookup>>>,
}

/// What the tasks of one experiment share.
struct Owner {
    lookups: Arc<Share>,
    namespace: String,
    /// Wakes the experiment.
    trigger: Arc<Notify>,
    answered: Notify,
}

#[derive(Default)]
struct Lookup {
    /// Each address, and when it was last in an answer.
    addresses: BTreeMap<IpAddr, Instant>,
    error: Option<String>,
}

impl Lookup {
    /// A failure keeps the last answer, since the fault may itself be why DNS is failing.
    fn record(&mut self, answer: io::Result<Vec<IpAddr>>, now: Instant) {
        match answer {
            Ok(addresses) => {
                self.addresses
                    .extend(addresses.into_iter().map(|address| (address, now)));
                self.addresses
                    .retain(|_, seen| now - *seen < ADDRESS_RETENTION);
            }
            Err(error) => self.error = Some(error.to_string()),
        }
    }

    fn has_answer(&self) -> bool {
        !self.addresses.is_empty() || self.error.is_some()
    }

    fn result(&self) -> Result<BTreeSet<IpAddr>, String> {
        if self.addresses.is_empty() {
            Err(self
                .error
                .clone()
                .unwrap_or("DNS did not answer in time".into()))
        } else {
            Ok(self.addresses.keys().copied().collect())
        }
    }
}

impl Resolver {
    pub fn new(lookups: Arc<Share>, namespace: &str, trigger: Arc<Notify>) -> Self {
        let owner = Owner {
            lookups,
            namespace: namespace.into(),
            trigger,
            answered: Notify::new(),
        };
        Self {
            owner: Arc::new(owner),
            names: BTreeMap::new(),
        }
    }

    /// Returns the addresses of `names`, and stops looking up any other name.
    ///
    /// `in_force` is given if the fault may be in force. A new leader then starts from those
    /// addresses, and does not wait for DNS.
    pub async fn resolve(
        &mut self,
        names: &BTreeSet<String>,
        in_force: Option<&StoredHosts>,
    ) -> Hosts {
        self.names.retain(|name, _| names.contains(name));
        let mut awaited = Vec::new();
        for name in names {
            if self.names.contains_key(name) {
                continue;
            }
            let stored = in_force
                .and_then(|hosts| hosts.get(name))
                .into_iter()
                .flatten();
            let mut lookup = Lookup::default();
            lookup.record(
                Ok(stored.filter_map(|address| address.parse().ok()).collect()),
                Instant::now(),
            );
            let lookup = Arc::new(Mutex::new(lookup));
            spawner::spawn(refresh(
                self.owner.clone(),
                name.clone(),
                Arc::downgrade(&lookup),
            ));
            awaited.extend(in_force.is_none().then(|| lookup.clone()));
            self.names.insert(name.clone(), lookup);
        }
        let first_answers = async {
            for lookup in awaited {
                while !lookup.lock().has_answer() {
                    self.owner.answered.notified().await;
                }
            }
        };
        _ = timeout_at(Instant::now() + FIRST_ANSWER_TIMEOUT, first_answers).await;
        self.names
            .iter()
            .map(|(name, lookup)| (name.clone(), lookup.lock().result()))
            .collect()
    }
}

async fn refresh(owner: Arc<Owner>, name: String, lookup: Weak<Mutex<Lookup>>) {
    loop {
        let permit = owner.lookups.acquire(&owner.namespace).await;
        if lookup.strong_count() == 0 {
            return;
        }
        let answer = look_up(name.clone(), permit).await;
        if let Some(lookup) = lookup.upgrade() {
            let mut lookup = lookup.lock();
            let before = lookup.result();
            lookup.record(answer, Instant::now());
            if lookup.result() != before {
                owner.trigger.notify_one();
            }
        }
        owner.answered.notify_one();
        sleep(REFRESH).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_outlasts_a_failure_and_leaves_a_minute_after_its_last_answer() {
        let start = Instant::now();
        let old = IpAddr::from([192, 0, 2, 1]);
        let new = IpAddr::from([192, 0, 2, 2]);
        let mut lookup = Lookup::default();
        for (second, answer, expected) in [
            (0, Ok(vec![old]), vec![old]),
            (59, Ok(vec![new]), vec![old, new]),
            (300, Err(io::Error::other("no")), vec![old, new]),
            (304, Ok(vec![new]), vec![new]),
        ] {
            lookup.record(answer, start + Duration::from_secs(second));
            assert_eq!(lookup.result(), Ok(expected.into_iter().collect()));
        }
    }
}
