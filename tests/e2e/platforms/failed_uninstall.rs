//! The pre-delete Job where no removal is under way, and the documented ways out of a failed one.

use serde_json::{Value, json};

use crate::harness::cli::faultline;
use crate::harness::{
    CHART, Namespace, Object, Release, assert_delays, check, eventually, helm, run,
};
use crate::network::delay;

fn job() -> Object {
    Object::new("faultline", "Job", "faultline-pre-delete")
}

fn kubectl(line: &str, input: &str) -> String {
    let words: Vec<&str> = line.split(' ').chain(["--namespace=faultline"]).collect();
    run("kubectl", &words, input).unwrap()
}

/// Upgrades to an image that the nodes lack, and then fails to uninstall. Returns the revision.
fn fail_to_uninstall() -> String {
    let missing = "--set=image.tag=missing,image.pullPolicy=Never";
    helm(&["upgrade", "faultline", CHART, missing]).unwrap();
    helm(&["uninstall", "faultline", "--timeout=5s"]).unwrap_err();
    let status: Value = helm(&["status", "faultline", "-ojson"])
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(status["info"]["status"], "uninstalling");
    status["version"].to_string()
}

/// Gives the stuck Job's pod an image that exists, as a registry that came back would.
fn unstick_job() {
    let image = concat!("localhost/faultline:", env!("CARGO_PKG_VERSION"));
    let selector = "--selector=app.kubernetes.io/component=pre-delete";
    kubectl(&format!("set image pods {selector} pre-delete={image}"), "");
}

#[track_caller]
fn assert_job_does_nothing(words: &str) {
    job().wait("its end", |status| status["succeeded"] == 1);
    let log = kubectl("logs --selector=app.kubernetes.io/component=pre-delete", "");
    assert!(log.contains(words), "{log}");
    let controller = Object::new("faultline", "Deployment", "faultline-controller");
    assert_eq!(controller.get().unwrap()["spec"]["replicas"], 2);
}

#[test]
#[ignore = "make test-platforms runs it"]
fn a_rollback_keeps_faultline_and_disarms_the_job() {
    let namespace = Namespace::exclusive();
    let revision = fail_to_uninstall();
    helm(&["rollback", "faultline", &revision]).unwrap();
    Release::install(CHART, &[]).unwrap();
    unstick_job();
    assert_job_does_nothing("has been given up");
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    namespace.inject("slow", &["source"], delay(50, json!({})));
    assert_delays(&source.ping(&target.address()), 50, 0);
}

#[test]
#[ignore = "make test-platforms runs it"]
fn a_job_that_outlives_its_release_spares_the_next() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let slow = namespace.inject("slow", &["source"], delay(50, json!({})));
    fail_to_uninstall();
    faultline(&["halt"], "").says(0, &[]);
    helm(&["uninstall", "faultline", "--no-hooks", "--wait"]).unwrap();
    assert_delays(&source.ping(&target.address()), 0, 0);

    Release::install(CHART, &[]).unwrap();
    // The first pod holds a token of the ServiceAccount that was deleted, so only its successor could act.
    unstick_job();
    job().wait("a second pod", |status| {
        status["failed"] == 1 && status["active"] == 1
    });
    unstick_job();
    assert_job_does_nothing("has been given up");
    faultline(&["halt", "--lift"], "").says(0, &[]);
    slow.wait_for_phase("Running");
    assert_delays(&source.ping(&target.address()), 50, 0);
}

#[test]
#[ignore = "make test-platforms runs it"]
fn applying_the_rendered_chart_removes_nothing_and_a_later_uninstall_still_does() {
    let namespace = Namespace::exclusive();
    job().remove();
    let hooks = [
        "template",
        "faultline",
        CHART,
        "--kube-version=1.30.0",
        "-s",
        "templates/pre-delete.yaml",
    ];
    kubectl("apply -f -", &helm(&hooks).unwrap());
    assert_job_does_nothing("applied as an ordinary object");

    Release::install(CHART, &[]).unwrap();
    namespace.pods([("source", 1)]);
    let slow = namespace.inject("slow", &["source"], delay(50, json!({})));
    helm(&["uninstall", "faultline", "--wait"]).unwrap();
    assert_eq!(
        slow.status()["message"],
        "halted: Faultline was uninstalled"
    );
    eventually("the markers to go", || {
        check(kubectl("get configmaps -oname", ""), |names| {
            !names.contains("faultline")
        })
    });
    Release::install(CHART, &[]).unwrap();
}
