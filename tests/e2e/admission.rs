//! What `kubectl apply` and `faultline validate` accept and refuse, and what becomes of an invalid
//! object that was stored anyway.

mod invalid_specs;

use faultline_probe::Stream;
use serde_json::{Value, json};

use crate::harness::{Namespace, Object, assert_delays, eventually, merged, named, run};
use crate::network::delay;

/// Returns the result of a server-side dry run, and then that of `faultline validate`.
fn dry_run(namespace: &Namespace, kind: &str, spec: Value) -> [Result<String, String>; 2] {
    let manifest = namespace.manifest(kind, "x", spec);
    let offline = namespace.faultline("validate -f -", &manifest);
    [
        namespace.kubectl(&["apply", "--dry-run=server", "-f", "-"], &manifest),
        if offline.code == 0 {
            Ok(offline.out)
        } else {
            Err(offline.out)
        },
    ]
}

#[track_caller]
fn assert_refused(
    results: impl IntoIterator<Item = Result<String, String>>,
    field: &str,
    fix: &str,
) {
    for result in results {
        let error = result.expect_err(field);
        assert!(
            error.contains(field) && error.contains(fix),
            "expected {field} and {fix:?} in {error}"
        );
    }
}

#[test]
fn a_bad_experiment_is_refused_with_the_field_and_the_fix_also_inside_a_schedule() {
    let namespace = Namespace::new();
    for ((kind, template, base), change, field, fix) in invalid_specs::all() {
        let spec = merged(base, change);
        assert_refused(
            dry_run(&namespace, kind, spec.clone()),
            &format!("spec.{field}"),
            fix,
        );
        let schedule = json!({"schedule": "@hourly", "type": kind, template: spec});
        assert_refused(
            dry_run(&namespace, "Schedule", schedule),
            &format!("spec.{template}.{field}"),
            fix,
        );
    }
}

#[test]
fn values_as_people_type_them_mean_what_they_meant() {
    let namespace = Namespace::new();
    let [a, b, target] = namespace.pods([("a", 1), ("b", 1), ("target", 2)]);
    let typed = json!({
        "mode": "fixed-percent",
        "value": 50,
        "action": "loss",
        "loss": {"loss": 25},
        "device": "eth0@if23",
    });
    let lossy = namespace.inject("lossy", &["a", "b"], typed);
    let mut losses = [&a, &b].map(|pod| pod.send(&target.address(), Stream::of(2000, 2000)).loss());
    losses.sort_by(f64::total_cmp);
    assert!(
        losses[0] == 0.0 && (0.2..0.3).contains(&losses[1]),
        "{losses:?}"
    );
    lossy.remove();

    // As in tc, `20 kbps` means 20 KiB a second, so ten packets of 1 KiB take half a second.
    namespace.inject(
        "narrow",
        &["a"],
        json!({"action": "netem", "rate": {"rate": "20 kbps"}}),
    );
    let echoes = a.send(
        &target.address(),
        Stream {
            bytes: 982,
            ..Stream::of(10, 1000)
        },
    );
    assert!(
        (440.0..560.0).contains(&echoes.replies[9].out_ms),
        "{echoes:?}"
    );
}

#[test]
fn a_bad_timetable_is_refused_or_else_reported_with_nothing_run() {
    let namespace = Namespace::new();
    let with = |change| {
        merged(
            json!({
                "schedule": "@hourly",
                "type": "PodChaos",
                "podChaos": merged(named(&["a"]), json!({"action": "pod-kill"})),
            }),
            change,
        )
    };
    // A CEL rule has one fixed message, so the parser in `validate` can suggest a more exact fix.
    for (change, field, fix, parsers_fix) in [
        (
            json!({"schedule": "* * * *"}),
            "spec.schedule",
            "five cron fields",
            None,
        ),
        (
            json!({"schedule": "61 * * * *"}),
            "spec.schedule",
            "minute 0-59",
            Some("a value from 0 to 59"),
        ),
        (
            json!({"schedule": "@every 1d"}),
            "spec.schedule",
            "@every 90s",
            Some("such as 30s"),
        ),
        (
            json!({"schedule": "CRON_TZ=Mars/Olympus @daily"}),
            "spec.schedule",
            "an IANA name",
            None,
        ),
        (
            json!({"timeZone": "CEST"}),
            "spec.timeZone",
            "an IANA name",
            None,
        ),
        (
            json!({"schedule": "TZ=UTC @daily", "timeZone": "UTC"}),
            "spec.timeZone",
            "not in both",
            None,
        ),
        (
            json!({"type": "NetworkChaos"}),
            "spec.networkChaos",
            "needs the experiment's spec",
            None,
        ),
    ] {
        let [cluster, offline] = dry_run(&namespace, "Schedule", with(change));
        assert_refused([cluster], field, fix);
        assert_refused([offline], field, parsers_fix.unwrap_or(fix));
    }
    for schedule in [
        "*/5 * * * * *",
        "CRON_TZ=Pacific/Auckland 0 9-16 ? Jan-jun,12 MON-FRI,7",
        "@every 1h30m",
        " 05  4 * * * ",
    ] {
        for result in dry_run(&namespace, "Schedule", with(json!({"schedule": schedule}))) {
            result.unwrap();
        }
    }
    let backwards = namespace.create(
        "Schedule",
        "backwards",
        with(json!({"schedule": "59-1 * * * * *"})),
    );
    assert!(
        backwards.wait_for_phase("Failed")["message"]
            .as_str()
            .unwrap()
            .starts_with("spec.schedule: the second \"59-1\" must be")
    );
    assert_eq!(namespace.list("PodChaos"), [Value::Null; 0]);
}

#[test]
fn what_an_experiment_aims_at_cannot_be_edited() {
    let namespace = Namespace::new();
    let chaos = namespace.create(
        "NetworkChaos",
        "slow",
        merged(named(&["a"]), delay(1, json!({"target": named(&["b"])}))),
    );
    for (field, value) in [
        ("action", json!("netem")),
        ("mode", json!("one")),
        ("selector", named(&["c"])["selector"].take()),
        ("selector", json!({"namespaces": ["kube-system"]})),
        ("target", json!(null)),
        ("direction", json!("both")),
        ("externalTargets", json!(["192.0.2.1"])),
    ] {
        let result = chaos
            .try_patch(&json!({"spec": {field: value}}))
            .map(|()| String::new());
        assert_refused([result], &format!("spec.{field}"), "create a new one");
    }
    chaos.patch(&json!({"spec": {"duration": "1m", "delay": {"latency": "2ms"}}}));
}

#[test]
fn one_unreadable_stored_object_stalls_no_other() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    // The object is stored under a looser schema, as another operator's CRD would have allowed.
    let crd = Object::new(
        "",
        "CustomResourceDefinition",
        "networkchaos.chaos-mesh.org",
    );
    let strict = crd.get().unwrap()["spec"]["versions"].take();
    let mut loose = strict.clone();
    loose[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["delay"] =
        json!({"x-kubernetes-preserve-unknown-fields": true, "type": "object"});
    crd.patch(&json!({"spec": {"versions": loose}}));
    let broken = namespace.object("NetworkChaos", "broken");
    eventually("the looser schema", || {
        broken.try_create(json!({
            "spec": merged(
                named(&["source"]),
                json!({"action": "delay", "delay": {"latency": [1]}}),
            ),
        }))
    });
    // The status must be stored first. Under the strict schema, the API server refuses every write
    // to this object, since a rule cannot be evaluated on a list.
    let status = broken.wait_for_phase("Failed");
    crd.patch(&json!({"spec": {"versions": strict}}));

    assert!(
        status["message"]
            .as_str()
            .unwrap()
            .starts_with("spec.delay.latency:")
    );
    // The controllers are restarted, since the unreadable object must not break a first listing.
    namespace
        .kubectl(
            &[
                "delete",
                "pod",
                "--namespace=faultline",
                "--selector=app.kubernetes.io/component=controller",
            ],
            "",
        )
        .unwrap();
    namespace.inject("sound", &["source"], delay(50, json!({})));
    assert_delays(&source.ping(&target.address()), 50, 0);
    broken.remove();
}

#[test]
fn the_image_has_no_shell() {
    let error = run(
        "kubectl",
        &[
            "exec",
            "--namespace=faultline",
            "daemonset/faultline-daemon",
            "--",
            "/bin/sh",
            "-c",
            "true",
        ],
        "",
    )
    .unwrap_err();
    assert!(error.contains("no such file"), "{error}");
}
