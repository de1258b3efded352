//! What the tests share: a namespace each, pods that measure, and objects to wait on.

pub mod cli;
pub mod dns;
mod etcd;
pub mod metrics;
mod object;
mod pod;
mod release;
mod stand_ins;
mod strict;
mod usage;
pub mod web;

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use kube::Client;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub use self::{
    etcd::{BrokenPodWatches, SeededPods},
    object::{Object, condition, records},
    pod::{PING, Pod, assert_delays, pod_spec, signal},
    release::{CHART, Frozen, Release, ScaledToZero, helm, leader},
    stand_ins::StandIns,
    strict::StrictExperiment,
};

pub const PAUSE: &str = "experiment.chaos-mesh.org/pause";
/// Generous, since nothing here tests speed.
const PATIENCE: Duration = Duration::from_secs(90);

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
pub static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    sandbox_state();
    RUNTIME.block_on(Client::try_default()).unwrap()
});
/// Shared by most tests, and held alone by those that disturb Faultline or need the processors.
static CLUSTER: RwLock<()> = RwLock::new(());

/// Fails anywhere but in the sandbox, so that no test can reach a real cluster.
pub fn sandbox_state() -> PathBuf {
    std::env::var_os("SANDBOX_STATE")
        .expect("these tests run only in the sandbox: use `make test`")
        .into()
}

/// Standard output, or standard error if the program fails.
pub fn run(program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    sandbox_state();
    let mut command = Command::new(program);
    let mut child = command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}

/// Polls until `attempt` succeeds, and fails the test with its last error if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(
                start.elapsed() < PATIENCE,
                "timed out waiting for {what}; last saw {last}"
            ),
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// `Ok` if the value passes the test, and its text if not.
pub fn check<T: std::fmt::Debug>(value: T, test: impl FnOnce(&T) -> bool) -> Result<T, String> {
    if test(&value) {
        Ok(value)
    } else {
        Err(format!("{value:?}"))
    }
}

/// `base` after a JSON merge patch.
#[allow(clippy::needless_pass_by_value, reason = "callers pass literals")]
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// All the pods with these names.
pub fn named(names: &[&str]) -> Value {
    json!({"mode": "all", "selector": {"expressionSelectors": [{"key": "name", "operator": "In", "values": names}]}})
}

pub struct Namespace {
    pub name: String,
    _turn: (
        Option<RwLockReadGuard<'static, ()>>,
        Option<RwLockWriteGuard<'static, ()>>,
    ),
}

impl Namespace {
    pub fn new() -> Self {
        Self::with_turn((Some(CLUSTER.read()), None))
    }

    /// Another that shares this one's turn.
    #[allow(clippy::unused_self, reason = "it proves that there is a turn")]
    pub fn neighbour(&self) -> Self {
        Self::with_turn((None, None))
    }

    /// No other test runs while this exists.
    pub fn alone() -> Self {
        Self::with_turn((None, Some(CLUSTER.write())))
    }

    fn with_turn(
        turn: (
            Option<RwLockReadGuard<'static, ()>>,
            Option<RwLockWriteGuard<'static, ()>>,
        ),
    ) -> Self {
        let name = format!("test-{:08x}", fastrand::u32(..));
        Object::new("", "Namespace", &name).create(json!({}));
        Object::new(&name, "ServiceAccount", "default").wait("to exist", |_| true);
        Self { name, _turn: turn }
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

    /// Each with a patch to its spec.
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

    /// The reasons of an object's Events, oldest first.
    pub fn event_reasons(&self, name: &str) -> Vec<String> {
        let events = self
            .list("Event")
            .into_iter()
            .filter(|event| event["involvedObject"]["name"] == name);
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
