//! PodChaos `pod-freeze`.

use serde_json::json;

use super::pods::{self, ETCD, ETCD_MEBIBYTES, REDIS, REDIS_PORT, etcd, etcd_metrics, put, redis};
use crate::harness::{Namespace, Pod, check, eventually, records};

fn leader<'a>(members: &(impl Iterator<Item = &'a Pod> + Clone)) -> &'a Pod {
    let is_leader = |pod: &&Pod| etcd_metrics(pod, ["etcd_server_is_leader"])[0] > 0.0;
    eventually("a leader", || {
        members.clone().find(is_leader).ok_or_else(String::new)
    })
}

#[test]
fn a_frozen_etcd_leader_is_replaced_and_rejoins() {
    let namespace = Namespace::new();
    let names = ["a", "b", "c"];
    let urls = names.map(|name| {
        let service = namespace.create(
            "Service",
            name,
            json!({"selector": {"name": name}, "ports": [{"port": 2380}]}),
        );
        format!(
            "http://{}:2380",
            service.get().unwrap()["spec"]["clusterIP"]
                .as_str()
                .unwrap()
        )
    });
    let cluster = format!(
        "--initial-cluster=a={},b={},c={}",
        urls[0], urls[1], urls[2]
    );
    let members = namespace.custom_pods([0, 1, 2].map(|index| {
        let name = format!("--name={}", names[index]);
        let own = format!("--initial-advertise-peer-urls={}", urls[index]);
        let flags = [
            &name,
            &own,
            &cluster,
            "--listen-peer-urls=http://0.0.0.0:2380",
        ];
        (
            names[index],
            [1, 2, 2][index],
            pods::spec(&[&[ETCD, &flags].concat()], ETCD_MEBIBYTES),
        )
    }));
    let old = leader(&members.iter());

    let chaos = namespace.inject_kind(
        "PodChaos",
        "freeze",
        &[&old.object.name],
        json!({"action": "pod-freeze"}),
    );
    put(
        leader(&members.iter().filter(|pod| pod.uid != old.uid)),
        "bGF0",
    );
    chaos.remove();

    eventually("the old leader to catch up", || {
        let own_copy = json!({"key": "bGF0", "serializable": true});
        check(etcd(old, "/v3/kv/range", Some(own_copy)).body, |body| {
            body.contains("bGF0")
        })
    });
    put(old, "bmV3");
    assert_eq!(old.restarts(), [0]);
}

#[test]
fn every_container_is_frozen_unless_some_are_named() {
    let namespace = Namespace::new();
    let [pod] = namespace.custom_pods([(
        "redis",
        1,
        pods::spec(&[REDIS, &["redis-server", "--port", "6380"]], 16),
    )]);
    let stopped = || {
        let is_stopped = |pid: &&u32| {
            std::fs::read_to_string(format!("/proc/{pid}/status"))
                .unwrap()
                .contains("tracing stop")
        };
        pod.processes().iter().filter(is_stopped).count()
    };
    let all = namespace.inject_kind(
        "PodChaos",
        "all",
        &["redis"],
        json!({"action": "pod-freeze"}),
    );
    assert_eq!((records(&all.status()).len(), stopped()), (2, 2));
    let named = json!({"action": "pod-freeze", "containerNames": ["c1"]});
    let one = namespace.inject_kind("PodChaos", "one", &["redis"], named);
    all.remove();
    assert_eq!((&*redis(&pod, REDIS_PORT, "PING"), stopped()), ("+PONG", 1));
    one.remove();
    assert_eq!((&*redis(&pod, 6380, "PING"), stopped()), ("+PONG", 0));
}
