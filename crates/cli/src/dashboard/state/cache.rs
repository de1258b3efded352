//! Faultline's objects, as the watches last showed them.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Context;
use faultline_api::selector::SOURCE;
use faultline_api::status::{Channel, RecordPhase, Status};
use faultline_api::values::Time;
use faultline_client::Unreadable;
use kube::api::DynamicObject;
use tokio::time::Instant;

use crate::dashboard::view::Key;
use crate::shared::object::{Object, kind_named};
use crate::shared::object_status::ObjectStatus;

/// An object, with what is too costly to work out for each page.
pub struct Entry {
    pub key: Key,
    pub object: Object,
    /// The status, or why it cannot be read.
    pub status: Result<ObjectStatus, String>,
    pub is_one_shot: bool,
    pub progress: String,
    pub received_at: Instant,
}

impl Entry {
    pub fn new(kind: &'static str, received: Result<DynamicObject, Unreadable>) -> Self {
        let error = received.as_ref().err().map(ToString::to_string);
        let stored = received.unwrap_or_else(
            |Unreadable {
                 namespace, name, ..
             }| {
                DynamicObject::new(&name, &faultline_api::resource(kind)).within(&namespace)
            },
        );
        let object = Object { kind, stored };
        let status = error.map_or_else(|| object.status().map_err(|error| error.to_string()), Err);
        let is_one_shot = object.is_one_shot();
        Self {
            key: Key::of(&object),
            progress: status
                .as_ref()
                .map(|status| status.progress(is_one_shot))
                .unwrap_or_default(),
            object,
            status,
            is_one_shot,
            received_at: Instant::now(),
        }
    }

    pub fn uid(&self) -> &str {
        self.object
            .stored
            .metadata
            .uid
            .as_deref()
            .unwrap_or_default()
    }

    pub fn generation(&self) -> String {
        self.object
            .stored
            .metadata
            .generation
            .unwrap_or_default()
            .to_string()
    }

    /// Returns the kind of a Schedule's runs.
    pub fn run_kind(&self) -> Option<&'static str> {
        self.object.spec()["type"].as_str().and_then(kind_named)
    }

    pub fn experiment(&self) -> Option<&Status> {
        self.status.as_ref().ok()?.experiment()
    }

    /// An object whose status cannot be read has not ended, because its fault may be in force.
    pub fn ended_at(&self) -> Option<Time> {
        self.status.as_ref().ok()?.ended_at()
    }

    /// Returns the namespace and the UID of each pod on which a lasting fault may be in force. A pod
    /// that is only the other end of a network fault is left out.
    pub fn victims(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_victim = |key: &str, via: Option<Channel>, phase| {
            phase != RecordPhase::NotInjected && (key == SOURCE || via.is_some())
        };
        let lasting = self
            .experiment()
            .filter(|status| !self.is_one_shot && status.finished_at.is_none());
        lasting.into_iter().flat_map(move |status| {
            let listed = (status.records().iter())
                .filter(move |record| is_victim(&record.selector_key, record.via, record.phase))
                .map(|record| (record.pod().0, &*record.pod_uid));
            let packed = (status.experiment.record_groups.iter())
                .filter(move |group| is_victim(&group.selector_key, group.via, group.phase))
                .flat_map(|group| group.pod_uids().map(|uid| (&*group.namespace, uid)));
            listed.chain(packed)
        })
    }

    pub fn may_be_in_force(&self) -> bool {
        self.victims().next().is_some() || (self.status.is_err() && self.object.is_experiment())
    }
}

/// How well the cache follows one kind.
#[derive(Clone, PartialEq)]
pub enum Feed {
    Loading,
    Live,
    /// Its objects may be out of date, for this reason.
    Behind(String),
    Forbidden,
}

#[derive(Default)]
pub struct Cache {
    entries: BTreeMap<Key, Rc<Entry>>,
    pub feeds: BTreeMap<&'static str, Feed>,
}

impl Cache {
    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().map(|entry| &**entry)
    }

    pub fn get(&self, key: &Key) -> Option<Rc<Entry>> {
        self.entries.get(key).cloned()
    }

    pub fn require(&self, key: &Key) -> anyhow::Result<Rc<Entry>> {
        self.get(key)
            .with_context(|| format!("{key} no longer exists"))
    }

    /// Finds an object that a status or an owner reference names.
    pub fn find(&self, namespace: &str, kind: &str, name: &str) -> Option<Rc<Entry>> {
        self.get(&Key::new(namespace, kind_named(kind)?, name))
    }

    /// Returns the objects that a Schedule or a Workflow lists as active.
    pub fn children(&self, parent: &Entry) -> Vec<Rc<Entry>> {
        let listed = parent.status.iter().flat_map(ObjectStatus::active);
        listed
            .filter_map(|child| {
                let found = self.find(&parent.key.namespace, &child.kind, &child.name);
                found.filter(|found| found.uid() == child.uid)
            })
            .collect()
    }

    pub fn put(&mut self, entry: Entry) {
        self.entries.insert(entry.key.clone(), entry.into());
    }

    pub fn remove(&mut self, key: &Key) {
        self.entries.remove(key);
    }

    pub fn replace(&mut self, kind: &str, entries: Vec<Entry>) {
        self.entries.retain(|key, _| key.kind != kind);
        for entry in entries {
            self.put(entry);
        }
    }

    pub fn forbidden_kinds(&self) -> Vec<&'static str> {
        let forbidden = self
            .feeds
            .iter()
            .filter(|(_, feed)| **feed == Feed::Forbidden);
        forbidden.map(|(kind, _)| *kind).collect()
    }

    pub fn is_loading(&self) -> bool {
        self.feeds.values().any(|feed| *feed == Feed::Loading)
    }
}
