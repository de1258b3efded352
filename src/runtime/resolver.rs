//! Resolves the host names of one experiment, and keeps the addresses up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use faultline_plan::faults::Hosts;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};

/// The cluster's DNS caches by each record's TTL, so asking this often is cheap.
pub const REFRESH: Duration = Duration::from_secs(4);
/// An address is kept this long after it was last in an answer. Some names answer with only a few
/// of their addresses at a time, and clients cache old answers.
const ADDRESS_RETENTION: Duration = Duration::from_mins(1);
const TIMEOUT: Duration = Duration::from_secs(2);
const CONCURRENCY: usize = 32;

#[derive(Default)]
pub struct Resolver(BTreeMap<String, Lookup>);

#[derive(Default)]
struct Lookup {
    looked_up_at: Option<Instant>,
    /// Each address, and when it was last in an answer.
    addresses: BTreeMap<IpAddr, Instant>,
    error: String,
}

impl Lookup {
    /// A failure keeps the last answer, since the fault may itself be why DNS is failing.
    fn record_answer(&mut self, answer: Result<Vec<IpAddr>, String>, now: Instant) {
        self.looked_up_at = Some(now);
        match answer {
            Ok(addresses) => {
                self.addresses
                    .extend(addresses.into_iter().map(|address| (address, now)));
                self.addresses
                    .retain(|_, seen| now - *seen < ADDRESS_RETENTION);
            }
            Err(error) => self.error = error,
        }
    }
}

impl Resolver {
    /// Looks up the names that are due, for a few seconds at most. The names that there was no time
    /// for go first in the next call.
    pub async fn resolve(&mut self, names: &BTreeSet<String>) -> Hosts {
        self.0.retain(|name, _| names.contains(name));
        let looked_up_at = |name: &String| self.0.get(name).and_then(|known| known.looked_up_at);
        let mut due: Vec<String> = names
            .iter()
            .filter(|name| looked_up_at(name).is_none_or(|at| at.elapsed() >= REFRESH))
            .cloned()
            .collect();
        due.sort_by_key(looked_up_at);

        let deadline = Instant::now() + REFRESH;
        let mut answers = stream::iter(due).map(look_up).buffer_unordered(CONCURRENCY);
        while let Ok(Some((name, answer))) = timeout_at(deadline, answers.next()).await {
            self.0
                .entry(name)
                .or_default()
                .record_answer(answer, Instant::now());
        }
        let answer = |name: &Lookup| {
            if name.addresses.is_empty() {
                Err(name.error.clone())
            } else {
                Ok(name.addresses.keys().copied().collect())
            }
        };
        self.0
            .iter()
            .map(|(host, name)| (host.clone(), answer(name)))
            .collect()
    }
}

async fn look_up(name: String) -> (String, Result<Vec<IpAddr>, String>) {
    let answer = match timeout(TIMEOUT, tokio::net::lookup_host((name.clone(), 0))).await {
        Ok(Ok(found)) => Ok(found.map(|address| address.ip()).collect()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("DNS did not answer in time".into()),
    };
    (name, answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_stays_for_a_minute_after_it_leaves_the_answer_and_through_failures() {
        let old = IpAddr::from([192, 0, 2, 1]);
        let new = IpAddr::from([192, 0, 2, 2]);
        let mut name = Lookup::default();
        let start = Instant::now();
        for (seconds, answer, expected) in [
            (0, Ok(vec![old]), vec![old]),
            (59, Ok(vec![new]), vec![old, new]),
            (60, Ok(vec![new]), vec![new]),
            (600, Err("no answer".to_owned()), vec![new]),
        ] {
            name.record_answer(answer, start + Duration::from_secs(seconds));
            assert_eq!(name.addresses.keys().copied().collect::<Vec<_>>(), expected);
        }
    }
}
