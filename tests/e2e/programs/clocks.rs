//! TimeChaos, and the new kinds inside Schedules and Workflows.

use std::fs;

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use serde_json::json;

use super::pods::{
    self, ETCD, ETCD_MEBIBYTES, REDIS, REDIS_PORT, converse, etcd, redis, redis_time,
};
use crate::harness::{Namespace, check, eventually, merged, named};
use crate::workflows::templates::workflow;

const JAVA_CLOCK: &str =
    "class Clock { public static void main(String[] arguments) throws Exception {
    var server = new java.net.ServerSocket(7100);
    while (true) try (var client = server.accept()) {
        client.getOutputStream().write(Long.toString(System.currentTimeMillis() / 1000).getBytes());
    }
}}";

/// Returns how far a time is ahead of this machine's, in minutes and to the nearest one.
pub fn minutes_ahead(seconds: i64) -> i64 {
    (seconds - Timestamp::now().as_second() + 30).div_euclid(60)
}

#[test]
fn glibc_static_go_and_a_jvm_see_the_offset_and_then_the_true_time() {
    // Starting a JVM takes both processors.
    let namespace = Namespace::exclusive();
    namespace
        .object("ConfigMap", "source")
        .create(json!({"data": {"Clock.java": JAVA_CLOCK}}));
    let java = [
        "java",
        "-Xmx64m",
        "-XX:TieredStopAtLevel=1",
        "/source/Clock.java",
    ];
    let mut spec = pods::spec(
        &[REDIS, ETCD, &java, &["redis-server", "--port", "6380"]],
        ETCD_MEBIBYTES,
    );
    spec["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "source", "configMap": {"name": "source"}}));
    let mounts = spec["containers"][2]["volumeMounts"]
        .as_array_mut()
        .unwrap();
    mounts.push(json!({"name": "source", "mountPath": "/source"}));
    let [pod] = namespace.custom_pods([("clocks", 2, spec)]);
    let skews = || {
        let head = etcd(&pod, "/version", None).head;
        let date = head
            .lines()
            .find_map(|line| line.strip_prefix("date: "))
            .unwrap();
        [
            redis_time(&pod, REDIS_PORT),
            DateTimeParser::new()
                .parse_timestamp(date)
                .unwrap()
                .as_second(),
            converse(&pod, 7100, "").parse().unwrap(),
            redis_time(&pod, 6380),
        ]
        .map(minutes_ahead)
    };
    eventually("every program to run", || {
        check(skews(), |skews| *skews == [0; 4])
    });

    eventually("the pod to be ready", || check(pod.is_ready(), |is| *is));
    // Only a restart from here on can be caused by the fault.
    let restarts = pod.restarts();

    let skew = json!({"timeOffset": "-5.5h", "containerNames": ["c0", "c1", "c2"]});
    let chaos = namespace.inject_kind("TimeChaos", "skew", &["clocks"], skew);
    assert_eq!(skews(), [-330, -330, -330, 0]);
    let first = namespace.inject_kind(
        "TimeChaos",
        "first",
        &["clocks"],
        json!({"timeOffset": "30m"}),
    );
    assert_eq!(skews(), [-300, -330, -330, 0]);
    first.remove();
    chaos.patch(&json!({"spec": {"timeOffset": "+2h"}}));
    eventually("the edit", || {
        check(skews(), |skews| *skews == [120, 120, 120, 0])
    });
    assert_eq!(chaos.status()["warnings"], json!(null));

    chaos.remove();
    assert_eq!((skews(), pod.restarts()), ([0; 4], restarts));
    for pid in pod.processes() {
        assert!(
            !fs::read_to_string(format!("/proc/{pid}/maps"))
                .unwrap()
                .contains("r--s 00000000 00:01")
        );
    }
}

#[test]
fn a_schedule_follows_pods_and_a_workflow_previews_checks_and_reports_each_fault() {
    // A step's deadline runs even while other tests leave the controller no processor.
    let namespace = Namespace::exclusive();
    let on_redis = |spec| merged(named(&["redis"]), spec);
    let skew = on_redis(json!({"timeOffset": "-1h", "followPods": true}));
    let schedule = json!({"schedule": "@every 1s", "type": "TimeChaos", "timeChaos": skew});
    let schedule = namespace.create("Schedule", "skew", schedule);
    let [pod] = namespace.custom_pods([("redis", 1, pods::spec(&[REDIS], 16))]);
    let await_skew = |minutes| {
        eventually("the skew", || {
            check(minutes_ahead(redis_time(&pod, REDIS_PORT)), |found| {
                *found == minutes
            })
        })
    };
    await_skew(-60);

    let is_ready = json!({"type": "Kubernetes", "kubernetes": {"labelSelectors": {"name": "redis"}, "minReady": 1}, "intervalSeconds": 1});
    let slow =
        json!({"action": "latency", "delay": "1ms", "volumePath": "/data", "checks": [is_ready]});
    let fill = json!({"action": "fill", "size": "1Mi", "volumePath": "/data"});
    let mut steps = workflow(&json!([
        {"name": "all", "templateType": "Serial", "children": ["freeze", "disk"]},
        {"name": "disk", "templateType": "Parallel", "children": ["slow", "fill"]},
        {"name": "freeze", "templateType": "PodChaos", "deadline": "8s", "podChaos": on_redis(json!({"action": "pod-freeze"}))},
        {"name": "slow", "templateType": "IOChaos", "deadline": "8s", "ioChaos": on_redis(slow)},
        {"name": "fill", "templateType": "IOChaos", "deadline": "8s", "ioChaos": on_redis(fill)},
    ]));
    steps["requireEffect"] = true.into();
    let manifest = namespace.manifest("Workflow", "steps", steps.clone());
    namespace
        .faultline("preview -f -", &manifest)
        .says(0, &["redis"]);
    let run = namespace.create("Workflow", "steps", steps);
    let status = run.wait("its verdict", |status| {
        assert_eq!(redis(&pod, REDIS_PORT, "SET key value"), "+OK");
        status["verdict"].is_string()
    });
    assert_eq!(status["verdict"], "Passed", "{status}");
    namespace
        .faultline("report workflow/steps", "")
        .says(0, &["File operations hit", "pod-freeze", "IOChaos fill"]);

    await_skew(-60);
    schedule.pause(true);
    await_skew(0);
}
