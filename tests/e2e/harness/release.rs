//! The installed Helm release, and guards that stop parts of it or of the cluster. Only a test with
//! an exclusive namespace may use them to change anything.

use std::sync::LazyLock;
use std::thread;

use serde_json::{Value, json};

use super::namespace::Namespace;
use super::object::Object;
use super::pod::{Pod, signal};
use super::sandbox::run;
use super::wait::{check, eventually};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/helm");

/// Tests edit fields that Helm owns. Helm 4 needs this flag to take the fields back, and Helm 3
/// does not have the flag.
static FORCE_CONFLICTS_FLAG: LazyLock<Option<&str>> = LazyLock::new(|| {
    Some("--force-conflicts").filter(|flag| helm(&["upgrade", "--help"]).unwrap().contains(flag))
});

pub fn helm(arguments: &[&str]) -> Result<String, String> {
    run(
        "helm",
        &[arguments, &["--namespace=faultline"]].concat(),
        "",
    )
}

/// A guard that restores the default installation when it is dropped.
pub struct Release<'a>(
    #[allow(dead_code, reason = "the borrow keeps the cluster lock held")] &'a Namespace,
);

impl<'a> Release<'a> {
    pub fn restore_on_drop(exclusive: &'a Namespace) -> Self {
        Self(exclusive)
    }

    pub fn with_flags(exclusive: &'a Namespace, flags: &[&str]) -> Self {
        let release = Self::restore_on_drop(exclusive);
        Self::install(CHART, flags).unwrap();
        release
    }

    /// Installs or upgrades the release, and returns once the controllers of any earlier revision
    /// have gone.
    pub fn install(chart: &str, flags: &[&str]) -> Result<(), String> {
        let command = [
            "upgrade",
            "--install",
            "faultline",
            chart,
            "--wait",
            "--timeout=2m",
            "--reset-values",
        ];
        helm(&[&command[..], FORCE_CONFLICTS_FLAG.as_slice(), flags].concat())?;
        wait_for_controllers(2);
        Ok(())
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        let restored = Self::install(CHART, &["--take-ownership"]);
        assert!(restored.is_ok() || thread::panicking(), "{restored:?}");
    }
}

fn wait_for_controllers(count: usize) {
    let is_controller =
        |pod: &Value| pod["metadata"]["labels"]["app.kubernetes.io/component"] == "controller";
    let found = || {
        Object::new("faultline", "Pod", "")
            .list()
            .into_iter()
            .filter(is_controller)
            .count()
    };
    eventually("the controller's replicas", || {
        check(found(), |found| *found == count)
    });
}

/// A guard that keeps the controller's Deployment at zero replicas until it is dropped.
pub struct ScaledToZero;

impl ScaledToZero {
    pub fn new() -> Self {
        Self::scale(0);
        Self
    }

    fn scale(replicas: usize) {
        Object::new("faultline", "Deployment", "faultline-controller")
            .patch(&json!({"spec": {"replicas": replicas}}));
        wait_for_controllers(replicas);
    }
}

impl Drop for ScaledToZero {
    fn drop(&mut self) {
        Self::scale(2);
    }
}

/// Returns the name of the controller pod that holds the Lease, or an empty string if none does.
pub fn leader() -> String {
    let lease = Object::new("faultline", "Lease", "faultline")
        .get()
        .unwrap();
    lease["spec"]["holderIdentity"]
        .as_str()
        .unwrap_or_default()
        .into()
}

/// A guard that keeps a process of the sandbox stopped with SIGSTOP until it is dropped.
pub struct Frozen(u32);

impl Frozen {
    fn new(pid: u32) -> Self {
        signal(pid, "STOP");
        Self(pid)
    }

    pub fn pod(pod: &Pod) -> Self {
        Self::new(pod.main_process())
    }

    pub fn daemon(node: u8) -> Self {
        Self::pod(&Pod::daemon(node))
    }

    /// Stops the program of this name. The tests run in the sandbox's PID namespace, so the name
    /// cannot match a process outside the sandbox.
    pub fn program(name: &str) -> Self {
        Self::new(
            run("busybox", &["pidof", name], "")
                .unwrap()
                .trim()
                .parse()
                .unwrap(),
        )
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        signal(self.0, "CONT");
    }
}

pub fn leader_pod() -> Pod {
    let name = eventually("a leader", || check(leader(), |name| !name.is_empty()));
    Pod::when_ready(Object::new("faultline", "Pod", &name))
}

/// Stops the leader, and returns the name of its successor.
pub fn replace_leader() -> String {
    let old = leader_pod().object;
    old.delete();
    eventually("another leader", || {
        check(leader(), |new| !new.is_empty() && *new != old.name)
    })
}
