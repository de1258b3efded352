//! The `halt` subcommand, which is the emergency stop.

use serde_json::json;

use crate::harness::cli::faultline;
use crate::harness::{
    Namespace, Object, PING, Pod, Release, ScaledToZero, assert_delays, check, eventually, helm,
    merged, named,
};
use crate::network::delay;

/// Pods under a delay and a pod-failure. Dropping this lifts the emergency stop.
struct Fixture {
    web: Pod,
    db: Pod,
    victim: Pod,
    experiments: [Object; 2],
}

impl Fixture {
    fn new(namespace: &Namespace) -> Self {
        let [web, db, victim] = namespace.pods([("web", 1), ("db", 2), ("victim", 1)]);
        let slow = namespace.inject("slow", &["web"], delay(50, json!({})));
        let failure = namespace.create(
            "PodChaos",
            "fail",
            merged(named(&["victim"]), json!({"action": "pod-failure"})),
        );
        failure.wait_for_phase("Running");
        Self {
            web,
            db,
            victim,
            experiments: [slow, failure],
        }
    }

    #[track_caller]
    fn assert_recovered(&self) {
        assert_delays(&self.web.send_directly(&self.db.address(), PING), 0, 0);
        assert_eq!(
            self.victim.object.get().unwrap()["spec"]["containers"][0]["image"],
            "sandbox.local/workload:1"
        );
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        Object::new("faultline", "ConfigMap", "faultline-halt").delete();
    }
}

#[test]
fn halt_returns_once_everything_is_recovered_and_lift_resumes_it() {
    let namespace = Namespace::exclusive();
    let fixture = Fixture::new(&namespace);
    let recovered = ["networkchaos/slow", "podchaos/fail"]
        .map(|name| format!("Recovered {name} in {}", namespace.name));
    faultline(&["halt", "--reason", "a drill"], "")
        .says(0, &[&recovered[0], &recovered[1], "Nothing is in force"]);
    fixture.assert_recovered();
    namespace
        .faultline("status", "")
        .says(0, &["The emergency stop is on.", "(a drill)"]);
    namespace
        .faultline("halt", "")
        .says(2, &["covers the whole cluster"]);
    faultline(&["halt"], "").says(0, &["Nothing is in force"]);

    faultline(&["halt", "--lift"], "").says(0, &["is lifted"]);
    fixture.experiments[0].wait_for_phase("Running");
    assert_delays(&fixture.web.ping(&fixture.db.address()), 50, 0);
}

#[test]
fn after_a_removal_without_hooks_halt_restores_failed_pods() {
    let namespace = Namespace::exclusive();
    let _release = Release::restore_on_drop(&namespace);
    let fixture = Fixture::new(&namespace);
    helm(&["uninstall", "faultline", "--no-hooks", "--wait"]).unwrap();
    eventually("Faultline's pods to go", || {
        check(Object::new("faultline", "Pod", "").list().len(), |pods| {
            *pods == 0
        })
    });
    faultline(&["halt"], "").says(
        0,
        &[
            "/victim its images are restored",
            "Faultline is not installed",
        ],
    );
    fixture.assert_recovered();
    fixture.experiments.iter().for_each(Object::delete);
}

#[test]
fn with_no_controller_halt_restores_failed_pods_and_waits_out_the_lease() {
    let namespace = Namespace::exclusive();
    let _release = Release::with_flags(&namespace, &["--set=lease=10s"]);
    let fixture = Fixture::new(&namespace);
    let stopped = ScaledToZero::new();
    let restored = format!(
        "Recovered pod {}/victim its images are restored",
        namespace.name
    );
    faultline(&["halt", "--timeout=0s"], "").says(
        1,
        &[
            &restored,
            "it ends with its lease, within",
            "may still be in force",
        ],
    );
    namespace
        .faultline("status", "")
        .says(0, &["no controller is at work"]);
    faultline(&["doctor"], "").says(1, &["Problem Controllers 0 of 0", "Warning Emergency stop"]);
    faultline(&["halt"], "").says(0, &["its lease has run out", "Nothing is in force"]);
    fixture.assert_recovered();

    drop(stopped);
    fixture
        .experiments
        .iter()
        .for_each(|chaos| _ = chaos.wait_for_phase("Paused"));
    fixture.assert_recovered();
}
