//! An API server in memory, with resource versions, preconditions, finalizers and watches.

use std::collections::BTreeMap;

use bytes::Bytes;
use faultline_api::testing::merged;
use faultline_api::values::Time;
use http::Method;
use serde_json::{Value, json};

/// Identifies an object. The name is empty in a request for a collection.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

pub fn key(resource: &str, namespace: &str, name: &str) -> Key {
    Key {
        resource: resource.into(),
        namespace: namespace.into(),
        name: name.into(),
    }
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub key: Key,
    pub is_status: bool,
    pub query: BTreeMap<String, String>,
    pub body: Value,
}

impl Request {
    pub fn parse(head: &http::request::Parts, body: &[u8]) -> Self {
        let path = head.uri.path();
        let parts: Vec<&str> = path
            .split('/')
            .skip(if path.starts_with("/apis/") { 4 } else { 3 })
            .collect();
        let (namespace, rest) = match &parts[..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        Self {
            method: head.method.clone(),
            key: key(rest[0], namespace, rest.get(1).unwrap_or(&"")),
            is_status: rest.get(2) == Some(&"status"),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            body: serde_json::from_slice(body).unwrap_or_default(),
        }
    }

    pub fn new(method: Method, key: Key, body: Value) -> Self {
        Self {
            method,
            key,
            is_status: false,
            query: BTreeMap::new(),
            body,
        }
    }
}

/// One write that took effect.
pub struct Change {
    pub key: Key,
    pub kind: &'static str,
    pub object: Value,
}

impl Change {
    pub fn line(&self) -> Bytes {
        format!(
            "{{\"type\":\"{}\",\"object\":{}}}\n",
            self.kind,
            serde_json::to_string(&self.object).unwrap()
        )
        .into()
    }
}

#[derive(Default)]
pub struct ApiServer {
    pub objects: BTreeMap<Key, Value>,
    /// Every change so far. A resource version is the length that this log had at the time.
    pub log: Vec<Change>,
    /// The oldest resource version from which a watch can start.
    pub compacted: usize,
    /// The namespace that is being deleted, if there is one.
    pub terminating: Option<String>,
}

impl ApiServer {
    /// Returns the resulting object or list, or the HTTP status code of the failure.
    pub fn handle(&mut self, request: &Request, now: Time) -> Result<Value, u16> {
        let Request { key, body, .. } = request;
        match (&request.method, key.name.is_empty()) {
            (&Method::GET, true) => return Ok(self.list(request)),
            (&Method::POST, _) => return self.create(key, body.clone(), now),
            _ => {}
        }
        let old = self.objects.get(key).ok_or(404_u16)?;
        let expected = body
            .get("preconditions")
            .or(body.get("metadata"))
            .unwrap_or(&Value::Null);
        if ["uid", "resourceVersion"]
            .iter()
            .any(|&field| !expected[field].is_null() && expected[field] != old["metadata"][field])
        {
            return Err(409);
        }
        let mut new = match request.method {
            Method::GET => return Ok(old.clone()),
            Method::PATCH => merged(old, body),
            _ => old.clone(),
        };
        match request.method {
            Method::PUT if request.is_status => new["status"] = body["status"].clone(),
            Method::PUT => new["spec"] = body["spec"].clone(),
            Method::DELETE if new["metadata"]["deletionTimestamp"].is_null() => {
                new["metadata"]["deletionTimestamp"] = json!(now)
            }
            _ => {}
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                (old["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        if new == *old || request.query.contains_key("dryRun") {
            return Ok(new);
        }
        let is_gone = !new["metadata"]["deletionTimestamp"].is_null()
            && new["metadata"]["finalizers"][0].is_null();
        Ok(self.commit(
            key.clone(),
            if is_gone { "DELETED" } else { "MODIFIED" },
            new,
        ))
    }

    pub fn all<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = (&'a Key, &'a Value)> {
        self.objects
            .iter()
            .filter(move |(key, _)| key.resource == resource)
    }

    fn list(&self, Request { key, query, .. }: &Request) -> Value {
        let label = query
            .get("labelSelector")
            .and_then(|selector| selector.split_once('='));
        let items = self.all(&key.resource).filter(|(found, object)| {
            (key.namespace.is_empty() || key.namespace == found.namespace)
                && label.is_none_or(|(name, value)| object["metadata"]["labels"][name] == value)
        });
        let items: Vec<_> = items.map(|(_, object)| object).collect();
        json!({"metadata": {"resourceVersion": self.log.len().to_string()}, "items": items})
    }

    fn create(
        &mut self,
        Key {
            resource,
            namespace,
            ..
        }: &Key,
        mut object: Value,
        now: Time,
    ) -> Result<Value, u16> {
        let key = key(
            resource,
            namespace,
            object["metadata"]["name"].as_str().unwrap(),
        );
        if self.terminating.as_ref() == Some(namespace) {
            return Err(403);
        } else if self.objects.contains_key(&key) {
            return Err(409);
        } else if resource == "events" {
            return Ok(object);
        }
        let metadata = &mut object["metadata"];
        metadata["namespace"] = namespace.as_str().into();
        metadata["uid"] = format!("u{}", self.log.len()).into();
        metadata["generation"] = 1.into();
        metadata["creationTimestamp"] = json!(Time::from_second(now.second()));
        Ok(self.commit(key, "ADDED", object))
    }

    fn commit(&mut self, key: Key, kind: &'static str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.log.len() + 1).to_string().into();
        if kind == "DELETED" {
            self.objects.remove(&key);
        } else {
            self.objects.insert(key.clone(), object.clone());
        }
        self.log.push(Change {
            key,
            kind,
            object: object.clone(),
        });
        object
    }
}
