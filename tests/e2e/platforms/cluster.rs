//! The table on plain pods, in a sandbox with another Kubernetes, runtime or kube-proxy mode.

use serde_json::json;

use super::scene::{Path, Scene, on_node};
use super::table::{Limit, Platform};
use crate::harness::{Namespace, check, eventually, merged, named};

const MASQUERADE: &[Limit] = &[
    Limit {
        faults: &["delay from"],
        misses: &[Path::Service],
        words: "if the cluster masquerades",
    },
    Limit {
        faults: &["one of two backends"],
        misses: &[Path::Shared],
        words: "wherever the cluster rewrites its source address",
    },
];

#[test]
#[ignore = "make test-platforms runs it"]
fn plain_pods() {
    let masquerades =
        std::env::var("SANDBOX_PROXY_FLAG").is_ok_and(|flag| flag == "--masquerade-all");
    let scene = Scene::new(Namespace::new(), "plain", [1, 2]);
    let limits = if masquerades { MASQUERADE } else { &[] };
    Platform {
        limits,
        ..Platform::default()
    }
    .run(&scene);
    assert_container_faults_work(&scene);
}

/// These faults find a container by its cgroup, which differs between runtimes and drivers.
pub fn assert_container_faults_work(scene: &Scene) {
    let uid = scene.spare.uid.replace('-', ".");
    let workers = || {
        let script = format!(
            "for pid in $(grep -ls {uid} /proc/[0-9]*/cgroup | cut -d/ -f3); do readlink /proc/$pid/exe || true; done"
        );
        on_node(&scene.inspectors[1], &script)
            .matches("chaos-daemon")
            .count()
    };
    let load = json!({"stressors": {"cpu": {"workers": 1, "load": 10}}});
    let stress = scene
        .namespace
        .inject_kind("StressChaos", "stress", &["spare"], load);
    assert_eq!(workers(), 1);
    stress.remove();
    assert_eq!(workers(), 0);

    let kill = json!({"action": "container-kill", "containerNames": ["app"]});
    scene
        .namespace
        .create("PodChaos", "kill", merged(named(&["spare"]), kill));
    eventually("a restart", || {
        check(scene.spare.restarts(), |restarts| *restarts == [1])
    });
    assert_eq!(scene.other.restarts(), [0]);
}
