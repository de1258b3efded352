//! Writes directly to the sandbox's etcd, where the API server would be too slow or would refuse.

use std::sync::LazyLock;

use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use kube::{Client, Config};
use serde_json::{Value, json};

use super::object::Object;
use super::sandbox::{RUNTIME, run, sandbox_state};
use super::wait::eventually;

static ETCD: LazyLock<Client> = LazyLock::new(|| {
    sandbox_state();
    let _inside = RUNTIME.enter();
    Config::new("http://127.0.0.1:2379".parse().unwrap())
        .try_into()
        .unwrap()
});

async fn send(method: &str, body: Value) -> Value {
    let request = http::Request::post(format!("/v3/kv/{method}"))
        .body(body.to_string().into_bytes())
        .unwrap();
    ETCD.request(request).await.unwrap()
}

fn call(method: &str, body: &Value) -> Value {
    RUNTIME.block_on(send(method, body.clone()))
}

/// Removes a pod in one step. The API server would first mark it as terminating.
pub fn erase_pod(namespace: &str, name: &str) {
    let key = format!("/registry/pods/{namespace}/{name}");
    assert_eq!(
        call("deleterange", &json!({"key": bytes(&key)}))["deleted"],
        "1"
    );
}

fn bytes(text: &str) -> ByteString {
    ByteString(text.into())
}

/// Pods that are written directly to etcd, status included. Dropping this deletes them.
pub struct SeededPods(Vec<String>);

impl SeededPods {
    /// Stores the pods, and returns once the API server's cache has them.
    pub fn new(namespace: &str, pods: impl Iterator<Item = Value>) -> Self {
        let stored = Self::store(namespace, pods);
        eventually("the API server to catch up", || {
            run("kubectl", &["get", "pods", "--namespace=poison"], "")
        });
        stored
    }

    /// Stores the pods concurrently, except that the last pod is written after all the others.
    pub fn store(namespace: &str, pods: impl Iterator<Item = Value>) -> Self {
        let mut keys = Vec::new();
        let mut put = |mut pod: Value| {
            let key = format!(
                "/registry/pods/{namespace}/{}",
                pod["metadata"]["name"].as_str().unwrap()
            );
            let uid = format!(
                "{:08x}-0000-4000-8000-{:012x}",
                fastrand::u32(..),
                fastrand::u64(..1 << 48)
            );
            pod["apiVersion"] = "v1".into();
            pod["kind"] = "Pod".into();
            pod["metadata"]["namespace"] = namespace.into();
            pod["metadata"]["uid"] = uid.into();
            keys.push(key.clone());
            send(
                "put",
                json!({"key": bytes(&key), "value": bytes(&pod.to_string())}),
            )
        };
        // Each pod gets a revision of its own. A watch that resumed from within a transaction would
        // skip the rest of that transaction.
        let mut pods = pods.peekable();
        let mut last = None;
        let others = std::iter::from_fn(|| {
            last = Some(pods.next()?);
            pods.peek().and_then(|_| last.take())
        });
        RUNTIME.block_on(
            stream::iter(others)
                .map(&mut put)
                .buffer_unordered(32)
                .count(),
        );
        last.map(|pod| RUNTIME.block_on(put(pod)));
        Self(keys)
    }
}

impl Drop for SeededPods {
    fn drop(&mut self) {
        // Each deletion gets a revision of its own, so that a resumed watch skips none.
        let delete = |key: &String| send("deleterange", json!({"key": bytes(key)}));
        RUNTIME.block_on(
            stream::iter(&self.0)
                .map(delete)
                .buffer_unordered(32)
                .count(),
        );
    }
}

/// A guard that stores a pod that cannot be decoded. That breaks the API server's pod cache, and
/// with it every watch of pods. Dropping the guard compacts etcd, so that no watch can resume and
/// no earlier listing can continue.
pub struct BrokenPodWatches;

const POISON_POD_KEY: &str = "/registry/pods/poison/poison";

impl BrokenPodWatches {
    pub fn new() -> Self {
        call(
            "put",
            &json!({"key": bytes(POISON_POD_KEY), "value": bytes("not a pod")}),
        );
        eventually("the cache to break", || {
            Self::probe().err().ok_or_else(String::new)
        });
        Self
    }

    fn probe() -> Result<String, String> {
        run(
            "kubectl",
            &[
                "get",
                "--raw",
                "/api/v1/namespaces/poison/pods?resourceVersion=0",
                "--request-timeout=1s",
            ],
            "",
        )
    }
}

impl Drop for BrokenPodWatches {
    fn drop(&mut self) {
        let revision =
            call("deleterange", &json!({"key": bytes(POISON_POD_KEY)}))["header"]["revision"]
                .take();
        call("compaction", &json!({"revision": revision}));
        eventually("the cache to be mended", Self::probe);
        Object::new("faultline", "Pod", "").list();
    }
}
