//! The controller's CPU use while pods change that no experiment is aimed at.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use faultline_probe::quantile;
use serde_json::json;

use crate::footprint::{leader_pod, realistic_pod};
use crate::harness::{FakeNodes, Namespace, Object, check, eventually};
use crate::table::print_comparison;
use crate::timing::partition;

const UPDATES_PER_SECOND: u32 = 200;
const WRITERS: u32 = 4;
const CHANGING_PODS: u32 = 200;
const EXPERIMENTS: usize = 1000;

pub fn beside_experiments(namespace: &Namespace, nodes: &FakeNodes) {
    let _changing = nodes.pods(namespace, "changing", CHANGING_PODS as usize, realistic_pod);
    let labels = |number| json!({"metadata": {"labels": {"app": format!("app-{number}")}}});
    let _targets = nodes.pods(namespace, "still", EXPERIMENTS, labels);
    let alone = cpu_percent_under_churn(namespace);

    // They share the namespace with the pods that change, which is the harder case.
    let create = |number| {
        let app = format!("app-{number}");
        let spec = partition(json!({"selector": {"labelSelectors": {"app": app}}}));
        namespace.create("NetworkChaos", &app, spec)
    };
    let experiments: Vec<_> = (0..EXPERIMENTS).map(create).collect();
    for chaos in &experiments {
        chaos.wait_for_phase("Running");
    }
    // The Events on 1,000 victims take 50 seconds to leave.
    thread::sleep(Duration::from_mins(1));
    let at_rest = cpu_percent();
    let beside = cpu_percent_under_churn(namespace);
    print_comparison(
        "Controller's CPU at 200 pod updates a second, with 1,000 experiments on other pods",
        &format!(
            "{:.0} ms a second: {:.2} times. With no updates, {:.0} ms",
            beside * 10.0,
            beside / alone,
            at_rest * 10.0
        ),
        &format!("With no experiment, {:.0} ms", alone * 10.0),
        "1.5 times",
    );
    experiments.iter().for_each(Object::delete);
    eventually("them to go", || {
        check(namespace.list("NetworkChaos").len(), |left| *left == 0)
    });
}

fn cpu_percent() -> f64 {
    let leader = leader_pod();
    quantile((0..9).map(|_| leader.cpu_percent()), 0.5)
}

fn cpu_percent_under_churn(namespace: &Namespace) -> f64 {
    let is_over = AtomicBool::new(false);
    let start = Instant::now();
    let write = |first: u32| {
        for update in (first..).step_by(WRITERS as usize) {
            let due = Duration::from_secs(update.into()) / UPDATES_PER_SECOND;
            thread::sleep(due.saturating_sub(start.elapsed()));
            if is_over.load(Ordering::Relaxed) {
                let lag = start.elapsed().saturating_sub(due);
                return assert!(lag.as_secs() < 1, "the API server could not keep the rate");
            }
            let pod = namespace.object("Pod", &format!("changing-{}", update % CHANGING_PODS));
            let value = fastrand::u64(..).to_string();
            pod.patch(&json!({"metadata": {"annotations": {"changed": value}}}));
        }
    };
    thread::scope(|scope| {
        for first in 0..WRITERS {
            scope.spawn(move || write(first));
        }
        let used = cpu_percent();
        is_over.store(true, Ordering::Relaxed);
        used
    })
}
