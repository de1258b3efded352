//! IOChaos.

use faultline_probe::quantile;
use serde_json::{Value, json};

use super::pods::{self, ETCD, ETCD_MEBIBYTES, REDIS, REDIS_PORT, etcd_metrics, put, redis};
use crate::harness::{Namespace, Pod, check, eventually, merged, named, records};

/// Returns the median milliseconds that etcd says it took to sync its log, and to commit its database.
fn sync_times(pod: &Pod) -> [f64; 2] {
    let names = [
        "etcd_disk_wal_fsync_duration_seconds_sum",
        "etcd_disk_wal_fsync_duration_seconds_count",
        "etcd_disk_backend_commit_duration_seconds_sum",
        "etcd_disk_backend_commit_duration_seconds_count",
    ];
    let readings = [(); 16].map(|()| {
        put(pod, "a2V5");
        etcd_metrics(pod, names)
    });
    [0, 2].map(|sum| {
        let mean = |pair: &[[f64; 4]]| {
            (pair[1][sum] - pair[0][sum]) / (pair[1][sum + 1] - pair[0][sum + 1]) * 1e3
        };
        quantile(
            readings
                .windows(2)
                .map(mean)
                .filter(|mean| mean.is_finite()),
            0.5,
        )
    })
}

#[test]
fn etcd_measures_a_slow_fsync_on_its_log_and_not_on_its_database() {
    let namespace = Namespace::exclusive();
    let [pod] = namespace.custom_pods([("etcd", 1, pods::spec(&[ETCD], ETCD_MEBIBYTES))]);
    let assert_syncs_take = |milliseconds: f64| {
        let [log, database] = sync_times(&pod);
        println!(
            "asked for {milliseconds} ms: the log took {log:.2}, and the database {database:.2}"
        );
        assert!(
            (log - milliseconds).abs() < 5.0 && database < 5.0,
            "{log} and {database}"
        );
    };
    assert_syncs_take(0.0);
    let slow = json!({
        "action": "latency",
        "volumePath": "/data",
        "path": "/data/**/*.wal",
        "methods": ["FSYNC"],
        "delay": "50ms",
    });
    let chaos = namespace.inject_kind("IOChaos", "slow", &["etcd"], slow);
    assert_syncs_take(50.0);

    chaos.patch(&json!({"spec": {"delay": "20ms"}}));
    eventually("the edit", || check(sync_times(&pod)[0], |log| *log < 40.0));
    assert_syncs_take(20.0);
    chaos.pause(true);
    let status = chaos.wait_for_phase("Paused");
    assert_syncs_take(0.0);
    let hit = status["hitOperations"].as_u64().unwrap();
    assert!(
        hit >= 48 && records(&status)[0]["hitOperations"] == hit,
        "{status}"
    );
    namespace
        .faultline("status iochaos/slow", "")
        .says(0, &[&format!("{hit} file operations hit")]);
    assert_eq!(pod.restarts(), [0]);
}

#[test]
fn redis_reports_a_full_or_failing_disk_and_recovers_with_its_data_whole() {
    let namespace = Namespace::new();
    let other = [
        "redis-server",
        "--port",
        "6380",
        "--dir",
        "/scratch",
        "--appendonly",
        "yes",
    ];
    let [pod] = namespace.custom_pods([("redis", 2, pods::spec(&[REDIS, &other], 16))]);
    let value = "v".repeat(8192);
    let mut stored = 0;
    let mut store_until = |wanted: &str| {
        eventually(wanted, || {
            let answer = redis(&pod, REDIS_PORT, &format!("SET key{stored} {value}"));
            stored += usize::from(answer == "+OK");
            check(answer, |answer| answer.contains(wanted))
        });
    };
    store_until("+OK");
    for (fault, error) in [
        (
            json!({"action": "fill", "size": "100%"}),
            "No space left on device",
        ),
        (
            json!({"action": "fault", "errno": 5, "methods": ["write"]}),
            "Input/output error",
        ),
    ] {
        let chaos = namespace.inject_kind(
            "IOChaos",
            "disk",
            &["redis"],
            merged(fault, json!({"volumePath": "/data"})),
        );
        store_until(error);
        assert_eq!(redis(&pod, 6380, &format!("SET key {value}")), "+OK");
        chaos.remove();
        store_until("+OK");
    }
    assert_eq!(pod.restarts(), [0, 0]);

    // After a restart, Redis has only what is on the disk.
    pods::converse(&pod, REDIS_PORT, "SHUTDOWN\r\n");
    eventually("its data", || {
        check(redis(&pod, REDIS_PORT, "DBSIZE"), |keys| {
            *keys == format!(":{stored}")
        })
    });
    assert!(
        (0..stored).all(|key| redis(&pod, REDIS_PORT, &format!("GET key{key}")).ends_with(&value))
    );
}

#[test]
fn a_fill_that_could_evict_other_pods_or_kill_the_container_is_refused() {
    let namespace = Namespace::new();
    let mut spec = pods::spec(&[REDIS], 64);
    spec["containers"][0]["resources"]["limits"]["memory"] = "64Mi".into();
    let [pod] = namespace.custom_pods([("redis", 1, spec)]);
    redis(&pod, REDIS_PORT, "PING");
    for (name, path, size, cause) in [
        ("empty-dir", "/scratch", "1Mi", "safety.allowNodeDiskFill"),
        ("host-path", "/usr", "1Mi", "safety.allowNodeDiskFill"),
        ("root", "/", "1Mi", "safety.allowNodeDiskFill"),
        ("memory", "/data", "100%", "the container's memory limit"),
        (
            "missing",
            "/date",
            "1Mi",
            "volumePath /date is not a directory",
        ),
    ] {
        let fill = json!({"action": "fill", "volumePath": path, "size": size});
        let chaos = namespace.create("IOChaos", name, merged(named(&["redis"]), fill));
        chaos.wait(cause, |status: &Value| {
            status["message"].to_string().contains(cause)
        });
    }
    assert_eq!(pod.restarts(), [0]);
}
