//! The dashboard's URLs. All are relative to the path that holds the token.

use std::collections::BTreeMap;
use std::fmt;

use kube::ResourceExt;

use crate::shared::object::{Object, kind_named};

/// Names an object. It is written `namespace/kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub kind: &'static str,
    pub name: String,
}

impl Key {
    pub fn of(object: &Object) -> Self {
        Self::new(object.namespace(), object.kind, &object.stored.name_any())
    }

    pub fn new(namespace: &str, kind: &'static str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            kind,
            name: name.into(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, rest) = text.split_once('/')?;
        let (kind, name) = rest.split_once('/')?;
        let is_valid = [namespace, name]
            .into_iter()
            .all(faultline_api::is_object_name);
        is_valid.then_some(Self::new(namespace, kind_named(kind)?, name))
    }

    pub fn url(&self) -> String {
        format!("run/{self}")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}/{}",
            self.namespace,
            self.kind.to_lowercase(),
            self.name
        )
    }
}

#[derive(Clone, Default)]
pub struct Query(BTreeMap<String, String>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(
            form_urlencoded::parse(text.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    /// Returns `None` for an empty value too, which is how a form sends "any".
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut query = self.clone();
        query.0.insert(name.into(), value.into());
        query
    }

    pub fn url(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.0)
            .finish();
        format!("{path}?{query}")
    }
}

/// A page that follows the cluster.
pub enum LiveView {
    Now,
    Run(Key),
    History,
    Schedules,
}

/// A step that the user must confirm.
pub enum Question {
    Abort(Key),
    Trigger(Key),
    Halt,
    Lift,
}

pub enum View {
    Live(LiveView),
    New,
    Health,
    Confirm(Question),
}

impl View {
    pub fn parse(path: &str) -> Option<Self> {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        Some(match (first, rest) {
            ("", "") => Self::Live(LiveView::Now),
            ("history", "") => Self::Live(LiveView::History),
            ("schedules", "") => Self::Live(LiveView::Schedules),
            ("run", key) => Self::Live(LiveView::Run(Key::parse(key)?)),
            ("new", "") => Self::New,
            ("health", "") => Self::Health,
            ("abort", key) => Self::Confirm(Question::Abort(Key::parse(key)?)),
            ("trigger", key) => Self::Confirm(Question::Trigger(Key::parse(key)?)),
            ("halt", "") => Self::Confirm(Question::Halt),
            ("lift", "") => Self::Confirm(Question::Lift),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_and_holds_only_names_that_are_safe_in_a_request() {
        let key = Key::new("shop", "DNSChaos", "a.b");
        assert_eq!(Key::parse(&key.to_string()), Some(key));
        for text in [
            "shop/pod/a",
            "shop/podchaos/../a",
            "shop/podchaos/a?b",
            "/podchaos/a",
            "shop",
        ] {
            assert_eq!(Key::parse(text), None, "{text}");
        }
    }
}
