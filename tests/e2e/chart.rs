//! The chart as GitOps tools and platform teams use it, and its certificates.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose as Purpose, IsCa, KeyPair,
};
use serde_json::json;

use crate::harness::{
    CHART, Namespace, Object, Pod, Release, assert_delays, check, eventually, helm, leader,
    records, run, sandbox_state,
};
use crate::network::delay;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const REGISTRY: &str = "10.77.0.1:5000";

fn render(flags: &[&str]) -> Result<String, String> {
    helm(
        &[
            &["template", "faultline", CHART, "--kube-version=1.30.0"],
            flags,
        ]
        .concat(),
    )
}

#[test]
fn two_renders_are_identical_and_the_api_server_takes_the_options() {
    let namespace = Namespace::new();
    let options = [
        "--set=networkPolicy.enabled=true,serviceMonitor.enabled=true,\
         daemon.priorityClassName=system-node-critical",
    ];
    let rendered = render(&options).unwrap();
    assert_eq!(rendered, render(&options).unwrap());
    // The test uses client-side apply, which must fit a copy of each CRD into an annotation of
    // limited size.
    let (monitors, known): (Vec<&str>, Vec<&str>) = rendered
        .split("\n---\n")
        .partition(|object| object.contains("kind: ServiceMonitor"));
    let applied = namespace
        .kubectl(
            &[
                "apply",
                "--namespace=faultline",
                "--dry-run=server",
                "-f",
                "-",
            ],
            &known.join("\n---\n"),
        )
        .unwrap();
    assert!(
        monitors.len() == 1
            && applied.contains("networkpolicy")
            && applied.contains("schedules.chaos-mesh.org"),
        "{applied}"
    );
}

#[test]
fn values_that_would_leave_a_cluster_unguarded_are_refused() {
    for (flag, reason) in [
        ("--kube-version=1.29.9", "kubeVersion"),
        (
            "--set=controllerManager.targetNamespace=shop",
            "also set clusterScoped=false",
        ),
        (
            "--set=controllerManager.allowHostNetworkTesting=true",
            "allowHostNetworkTesting",
        ),
        ("--set=enableFilterNamespace=true", "enableFilterNamespace"),
        ("--set=safety.maxDuration=1d", "maxDuration"),
        ("--set=tls.daemonSecret=own", "Set both"),
    ] {
        let error = render(&[flag]).expect_err(flag);
        assert!(error.contains(reason), "{flag}: {error}");
    }
}

struct Registry(Child);

impl Registry {
    fn start() -> Self {
        let config = sandbox_state().join("registry.yaml");
        let storage = sandbox_state().join("registry");
        let settings = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": storage}},
            "http": {"addr": REGISTRY},
        });
        fs::write(&config, settings.to_string()).unwrap();
        let registry = Self(
            Command::new("docker-registry")
                .arg("serve")
                .arg(config)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("the registry", || {
            TcpStream::connect(REGISTRY).map_err(|error| error.to_string())
        });
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Issues a certificate and stores it in the Secret `secret`, replacing any of that name.
fn store_certificate(
    authority: &CertifiedIssuer<KeyPair>,
    secret: &str,
    name: &str,
    purpose: Purpose,
) {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    let key = KeyPair::generate().unwrap();
    params.extended_key_usages = vec![purpose];
    let files = json!({
        "ca.crt": authority.pem(),
        "tls.crt": params.signed_by(&key, authority).unwrap().pem(),
        "tls.key": key.serialize_pem(),
    });
    let secret = Object::new("faultline", "Secret", secret);
    secret.remove();
    secret.create(json!({"type": "kubernetes.io/tls", "stringData": files}));
}

#[test]
fn the_packaged_chart_installs_with_a_pulled_image_and_the_users_own_certificates() {
    let namespace = Namespace::exclusive();
    let _registry = Registry::start();
    let image = format!("IMAGE={REGISTRY}/faultline:pushed");
    run(
        "make",
        &[
            "-C",
            ROOT,
            "--assume-old=image",
            "push",
            &image,
            "PUSH_FLAGS=--tls-verify=false",
        ],
        "",
    )
    .unwrap();
    let digest = fs::read_to_string(format!("{ROOT}/target/image.digest")).unwrap();
    let packaged = helm(&[
        "package",
        CHART,
        "--destination",
        sandbox_state().to_str().unwrap(),
    ])
    .unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "company CA");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    store_certificate(
        &authority,
        "own-client",
        "controller.faultline",
        Purpose::ClientAuth,
    );
    store_certificate(
        &authority,
        "own-server",
        "chaos-daemon.faultline",
        Purpose::ServerAuth,
    );

    let _release = Release::restore_on_drop(&namespace);
    helm(&["uninstall", "faultline", "--wait"]).unwrap();
    let pulled = format!(
        "--set=image.repository={REGISTRY}/faultline,image.tag=pushed,\
         image.digest={digest},image.pullPolicy=Always"
    );
    let archive = packaged.split_whitespace().last().unwrap();
    Release::install(
        archive,
        &[
            &pulled,
            "--set=tls.controllerSecret=own-client,tls.daemonSecret=own-server",
        ],
    )
    .unwrap();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    namespace.inject("slow", &["source"], delay(50, json!({})));
    assert_delays(&source.ping(&target.address()), 50, 0);
    assert!(
        Pod::daemon(1).object.status()["containerStatuses"][0]["imageID"]
            .as_str()
            .unwrap()
            .ends_with(&digest)
    );
    assert_eq!(
        Object::new("faultline", "Secret", "faultline-ca").get(),
        None
    );
}

#[test]
fn certificates_rotate_with_no_restart_and_no_gap() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("slow", &["source"], delay(50, json!({})));
    let daemon = Pod::daemon(1);
    let mounted = || {
        fs::read(format!(
            "/proc/{}/root/etc/faultline/tls/tls.crt",
            daemon.main_process()
        ))
        .unwrap()
    };
    let before = (daemon.restarts(), leader());
    // After two rotations, neither side trusts the certificate that the other started with.
    for _ in 0..2 {
        let old = mounted();
        Object::new("faultline", "Secret", "faultline-ca")
            .patch(&json!({"data": {"rotated-at": null}}));
        eventually("the new certificate", || {
            // A change to a pod makes the kubelet refresh its volumes at once. Otherwise that takes
            // up to a minute.
            for node in [1, 2] {
                Pod::daemon(node).object.patch(&json!({
                    "metadata": {"annotations": {"refresh": fastrand::u32(..).to_string()}},
                }));
            }
            check(mounted() != old, |changed| *changed)
        });
        namespace
            .inject("proof", &["target"], delay(1, json!({})))
            .remove();
        std::thread::sleep(std::time::Duration::from_secs(3));
    }
    assert_eq!((daemon.restarts(), leader()), before);
    assert_eq!(
        records(&chaos.status())[0]["events"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_delays(&source.ping(&target.address()), 50, 0);
}

/// Returns the pod spec of the rendered object of this kind.
fn pod_of(kind: &str, flags: &[&str]) -> serde_json::Value {
    let rendered = render(flags).unwrap();
    let mut objects = rendered.split("\n---\n");
    let object = objects.find(|object| object.contains(&format!("\nkind: {kind}\n")));
    let parsed = run(
        "kubectl",
        &["create", "--dry-run=client", "-ojson", "-f", "-"],
        object.unwrap(),
    );
    parsed.unwrap().parse::<serde_json::Value>().unwrap()["spec"]["template"]["spec"].take()
}

#[test]
fn on_openshift_no_user_is_fixed_and_only_the_daemon_may_be_privileged() {
    let _namespace = Namespace::new();
    let openshift = ["--api-versions=security.openshift.io/v1"];
    for kind in ["Deployment", "Job"] {
        assert_eq!(pod_of(kind, &[])["securityContext"]["runAsUser"], 65532);
        let context = &pod_of(kind, &openshift)["securityContext"];
        assert!(context["runAsUser"].is_null() && context["runAsNonRoot"] == true);
    }
    assert_eq!(
        pod_of("DaemonSet", &openshift)["serviceAccountName"],
        "faultline-daemon"
    );
    for (flags, count) in [(&[][..], 0), (&openshift, 1)] {
        assert_eq!(
            render(flags)
                .unwrap()
                .matches("securitycontextconstraints")
                .count(),
            count
        );
    }
    let own = ["--set=controller.podSecurityContext.runAsUser=1234"];
    let context = &pod_of("Deployment", &own)["securityContext"];
    assert!(context["runAsUser"] == 1234 && context["runAsNonRoot"] == true);
}

#[test]
fn the_daemon_stays_off_virtual_nodes_whatever_affinity_it_is_given() {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let _namespace = Namespace::new();
    let term = |key| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]});
    let affinity =
        json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term("a"), term("b")]}}});
    let own = format!("--set-json=daemon.affinity={affinity}");
    for (flags, expected) in [(&[][..], &[2][..]), (&[&*own], &[3, 3])] {
        let pod = pod_of("DaemonSet", flags);
        let terms = pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
            .as_array()
            .unwrap();
        let counts = terms
            .iter()
            .map(|term| term["matchExpressions"].as_array().unwrap().len());
        assert_eq!(counts.collect::<Vec<_>>(), expected);
        for term in terms.iter().map(ToString::to_string) {
            assert!(
                term.contains("fargate") && term.contains("virtual-kubelet"),
                "{term}"
            );
        }
    }
    let daemon = Pod::daemon(1).object.get().unwrap();
    assert_eq!(daemon["spec"]["priority"], 1_000_000_000);
    assert_eq!(daemon["spec"]["preemptionPolicy"], "Never");
}
