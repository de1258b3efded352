//! How long injection and recovery take with many pods or many experiments.

use std::thread;
use std::time::Duration;

use faultline_probe::quantile;
use serde_json::json;

use crate::footprint;
use crate::harness::{FakeNodes, Namespace, Pod, check, eventually, metrics, named};
use crate::table::print_row;
use crate::timing::{WatchedExperiment, WriteUnit, partition};

pub fn hundred_pods(namespace: &Namespace, unit: WriteUnit) {
    let names: Vec<String> = (0..100).map(|number| format!("p{number}")).collect();
    namespace.pods::<100>(std::array::from_fn(|number| {
        (&*names[number], 1 + u8::from(number % 2 == 1))
    }));
    // The kubelets are busy for a while after the last pod is ready.
    thread::sleep(Duration::from_secs(10));
    let mut watched = WatchedExperiment::new(namespace);
    let spec = partition(json!({}));
    let (creations, deletions) = watched.repeat(&spec, 9);
    print_row(
        "Create to `AllInjected`, 100 real pods on two nodes",
        &unit.show(quantile(creations, 0.5)),
        "150 W",
    );
    print_row(
        "Delete to object gone, the same",
        &unit.show(quantile(deletions, 0.5)),
        "300 W",
    );

    let count = || {
        thread::sleep(Duration::from_secs(1));
        metrics::writes(namespace)
    };
    let before = count();
    watched.create(&spec);
    let injected = count();
    thread::sleep(Duration::from_secs(35));
    let rested = count();
    watched.delete();
    print_row(
        "Writes for the whole life of that experiment, Events included",
        &(count() - before).to_string(),
        "20",
    );
    print_row(
        "Writes in 35 s at rest",
        &(rested - injected).to_string(),
        "0",
    );

    // These pods bring node 1 to 100 pods, for the measurement of its daemon's memory.
    let more: Vec<String> = (0..50).map(|number| format!("q{number}")).collect();
    namespace.pods::<50>(std::array::from_fn(|number| (&*more[number], 1)));
    watched.create(&partition(json!({"selector": {"nodes": ["node1"]}})));
    thread::sleep(Duration::from_secs(5));
    print_row(
        "Daemon memory with 100 pods partitioned",
        &format!("{:.1} MiB", footprint::resident_mebibytes(&Pod::daemon(1))),
        "25 MiB",
    );
    watched.delete();
    namespace.kubectl(&["delete", "pods", "--all"], "").unwrap();
}

pub fn ten_thousand_targets(namespace: &Namespace, nodes: &FakeNodes, unit: WriteUnit) {
    let _pods = nodes.pods(namespace, "target", 10_000, |_| json!({}));
    let mut watched = WatchedExperiment::new(namespace);
    let injected = watched.create(&partition(json!({})));
    assert_eq!(nodes.faults(), 10_000);
    let size = watched.object.get().unwrap().to_string().len() / 1024;
    let found = format!(
        "{}; {}; {size} KiB",
        unit.show(injected),
        unit.show(watched.delete())
    );
    print_row(
        "10,000 targets on 250 stand-in nodes: injected; recovered; size",
        &found,
        "3,000 W; 3,000 W; 1 MiB",
    );
}

pub fn thousand_experiments(namespace: &Namespace, crowded: &Namespace, nodes: &FakeNodes) {
    let _pods = nodes.pods(crowded, "busy", 1000, |_| json!({}));
    let median = || {
        quantile(
            WatchedExperiment::new(namespace)
                .repeat(&partition(named(&["one"])), 100)
                .0,
            0.5,
        )
    };
    let idle = median();
    let create = |number| {
        let name = format!("busy-{number}");
        crowded.create(
            "NetworkChaos",
            &name,
            partition(json!({"selector": {"pods": {&crowded.name: [name]}}})),
        )
    };
    let experiments: Vec<_> = (0..1000).map(create).collect();
    for chaos in &experiments {
        chaos.wait_for_phase("Running");
    }
    print_row(
        "A new experiment beside 1,000 on stand-ins",
        &format!("{:.2} times the idle median", median() / idle),
        "3 times",
    );
    experiments.iter().for_each(crate::harness::Object::delete);
    eventually("them to go", || {
        check(crowded.list("NetworkChaos").len(), |left| *left == 0)
    });
}
