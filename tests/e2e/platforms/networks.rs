//! The table under each CNI's links and routes, and under each stand-in, on the two usual nodes.

use faultline_probe::mesh::Mode;
use serde_json::{Value, json};

use super::faults::Dialling;
use super::scene::{Path, Scene};
use super::stand_ins;
use super::table::{Limit, Platform};
use crate::harness::cli::CliOutput;
use crate::harness::{Namespace, Object, Release, merged, named, records, run};

fn scene(shape: &str) -> Scene {
    Scene::new(Namespace::new(), shape, [1, 2])
}

fn dialling(dialling: Dialling) -> Platform<'static> {
    Platform {
        dialling,
        limits: &[],
    }
}

#[test]
#[ignore = "make test-platforms runs it"]
fn calicos_routes() {
    Platform::default().run(&scene("calico"));
}

#[test]
#[ignore = "make test-platforms runs it"]
fn the_aws_cnis_routes() {
    Platform::default().run(&scene("aws"));
}

#[test]
#[ignore = "make test-platforms runs it"]
fn macvlan() {
    Platform::default().run(&scene("macvlan"));
}

#[test]
#[ignore = "make test-platforms runs it"]
fn ciliums_routes_with_socket_load_balancing() {
    let scene = scene("cilium");
    let _programs = stand_ins::balance_at_socket(&scene);
    dialling(Dialling::Backend).run(&scene);
}

#[test]
#[ignore = "make test-platforms runs it"]
fn calicos_ebpf_mode() {
    calico_ebpf(&scene("calico"));
}

fn calico_ebpf(scene: &Scene) {
    let _programs = (
        stand_ins::balance_at_socket(scene),
        stand_ins::redirect_to_peers(scene),
    );
    dialling(Dialling::Backend).run(scene);
}

#[test]
#[ignore = "make test-platforms runs it"]
fn a_sidecar_with_and_without_dns_capture() {
    for captures_dns in [false, true] {
        let scene = scene("plain");
        stand_ins::join_mesh(&scene, Mode::Sidecar, captures_dns);
        dialling(Dialling::Sidecar).run(&scene);
    }
}

#[test]
#[ignore = "make test-platforms runs it"]
fn istios_ambient_mode() {
    ambient(&scene("plain"));
}

fn ambient(scene: &Scene) {
    let _probes = stand_ins::rewrite_probes(scene);
    stand_ins::join_mesh(scene, Mode::Ambient, true);
    Platform::default().run(scene);
}

#[test]
#[ignore = "make test-platforms runs it"]
fn a_second_network() {
    let mut scene = scene("plain");
    stand_ins::add_second_network(&mut scene);
    let limits = &[Limit {
        faults: &[
            "delay to",
            "delay from",
            "stacked delays",
            "partition",
            "reject",
        ],
        misses: &[Path::SecondNetwork],
        words: "does not cover the second network",
    }];
    Platform {
        limits,
        ..Platform::default()
    }
    .run(&scene);
}

#[test]
#[ignore = "make test-platforms runs it"]
fn a_kernel_with_no_netdev_tables() {
    let namespace = Namespace::exclusive();
    let _release = Release::restore_on_drop(&namespace);
    let patch = |operation: Value| {
        let daemons = ["-n", "faultline", "daemonset/faultline-daemon"];
        run(
            "kubectl",
            &[
                &[
                    "patch",
                    "--type=json",
                    "-p",
                    &json!([operation]).to_string(),
                ],
                &daemons[..],
            ]
            .concat(),
            "",
        )
        .unwrap();
        run(
            "kubectl",
            &[&["rollout", "status"], &daemons[..]].concat(),
            "",
        )
        .unwrap();
    };
    let first_flag = "/spec/template/spec/containers/0/args/0";
    patch(json!({"op": "add", "path": first_flag, "value": "--without=netdev-tables"}));
    let scene = |shape| Scene::new(namespace.sibling(), shape, [1, 2]);
    std::thread::scope(|scope| {
        scope.spawn(|| Platform::default().run(&scene("plain")));
        scope.spawn(|| calico_ebpf(&scene("calico")));
        scope.spawn(|| ambient(&scene("plain")));
    });
    patch(json!({"op": "remove", "path": first_flag}));
}

#[test]
#[ignore = "make test-platforms runs it"]
fn a_runtime_with_its_own_kernel_is_refused_or_warned_of_by_name() {
    let namespace = Namespace::new();
    // No such runtime can be installed, and only the name tells the controller.
    Object::new("", "RuntimeClass", "gvisor").create(json!({"handler": "runc"}));
    namespace.custom_pods([("web", 1, json!({"runtimeClassName": "gvisor"}))]);
    for (kind, spec) in [
        ("DNSChaos", json!({"action": "error"})),
        (
            "HTTPChaos",
            json!({"target": "Request", "port": 80, "abort": true}),
        ),
        (
            "PodChaos",
            json!({"action": "container-kill", "containerNames": ["app"]}),
        ),
        ("StressChaos", json!({"stressors": {"cpu": {"workers": 1}}})),
    ] {
        namespace
            .create(kind, "fault", merged(named(&["web"]), spec))
            .wait("to refuse the pod", |status| {
                records(status).iter().any(|record| {
                    record["lastError"]
                        .to_string()
                        .contains("RuntimeClass gvisor")
                })
            });
    }
    let partition = namespace.inject("cut", &["web"], json!({"action": "partition"}));
    assert!(
        partition.status()["warnings"]
            .to_string()
            .contains("RuntimeClass gvisor")
    );
}

#[test]
#[ignore = "make test-platforms runs it"]
fn doctor_measures_every_fault_in_a_namespace_with_a_mesh() {
    for mode in [Mode::Sidecar, Mode::Ambient] {
        let namespace = Namespace::exclusive();
        let doctor = namespace.start_faultline("doctor --probe", "");
        stand_ins::join_probe_pods_to_mesh(&namespace, mode);
        let subjects = [
            "Delay",
            "Incoming delay",
            "Partition",
            "Service",
            "HTTP on a server",
            "HTTP on a client",
            "DNS",
            "Recovery",
        ];
        let lines = subjects.map(|subject| format!("OK {subject}"));
        CliOutput::wait_for(doctor).says(0, &lines.each_ref().map(String::as_str));
    }
}
