//! What the faults that run in a worker share: where they work, and how they end.

use std::io::Read;
use std::thread;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::dns::FOREIGN_NAT;
use crate::harness::dns::{self, KNOWN};
use crate::harness::web::{self, PORT, curl, url};
use crate::harness::{
    Frozen, Namespace, Object, Pod, ScaledToZero, check, eventually, merged, named, signal,
};
use crate::http::{connect, exchange};
use crate::programs::clocks::minutes_ahead;
use crate::programs::pods::{self, REDIS, REDIS_PORT, redis, redis_time};
use crate::stress::wait_for_megabytes;

fn faults(port: u16) -> [(&'static str, &'static str, Value); 3] {
    [
        (
            "StressChaos",
            "stressChaos",
            json!({"stressors": {"memory": {"workers": 1, "size": "40MB"}}}),
        ),
        ("DNSChaos", "dnsChaos", json!({"action": "error"})),
        (
            "HTTPChaos",
            "httpChaos",
            json!({"target": "Response", "port": port, "replace": {"code": 503}}),
        ),
    ]
}

#[test]
fn all_three_run_from_schedules_and_follow_onto_a_scratch_non_root_read_only_container() {
    let namespace = Namespace::new();
    let [client] = namespace.pods([("client", 1)]);
    for (kind, field, spec) in faults(10080) {
        let spec = merged(merged(named(&["bare"]), spec), json!({"followPods": true}));
        namespace.create(
            "Schedule",
            &kind.to_lowercase(),
            json!({"schedule": "@every 1s", "type": kind, field: spec}),
        );
    }
    // Faultline's own image is built from scratch and runs as non-root on a read-only file system.
    // With no RBAC rights, its controller only serves /healthz.
    let image = Pod::daemon(1).object.get().unwrap()["spec"]["containers"][0]["image"].take();
    let container = json!({
        "name": "app",
        "image": image,
        "args": [
            "controller",
            "--namespace",
            namespace.name,
            "--identity=none",
            "--log-level=error",
        ],
        "securityContext": {
            "runAsNonRoot": true,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    });
    let [bare] = namespace.custom_pods([(
        "bare",
        2,
        json!({"containers": [container], "automountServiceAccountToken": true}),
    )]);
    for (kind, ..) in faults(0) {
        eventually(kind, || {
            namespace
                .list(kind)
                .iter()
                .any(|run| run["status"]["phase"] == "Running")
                .then_some(())
                .ok_or_else(String::new)
        });
    }
    wait_for_megabytes(&bare, 42.0);
    assert_eq!(
        bare.in_netns(|| dns::ask(&dns::socket(), KNOWN.0)),
        "ServFail"
    );
    assert_eq!(
        curl(
            &client,
            &format!("http://{}:10080/healthz", bare.ips[0]),
            &[]
        )
        .unwrap()
        .code,
        503
    );
}

/// Injects all three faults, calls `disturb`, and asserts that the pod recovers in time. `disturb`
/// takes the daemon, the victim and the experiments' expiry. It returns a guard that keeps the
/// disturbance going, and the time by which the faults must have ended.
fn assert_healthy_after<T>(disturb: impl FnOnce(&Pod, &Pod, Timestamp) -> (T, Timestamp)) {
    let namespace = Namespace::exclusive();
    let [pod, server] = namespace.pods([("victim", 1), ("server", 2)]);
    let _server_guard = web::serve(&server);
    pod.sh_in_netns(FOREIGN_NAT);
    let before = pod.network_state();
    // An earlier test may have killed the daemon, and the kubelet can back off for longer than
    // these experiments last.
    namespace
        .inject_kind("DNSChaos", "wait", &["victim"], json!({"action": "error"}))
        .remove();
    let experiments: [Object; 3] = faults(PORT).map(|(kind, _, spec)| {
        namespace.inject_kind(
            kind,
            "x",
            &["victim"],
            merged(spec, json!({"duration": "12s"})),
        )
    });
    let expiry = experiments[2].status()["expiresAt"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let socket = pod.in_netns(dns::socket);
    let mut waiting = connect(&pod, &server, PORT);
    assert_eq!(dns::ask(&socket, KNOWN.0), "ServFail");
    exchange(
        &mut waiting,
        "GET /stream HTTP/1.1\r\nhost: x\r\n\r\n",
        "first",
    );
    wait_for_megabytes(&pod, 40.0);

    let _stopped = ScaledToZero::new();
    let (_disturbance, end) = disturb(&Pod::daemon(1), &pod, expiry);
    let end = end + SignedDuration::from_millis(700);
    let error = waiting.read_to_end(&mut Vec::new()).unwrap_err();
    assert!(
        error.kind() == std::io::ErrorKind::ConnectionReset && Timestamp::now() < end,
        "{error} at {}, not by {end}",
        Timestamp::now()
    );
    thread::sleep(
        end.duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default(),
    );
    assert_eq!(dns::ask(&socket, KNOWN.0), KNOWN.1);
    assert_eq!(curl(&pod, &url(&server, 0, "/"), &[]).unwrap().code, 200);
    assert_eq!((pod.processes().len(), pod.network_state()), (2, before));
}

#[test]
fn killing_the_daemon_ends_all_three_at_once() {
    assert_healthy_after(|daemon, _, _| (signal(daemon.main_process(), "KILL"), Timestamp::now()));
}

#[test]
fn all_three_end_on_time_while_the_daemon_is_stopped() {
    assert_healthy_after(|daemon, _, expiry| (Frozen::pod(daemon), expiry));
}

#[test]
fn the_kernel_ends_workers_that_are_stopped_with_their_daemon() {
    assert_healthy_after(|daemon, pod, expiry| {
        let frozen = Frozen::pod(daemon);
        let network = |pid: &u32| std::fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        let proxies = daemon
            .processes()
            .into_iter()
            .filter(|pid| network(pid) == network(&pod.main_process()));
        let workers: Vec<u32> = proxies.chain(pod.processes().split_off(2)).collect();
        assert_eq!(workers.len(), 3);
        for worker in workers {
            signal(worker, "STOP");
        }
        (frozen, expiry)
    });
}

/// The daemon's conformance suite times these endings. Here the runtime kills the workers too.
#[test]
fn killing_the_daemon_ends_a_freeze_a_skew_an_io_fault_and_a_fill_and_leaves_nothing() {
    let namespace = Namespace::exclusive();
    let [pod] = namespace.custom_pods([("redis", 1, pods::spec(&[REDIS], 16))]);
    redis(&pod, REDIS_PORT, "PING");
    let server = pod.main_process();
    let read = |file| std::fs::read_to_string(format!("/proc/{server}/{file}")).unwrap();
    for (kind, name, spec) in [
        (
            "IOChaos",
            "fill",
            json!({"action": "fill", "size": "100%", "volumePath": "/data"}),
        ),
        (
            "IOChaos",
            "fail",
            json!({"action": "fault", "errno": 5, "volumePath": "/data"}),
        ),
        ("TimeChaos", "skew", json!({"timeOffset": "-1h"})),
        ("PodChaos", "freeze", json!({"action": "pod-freeze"})),
    ] {
        namespace.inject_kind(kind, name, &["redis"], spec);
    }
    assert!(read("status").contains("tracing stop") && read("maps").contains("/dev/zero"));

    let _stopped = ScaledToZero::new();
    let daemon = Pod::daemon(1);
    signal(daemon.main_process(), "KILL");
    eventually("the true time", || {
        check(minutes_ahead(redis_time(&pod, REDIS_PORT)), |ahead| {
            *ahead == 0
        })
    });
    eventually("a write", || {
        check(redis(&pod, REDIS_PORT, "SET a b"), |answer| answer == "+OK")
    });
    eventually("nothing to be left", || {
        check([read("status"), read("maps")], |[status, maps]| {
            status.contains("TracerPid:\t0\n") && !maps.contains("/dev/zero")
        })
    });
    // The fill's worker is in the pod's cgroups, and may exit after the tracer.
    eventually("the fill's worker to exit", || {
        check(pod.processes().len(), |count| *count == 2)
    });
    assert_eq!(pod.restarts(), [0]);
    // A new pod starts with no back-off, which the kills of later tests would add to.
    daemon.object.remove();
    Pod::daemon(1);
}
