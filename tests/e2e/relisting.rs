//! The controller's pod index stays correct after a real 410 Gone. The controller runs outside the
//! cluster, behind a proxy that chooses when the 410 happens and counts those that the API server
//! sends.

use std::fs;
use std::process::{Child, Command};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use http_body_util::BodyExt;
use serde_json::json;

use crate::harness::{
    BrokenPodWatches, CLIENT, Namespace, Pod, RUNTIME, ScaledToZero, SeededPods, assert_delays,
    check, eventually, merged, pod_spec, records, sandbox_state, signal,
};

#[derive(Default)]
struct ProxyCounts {
    first_expiry: OnceLock<()>,
    expired_tokens: AtomicUsize,
    expired_watches: AtomicUsize,
}

async fn forward(counts: Arc<ProxyCounts>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.headers.remove("host");
    head.headers.insert(
        "impersonate-user",
        "system:serviceaccount:faultline:faultline-controller"
            .parse()
            .unwrap(),
    );
    let is_of_pods = head.uri.path() == "/api/v1/pods";
    let is_continuation = is_of_pods
        && head
            .uri
            .query()
            .is_some_and(|query| query.contains("continue="));
    if is_continuation {
        // On a busy machine the controller times out and asks again, so that request must wait too.
        let counts = counts.clone();
        let expire = move || {
            *counts
                .first_expiry
                .get_or_init(|| drop(BrokenPodWatches::new()))
        };
        tokio::task::spawn_blocking(expire).await.unwrap();
    }
    let body = body.collect().await.unwrap().to_bytes();
    let response = CLIENT
        .send(http::Request::from_parts(head, body.into()))
        .await
        .unwrap();
    counts.expired_tokens.fetch_add(
        (is_continuation && response.status() == 410).into(),
        Relaxed,
    );
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let text = String::from_utf8_lossy(frame.data_ref().map_or(&[], |data| data));
            let has_expired = is_of_pods
                && text.starts_with(r#"{"type":"ERROR""#)
                && text.contains(r#""code":410"#);
            counts
                .expired_watches
                .fetch_add(has_expired.into(), Relaxed);
            frame
        }))
    })
}

struct Controller(Child);

impl Controller {
    fn behind_proxy(counts: Arc<ProxyCounts>) -> Self {
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let cluster = json!({
            "name": "proxy",
            "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())},
        });
        let context = json!({"name": "proxy", "context": {"cluster": "proxy"}});
        let path = sandbox_state().join("proxy.kubeconfig");
        fs::write(
            &path,
            json!({"clusters": [cluster], "contexts": [context], "current-context": "proxy"})
                .to_string(),
        )
        .unwrap();
        RUNTIME.spawn(
            axum::serve(
                listener,
                Router::new().fallback(move |request| forward(counts, request)),
            )
            .into_future(),
        );
        let mut command = Command::new(env!("CARGO_BIN_EXE_faultline"));
        command.args([
            "controller",
            "--namespace=faultline",
            "--identity=outside",
            "--log-level=warn",
        ]);
        Self(command.env("KUBECONFIG", path).spawn().unwrap())
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        signal(self.0.id(), "TERM");
        _ = self.0.wait();
    }
}

#[test]
fn the_index_is_right_after_an_expired_token_an_expired_watch_and_changes_that_no_watch_saw() {
    let namespace = Namespace::exclusive();
    let [kept, deleted, replaced] = namespace.pods([("kept", 1), ("deleted", 1), ("replaced", 2)]);
    // The filler pods take more than one page of a listing, and sort before the real pods.
    let spec = json!({"schedulerName": "none", "containers": [{"name": "app", "image": "none"}]});
    let filler =
        (0..300).map(|number| json!({"metadata": {"name": format!("a-{number}")}, "spec": spec}));
    let _filler = SeededPods::new(&namespace.name, filler);
    let _stopped = ScaledToZero::new();
    let counts = Arc::<ProxyCounts>::default();
    let _controller = Controller::behind_proxy(counts.clone());

    let chaos = namespace.inject(
        "slow",
        &["kept", "deleted", "replaced"],
        crate::network::delay(50, json!({})),
    );
    assert_eq!(
        (
            counts.expired_tokens.load(Relaxed),
            &chaos.status()["injected"]
        ),
        (1, &json!("3/3"))
    );

    let expired_before = counts.expired_watches.load(Relaxed);
    let broken = BrokenPodWatches::new();
    for pod in [&deleted, &replaced] {
        namespace
            .kubectl(
                &["delete", "pod", &pod.object.name, "--force", "--wait=false"],
                "",
            )
            .unwrap();
    }
    let spec = merged(pod_spec(), json!({"nodeName": "node2"}));
    let successor = replaced
        .object
        .create(json!({"metadata": {"labels": {"name": "replaced"}}, "spec": spec}));
    drop(broken);
    let gone = |status: &serde_json::Value| {
        records(status)
            .iter()
            .map(|record| record["gone"] == true)
            .collect::<Vec<_>>()
    };
    chaos.wait("to miss two pods", |status| {
        gone(status) == [true, false, true]
    });
    eventually("a 410 in the watch", || {
        check(counts.expired_watches.load(Relaxed), |count| {
            *count > expired_before
        })
    });
    assert_delays(&kept.ping(&Pod::when_ready(successor).address()), 50, 0);
    chaos.remove();
}
