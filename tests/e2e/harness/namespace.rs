//! A test's own namespace, and the lock that decides which tests may run at the same time.

use std::thread;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde_json::{Value, json};

use super::manifest::{merged, named, pod_spec};
use super::object::Object;
use super::pod::Pod;
use super::sandbox::run;

/// Most tests hold this lock for reading. A test that disturbs Faultline, or needs the processors
/// to itself, holds it for writing.
static CLUSTER_LOCK: RwLock<()> = RwLock::new(());

pub struct Namespace {
    pub name: String,
    _guard: (
        Option<RwLockReadGuard<'static, ()>>,
        Option<RwLockWriteGuard<'static, ()>>,
    ),
}

impl Namespace {
    pub fn new() -> Self {
        Self::with_guard((Some(CLUSTER_LOCK.read()), None))
    }

    /// Creates another namespace, which is covered by this one's hold on the cluster lock.
    #[allow(clippy::unused_self, reason = "`self` proves that the lock is held")]
    pub fn sibling(&self) -> Self {
        Self::with_guard((None, None))
    }

    /// Creates a namespace, and keeps every other test from running until it is dropped.
    pub fn exclusive() -> Self {
        Self::with_guard((None, Some(CLUSTER_LOCK.write())))
    }

    fn with_guard(
        guard: (
            Option<RwLockReadGuard<'static, ()>>,
            Option<RwLockWriteGuard<'static, ()>>,
        ),
    ) -> Self {
        let name = format!("test-{:08x}", fastrand::u32(..));
        Object::new("", "Namespace", &name).create(json!({}));
        Object::new(&name, "ServiceAccount", "default").wait("to exist", |_| true);
        Self {
            name,
            _guard: guard,
        }
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        run(
            "kubectl",
            &[&["--namespace", &self.name], arguments].concat(),
            input,
        )
    }

    pub fn object(&self, kind: &str, name: &str) -> Object {
        Object::new(&self.name, kind, name)
    }

    pub fn create(&self, kind: &str, name: &str, spec: Value) -> Object {
        self.object(kind, name)
            .create(Value::from_iter([("spec", spec)]))
    }

    /// Creates a NetworkChaos on the pods named, and waits until it is in force.
    #[track_caller]
    pub fn inject(&self, name: &str, sources: &[&str], spec: Value) -> Object {
        self.inject_kind("NetworkChaos", name, sources, spec)
    }

    #[track_caller]
    pub fn inject_kind(&self, kind: &str, name: &str, sources: &[&str], spec: Value) -> Object {
        let chaos = self.create(kind, name, merged(named(sources), spec));
        chaos.wait_for_phase("Running");
        chaos
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.object(kind, "").list()
    }

    /// Starts probe pods, each on the node whose number is given.
    pub fn pods<const N: usize>(&self, pods: [(&str, u8); N]) -> [Pod; N] {
        self.custom_pods(pods.map(|(name, node)| (name, node, json!({}))))
    }

    /// Starts probe pods as `pods` does, each with a merge patch applied to its spec.
    pub fn custom_pods<const N: usize>(&self, pods: [(&str, u8, Value); N]) -> [Pod; N] {
        let create = |(name, node, spec): (&str, u8, Value)| {
            let spec = merged(
                merged(pod_spec(), json!({"nodeName": format!("node{node}")})),
                spec,
            );
            self.object("Pod", name)
                .create(json!({"metadata": {"labels": {"name": name}}, "spec": spec}))
        };
        pods.map(create).map(Pod::when_ready)
    }

    /// Returns the reasons of the Events on one of Faultline's objects, oldest first.
    pub fn event_reasons(&self, name: &str) -> Vec<String> {
        let events = self.list("Event").into_iter().filter(|event| {
            let about = &event["involvedObject"];
            about["name"] == name && about["apiVersion"] == "chaos-mesh.org/v1alpha1"
        });
        events
            .map(|event| event["reason"].as_str().unwrap().to_owned())
            .collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if thread::panicking() {
            for what in [["get", "pods", "-owide"], ["get", "chaos", "-oyaml"]] {
                eprintln!("{}", self.kubectl(&what, "").unwrap_or_else(|error| error));
            }
        }
        Object::new("", "Namespace", &self.name).delete();
    }
}
