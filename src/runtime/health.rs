//! What the leader can and cannot see or reach. The controllers hold back whatever needs a resource
//! that has not synced, and readiness, the metrics and `faultline doctor` show it.

use std::collections::BTreeMap;

use faultline_api::installation::Problem;
use faultline_client::{Error, Unreadable};
use faultline_plan::text::abbreviate;
use parking_lot::Mutex;
use tokio::sync::Notify;

// The names of the watched resources that are not our own. Ours go by their plurals.
pub const PODS: &str = "pods";
pub const DAEMONS: &str = "daemon pods";
pub const NODES: &str = "nodes";
pub const NAMESPACES: &str = "namespaces";
pub const SERVICES: &str = "services";
pub const ENDPOINT_SLICES: &str = "endpointslices";
pub const HALTS: &str = "configmaps";
pub const SHIELDS: &str = "shield configmaps";

/// The list of problems must fit in an annotation.
const MAX_PROBLEMS: usize = 32;
const MAX_ERROR_CHARS: usize = 300;
/// One failure of a watch is routine.
const FAILURES_TO_WARN: u32 = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SyncState {
    /// The first listing is under way.
    #[default]
    Starting,
    Synced,
    /// The first listing did not succeed, or the cache has gone unconfirmed for too long.
    Lost,
}

#[derive(Default)]
struct Watched {
    sync: SyncState,
    was_listed: bool,
    /// The failures since a watch last worked, and the latest one's message.
    failures: u32,
    error: String,
    /// Why each skipped object cannot be read, by `namespace/name`.
    unreadable: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Health {
    watches: Mutex<BTreeMap<String, Watched>>,
    /// The problems that other parts have reported, by subject.
    reported: Mutex<BTreeMap<String, Problem>>,
    /// Notified when a resource is no longer starting, and when the emergency stop changes.
    pub progress: Notify,
}

impl Health {
    fn update<T>(&self, resource: &str, change: impl FnOnce(&mut Watched) -> T) -> T {
        let mut watches = self.watches.lock();
        match watches.get_mut(resource) {
            Some(known) => change(known),
            None => change(watches.entry(resource.into()).or_default()),
        }
    }

    pub fn register(&self, resource: &str) {
        self.update(resource, |_| {});
    }

    pub fn list_began(&self, resource: &str) {
        self.update(resource, |watched| watched.unreadable.clear());
    }

    /// Records that a listing has ended or a watch has worked. Returns whether the resource had
    /// been lost.
    pub fn confirm(&self, resource: &str, by_watch: bool) -> bool {
        let before = self.update(resource, |watched| {
            watched.was_listed = true;
            if by_watch || watched.sync != SyncState::Synced {
                watched.failures = 0;
                watched.error.clear();
            }
            std::mem::replace(&mut watched.sync, SyncState::Synced)
        });
        if before == SyncState::Starting {
            self.progress.notify_one();
        }
        before == SyncState::Lost
    }

    /// Records a failed request. Returns whether that has lost the resource.
    pub fn fail(&self, resource: &str, error: &Error) -> bool {
        let is_hopeless = self.update(resource, |watched| {
            watched.failures = watched.failures.saturating_add(1);
            watched.error = error.to_string().chars().take(MAX_ERROR_CHARS).collect();
            watched.sync == SyncState::Starting && matches!(error.refusal(), Some(403 | 404))
        });
        is_hopeless && self.lose(resource)
    }

    /// Records that the resource must not be relied on. Returns whether that is new.
    pub fn lose(&self, resource: &str) -> bool {
        self.progress.notify_one();
        self.update(resource, |watched| {
            std::mem::replace(&mut watched.sync, SyncState::Lost)
        }) != SyncState::Lost
    }

    /// Returns the resources whose first listing is still under way.
    pub fn starting(&self) -> Vec<String> {
        let watches = self.watches.lock();
        let starting = watches
            .iter()
            .filter(|(_, watched)| watched.sync == SyncState::Starting);
        starting.map(|(resource, _)| resource.clone()).collect()
    }

    /// Whether the cache has had a full listing of the resource, however long ago.
    pub fn was_listed(&self, resource: &str) -> bool {
        self.watches
            .lock()
            .get(resource)
            .is_some_and(|watched| watched.was_listed)
    }

    /// Returns why nothing that needs these resources may run, if one of them is lost.
    pub fn first_lost<'a>(&self, resources: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let watches = self.watches.lock();
        let is_lost = |resource: &&str| {
            watches
                .get(*resource)
                .is_some_and(|watched| watched.sync == SyncState::Lost)
        };
        let lost = resources.into_iter().find(is_lost)?;
        Some(format!(
            "the controller cannot read {lost}; faultline doctor gives the cause"
        ))
    }

    /// Records that an object was skipped. Returns whether that is new.
    pub fn skip(&self, resource: &str, object: &Unreadable) -> bool {
        let name = format!("{}/{}", object.namespace, object.name);
        let cause = object.cause.clone();
        self.update(resource, |watched| watched.unreadable.insert(name, cause))
            .is_none()
    }

    /// Records that an object can be read, or has gone.
    pub fn unskip(&self, resource: &str, namespace: &str, name: &str) {
        self.update(resource, |watched| {
            if !watched.unreadable.is_empty() {
                watched.unreadable.remove(&format!("{namespace}/{name}"));
            }
        });
    }

    /// Sets the detail and the fix of a subject's problem, or clears the problem.
    pub fn report(&self, subject: &str, problem: Option<(String, &str)>) {
        let mut reported = self.reported.lock();
        match problem {
            None => reported.remove(subject),
            Some((detail, fix)) => {
                let detail = detail.chars().take(MAX_ERROR_CHARS).collect();
                let problem = Problem {
                    subject: subject.into(),
                    detail,
                    fix: fix.into(),
                    is_warning: false,
                    unsynced: None,
                };
                reported.insert(subject.into(), problem)
            }
        };
    }

    /// Returns each resource, whether it is synced, and how many of its objects were skipped.
    pub fn summary(&self) -> Vec<(String, bool, usize)> {
        let row = |(resource, watched): (&String, &Watched)| {
            (
                resource.clone(),
                watched.sync == SyncState::Synced,
                watched.unreadable.len(),
            )
        };
        self.watches.lock().iter().map(row).collect()
    }

    pub fn readiness(&self) -> Result<(), String> {
        let unsynced = self
            .summary()
            .into_iter()
            .filter(|(_, is_synced, _)| !is_synced);
        let unsynced: Vec<String> = unsynced.map(|(resource, ..)| resource).collect();
        if unsynced.is_empty() {
            Ok(())
        } else {
            Err(format!("not synced: {}", unsynced.join(", ")))
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (resource, watched) in self.watches.lock().iter() {
            problems.extend(watched.sync_problem(resource));
            problems.extend(watched.unreadable_problem(resource));
        }
        problems.extend(self.reported.lock().values().cloned());
        problems.truncate(MAX_PROBLEMS);
        problems
    }
}

impl Watched {
    fn sync_problem(&self, resource: &str) -> Option<Problem> {
        let state = match self.sync {
            SyncState::Lost => "have not synced, so whatever needs them is halted",
            _ if self.failures >= FAILURES_TO_WARN => "cannot be watched, so changes are seen late",
            _ => return None,
        };
        let cause = if self.error.is_empty() {
            "the listing is slow"
        } else {
            &self.error
        };
        Some(Problem {
            subject: "Watches".into(),
            detail: format!("{resource} {state}: {cause}"),
            fix: "if a right or a definition is missing, run helm upgrade; otherwise \
                 see the API server's health"
                .into(),
            is_warning: self.sync != SyncState::Lost,
            unsynced: (self.sync == SyncState::Lost).then(|| resource.into()),
        })
    }

    fn unreadable_problem(&self, resource: &str) -> Option<Problem> {
        let cause = self.unreadable.values().next()?;
        Some(Problem {
            subject: "Objects".into(),
            detail: format!(
                "these {resource} cannot be read, and are skipped: {} ({cause})",
                abbreviate(self.unreadable.keys())
            ),
            fix: "correct them, or delete them".into(),
            is_warning: true,
            unsynced: None,
        })
    }
}
