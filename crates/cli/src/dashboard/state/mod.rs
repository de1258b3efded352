//! What the dashboard knows of the cluster. Pages are rendered from this alone, with no I/O.

mod cache;
mod memo;
mod rights;
#[cfg(test)]
mod testing;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use faultline_api::HALT;
use faultline_api::values::Time;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

pub use self::cache::{Cache, Entry, Feed};
pub use self::memo::Memo;
pub use self::rights::Right;
use crate::new::Aim;
use crate::shared::workload::Workload;

/// How long a page waits for lookups. A live page that goes without them gets them in an update.
const LOOKUP_WAIT: Duration = Duration::from_millis(600);
/// How long rights, namespaces and workloads are used before they are looked up again.
const MAX_AGE: Duration = Duration::from_secs(15);

/// The name and the workload of each pod, by UID. It is `None` if the user may not list pods.
pub type Pods = Option<HashMap<String, (String, Workload)>>;
/// The workloads of a namespace, or why they cannot be listed.
pub type Workloads = Result<Vec<(Workload, Aim)>, String>;

#[derive(Clone, Default, PartialEq)]
pub enum Halt {
    /// The user may not read the ConfigMap.
    #[default]
    Unknown,
    Off,
    On {
        reason: String,
    },
}

/// Since when the API server has not answered, and how that shows.
#[derive(Clone)]
pub struct Outage {
    pub since: Time,
    pub cause: String,
}

#[derive(Default)]
pub struct State {
    /// The one namespace that is shown, or `None` for all.
    pub scope: Option<String>,
    pub default_namespace: String,
    pub faultline_namespace: String,
    pub server: String,
    pub is_read_only: bool,

    pub cache: RefCell<Cache>,
    pub outage: RefCell<Option<Outage>>,
    pub halt: RefCell<Halt>,
    pub has_no_controller: Cell<bool>,
    /// The experiments outside `scope` that have a fault in force inside it, as Events tell.
    pub foreign_faults: RefCell<BTreeSet<String>>,
    pub rights: Memo<Right, bool>,
    pub pods: Memo<String, Rc<Pods>>,
    pub workloads: Memo<String, Rc<Workloads>>,
    pub namespaces: Memo<(), Rc<Vec<String>>>,
    pub changes: watch::Sender<()>,
}

impl State {
    /// Has every open page rendered again.
    pub fn touch(&self) {
        self.changes.send_replace(());
    }

    /// Whether the user has a right. It is `None` until the API server has answered.
    pub fn allows(&self, right: &Right) -> Option<bool> {
        if self.is_read_only && right.is_write() {
            return Some(false);
        }
        let ask = |right: &Right| self.rights.get(right, is_recent);
        // One answer for the whole cluster saves a review for each namespace.
        Some(ask(&right.everywhere())? || ask(right)?)
    }

    pub fn may(&self, right: &Right) -> bool {
        self.allows(right) == Some(true)
    }

    pub fn right_to_halt(&self) -> Right {
        Right::on_core("create", "configmaps", &self.faultline_namespace, "")
    }

    pub fn right_to_lift(&self) -> Right {
        Right::on_core("delete", "configmaps", &self.faultline_namespace, HALT)
    }

    /// Returns the pods of a namespace, and has them listed again if one that `entry` names is new.
    pub fn pods_for(&self, entry: &Entry, namespace: &str) -> Option<Rc<Pods>> {
        self.pods.get(&namespace.into(), |pods, listed_at| {
            let Some(pods) = &**pods else {
                return is_recent(&(), listed_at);
            };
            let is_known = |(of, uid): (&str, &str)| of != namespace || pods.contains_key(uid);
            listed_at > entry.received_at || entry.victims().all(is_known)
        })
    }

    pub fn workloads_in(&self, namespace: &str) -> Option<Rc<Workloads>> {
        self.workloads.get(&namespace.into(), is_recent)
    }

    /// Returns the namespaces that can be shown, as far as the user may list them.
    pub fn namespace_names(&self) -> Rc<Vec<String>> {
        match &self.scope {
            Some(only) => Rc::new(vec![only.clone()]),
            None => self.namespaces.get(&(), is_recent).unwrap_or_default(),
        }
    }

    /// Renders again as the lookups that `render` asks for arrive, so that a page comes complete.
    pub async fn settled<T>(&self, render: impl Fn() -> T) -> T {
        let deadline = Instant::now() + LOOKUP_WAIT;
        let misses = || {
            self.rights.misses()
                + self.pods.misses()
                + self.workloads.misses()
                + self.namespaces.misses()
        };
        loop {
            let mut changes = self.changes.subscribe();
            let before = misses();
            let result = render();
            let is_complete = misses() == before && !self.cache.borrow().is_loading();
            if is_complete
                || Instant::now() >= deadline
                || timeout_at(deadline, changes.changed()).await.is_err()
            {
                return result;
            }
        }
    }
}

fn is_recent<V>(_: &V, asked_at: Instant) -> bool {
    asked_at.elapsed() < MAX_AGE
}
