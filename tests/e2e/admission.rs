//! What `kubectl apply` and `faultline validate` take and refuse, and what becomes of a bad object that got in.

use faultline_probe::Stream;
use serde_json::{Value, json};

use crate::{
    harness::{Namespace, Object, assert_delays, eventually, merged, named, run},
    network::delay,
};

/// What the API server says, and then what `faultline validate` says.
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
    let kill = (
        "PodChaos",
        "podChaos",
        json!({"action": "pod-kill", "mode": "one", "selector": {}}),
    );
    let slow = (
        "NetworkChaos",
        "networkChaos",
        delay(1, json!({"mode": "one", "selector": {}})),
    );
    let one = json!({"mode": "one", "selector": {}});
    let stress = ("StressChaos", "stressChaos", one.clone());
    let dns = (
        "DNSChaos",
        "dnsChaos",
        merged(one.clone(), json!({"action": "error"})),
    );
    let http = (
        "HTTPChaos",
        "httpChaos",
        merged(one, json!({"target": "Request", "port": 80})),
    );
    for ((kind, template, base), change, field, fix) in [
        (
            &kill,
            json!({"duration": "5 minutes"}),
            "duration",
            "such as 30s",
        ),
        (&kill, json!({"duration": ""}), "duration", "such as 30s"),
        (
            &kill,
            json!({"duration": "9999999h"}),
            "duration",
            "such as 30s",
        ),
        (
            &kill,
            json!({"mode": "fixed"}),
            "value",
            "needs a value of at least 1",
        ),
        (
            &kill,
            json!({"mode": "fixed", "value": 0}),
            "value",
            "needs a value of at least 1",
        ),
        (
            &kill,
            json!({"mode": "fixed-percent", "value": "150"}),
            "value",
            "from 1 to 100",
        ),
        (
            &kill,
            json!({"mode": "random-max-percent", "value": "50%"}),
            "value",
            "no % sign",
        ),
        (
            &kill,
            json!({"action": "container-kill"}),
            "containerNames",
            "containerNames: [app]",
        ),
        (
            &kill,
            json!({"action": "pod-failure", "respectDisruptionBudget": true}),
            "respectDisruptionBudget",
            "only pod-kill",
        ),
        (
            &kill,
            json!({"selector": {"labelSelectors": {"app": "x".repeat(100_000)}}}),
            "selector.labelSelectors.app",
            "63",
        ),
        (
            &slow,
            json!({"externalTargets": vec!["a"; 1025]}),
            "externalTargets",
            "at most 1024",
        ),
        (
            &kill,
            json!({"followPods": true}),
            "followPods",
            "remove followPods",
        ),
        (
            &kill,
            json!({"scheduler": {"cron": "@hourly"}}),
            "scheduler",
            "kind Schedule",
        ),
        (
            &kill,
            json!({"remoteCluster": "east"}),
            "remoteCluster",
            "install Faultline there",
        ),
        (
            &kill,
            json!({"selector": {"fieldSelectors": {"spec.node": "a"}}}),
            "selector.fieldSelectors",
            "spec.nodeName",
        ),
        (
            &kill,
            json!({"selector": {"labelSelector": {"a": "b"}}}),
            "selector.labelSelector",
            "unknown field",
        ),
        (&stress, json!({}), "stressors", "at least one worker"),
        (
            &stress,
            json!({"stressngStressors": "--cpu 1 --io 2"}),
            "stressngStressors",
            "the only options are --cpu",
        ),
        (
            &stress,
            json!({"stressors": {"memory": {"workers": 1, "size": "150%"}}}),
            "stressors.memory.size",
            "such as 256MB",
        ),
        (
            &dns,
            json!({"action": "delay"}),
            "delay",
            "such as delay: 2s",
        ),
        (
            &dns,
            json!({"patterns": ["https://a"]}),
            "patterns[0]",
            "must be a host name",
        ),
        (&http, json!({"method": "get"}), "method", "in capitals"),
        (
            &http,
            json!({"replace": {"method": "put"}}),
            "replace.method",
            "in capitals",
        ),
        (
            &slow,
            json!({"device": "my interface"}),
            "device",
            "such as eth0",
        ),
        (
            &slow,
            json!({"targetDevice": "a/b"}),
            "targetDevice",
            "such as eth0",
        ),
        (
            &http,
            json!({"replace": {"body": "{}"}}),
            "replace.body",
            "must be base64",
        ),
        (
            &slow,
            json!({"action": "loss"}),
            "loss",
            "needs its parameters, such as loss:",
        ),
        (
            &slow,
            json!({"loss": {"loss": "100.5"}}),
            "loss.loss",
            "from 0 to 100",
        ),
        (
            &slow,
            json!({"loss": {"loss": 101}}),
            "loss.loss",
            "from 0 to 100",
        ),
        (
            &slow,
            json!({"delay": {"latency": "100"}}),
            "delay.latency",
            "such as 100ms",
        ),
        (
            &slow,
            json!({"rate": {"rate": "10mb"}}),
            "rate.rate",
            "such as 10mbit",
        ),
        (
            &slow,
            json!({"externalTargets": ["https://example.com/"]}),
            "externalTargets[0]",
            "no scheme or path",
        ),
        (
            &slow,
            json!({"target": {"mode": "fixed", "selector": {}}}),
            "target.value",
            "needs a value of at least 1",
        ),
    ] {
        let spec = merged(base.clone(), change);
        assert_refused(
            dry_run(&namespace, kind, spec.clone()),
            &format!("spec.{field}"),
            fix,
        );
        let schedule = json!({"schedule": "@hourly", "type": kind, *template: spec});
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
    let typed = json!({"mode": "fixed-percent", "value": 50, "action": "loss", "loss": {"loss": 25}, "device": "eth0@if23"});
    let lossy = namespace.inject("lossy", &["a", "b"], typed);
    let mut losses = [&a, &b].map(|pod| pod.send(&target.address(), Stream::of(2000, 2000)).loss());
    losses.sort_by(f64::total_cmp);
    assert!(
        losses[0] == 0.0 && (0.2..0.3).contains(&losses[1]),
        "{losses:?}"
    );
    lossy.remove();

    // The unit is tc's: 20 KiB a second, so ten packets of 1 KiB take half a second.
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
            json!({"schedule": "@hourly", "type": "PodChaos", "podChaos": merged(named(&["a"]), json!({"action": "pod-kill"}))}),
            change,
        )
    };
    // A rule in CEL has one message, where the parser can say more.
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
    // Stored under a looser schema, as another operator's CRD would have allowed.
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
        broken.try_create(
            json!({"spec": merged(named(&["source"]), json!({"action": "delay", "delay": {"latency": [1]}}))}),
        )
    });
    crd.patch(&json!({"spec": {"versions": strict}}));

    assert!(
        broken.wait_for_phase("Failed")["message"]
            .as_str()
            .unwrap()
            .starts_with("spec.delay.latency:")
    );
    // A new controller has to list it too.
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
