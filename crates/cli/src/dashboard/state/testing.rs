//! Builds states for the unit tests of pages.

use faultline_api::catalog;
use serde_json::Value;
use tokio::time::Instant;

use super::{Entry, Right, State};
use crate::shared::object::kind_named;

impl State {
    /// Returns the state of a user who may do anything to these objects.
    pub fn with_objects(objects: impl IntoIterator<Item = Value>) -> Self {
        let state = Self {
            default_namespace: "shop".into(),
            ..Self::default()
        };
        for object in objects {
            let kind = kind_named(object["kind"].as_str().unwrap()).unwrap();
            let entry = Entry::new(kind, Ok(serde_json::from_value(object).unwrap()));
            state.cache.borrow_mut().put(entry);
        }
        state.set_rights("", true);
        state
    }

    pub fn set_rights(&self, namespace: &str, is_allowed: bool) {
        for kind in catalog::names() {
            for verb in ["create", "patch"] {
                self.rights.put(
                    Right::on_kind(verb, kind, namespace),
                    is_allowed,
                    Instant::now(),
                );
            }
        }
    }
}
