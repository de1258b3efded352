//! Every kind of resource in the reconcile loop, against an API server that always fails.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use faultline_api::kinds::Kind;
use faultline_api::resource;
use faultline_plan::safety::Safety;
use http::{Request, Response};
use kube::Client;
use kube::api::DynamicObject;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::context::{Context, Settings};
use super::experiment::ExperimentReconciler;
use super::schedule::ScheduleReconciler;
use super::status_check::StatusCheckReconciler;
use super::workflow::WorkflowReconciler;
use crate::daemons::dialer::GrpcDialer;
use crate::runtime::metrics::{self, METRICS};
use crate::runtime::term::Term;
use crate::runtime::tracked::Tracked;
use crate::runtime::{clock, reconcile};

/// What the API server was asked, and how many errors the metrics counted.
struct Observed {
    status_writes: usize,
    events: usize,
    errors: u64,
}

/// Reconciles one object for a virtual minute, while every request is answered with `code`.
async fn reconcile_for_a_minute(kind: &str, status: &Value, code: u16) -> Observed {
    let paths = Arc::<Mutex<Vec<String>>>::default();
    let context = context(failing_client(code, paths.clone()));
    // The spec is invalid, so that every kind has a status to write and nothing else to do.
    let object: DynamicObject = serde_json::from_value(json!({
        "metadata": {
            "namespace": "shop", "name": "odd", "uid": "uid", "resourceVersion": "1",
            "creationTimestamp": clock::now(),
        },
        "spec": {"mode": 7},
        "status": status,
    }))
    .unwrap();
    let tracked = Tracked::new(context.client.clone(), resource(kind), &object);
    let cache = context.cache.clone();
    cache
        .write()
        .objects
        .entry(kind.into())
        .or_default()
        .put("shop", "odd", Arc::new(object));

    let errors = || METRICS.errors.get_or_create(&metrics::kind(kind)).get();
    let errors_before = errors();
    let trigger = context.triggers.register("uid");
    let running = async {
        match kind {
            "Schedule" => {
                let reconciler = ScheduleReconciler::new(context);
                reconcile::run(reconciler, tracked, cache, trigger).await
            }
            "StatusCheck" => {
                let reconciler = StatusCheckReconciler::new(context);
                reconcile::run(reconciler, tracked, cache, trigger).await
            }
            "Workflow" => {
                let reconciler = WorkflowReconciler::new(context, &tracked);
                reconcile::run(reconciler, tracked, cache, trigger).await
            }
            _ => {
                let kind = Kind::named(kind).unwrap();
                let reconciler = ExperimentReconciler::new(context, kind, &tracked, None);
                reconcile::run(reconciler, tracked, cache, trigger).await
            }
        }
    };
    let ended = timeout(Duration::from_secs(61), Box::pin(running)).await;
    assert!(ended.is_err(), "the loop ended while its {kind} existed");

    let count = |suffix| {
        paths
            .lock()
            .iter()
            .filter(|path| path.ends_with(suffix))
            .count()
    };
    Observed {
        status_writes: count("/status"),
        events: count("/events"),
        errors: errors() - errors_before,
    }
}

fn failing_client(code: u16, paths: Arc<Mutex<Vec<String>>>) -> Client {
    let answer = move |request: Request<Body>| {
        paths.lock().push(request.uri().path().into());
        let body = json!({"kind": "Status", "status": "Failure", "message": "no", "code": code});
        let response = Response::builder()
            .status(code)
            .body(Body::from(body.to_string().into_bytes()));
        std::future::ready(Ok::<_, Infallible>(response.unwrap()))
    };
    Client::new(tower::service_fn(answer), "default")
}

fn context(client: Client) -> Arc<Context> {
    let settings = Settings {
        network: Box::new(crate::probes::TcpNetwork),
        daemons: crate::daemons::Settings {
            namespace: "faultline".into(),
            port: 0,
            dialer: Box::new(GrpcDialer(watch::channel(None).1)),
            lease: Duration::from_mins(1),
        },
        default_zone: chrono_tz::UTC,
        safety: Safety::default(),
        chaos_mesh_namespaces: Vec::new(),
        chaos_mesh_status: false,
        victim_events: true,
        uninstalling: false,
        health: Arc::default(),
    };
    Context::new(client, Term::new(1, Instant::now()), settings)
}

/// One test covers all three cases, since the metrics belong to the whole process.
#[tokio::test(start_paused = true)]
async fn every_kind_retries_failed_writes_and_reports_its_errors() {
    for kind in ["PodChaos", "Schedule", "StatusCheck", "Workflow"] {
        // Seven waits double up to 2.56 s, and the rest of the minute has one write every 5 s.
        let failing = reconcile_for_a_minute(kind, &json!({}), 500).await;
        assert_eq!(failing.status_writes, 19, "{kind}");
        assert_eq!(failing.errors, 19, "{kind}");

        let conflicting = reconcile_for_a_minute(kind, &json!({}), 409).await;
        assert_eq!(conflicting.status_writes, 19, "{kind}");
        assert_eq!(conflicting.errors, 0, "a conflict is no error for {kind}");

        let unreadable = reconcile_for_a_minute(kind, &json!({"phase": 7}), 500).await;
        assert_eq!(unreadable.status_writes, 0, "{kind} overwrote its status");
        assert_eq!(unreadable.errors, 1, "{kind}");
        assert_eq!(unreadable.events, 1, "{kind}");
    }
}
