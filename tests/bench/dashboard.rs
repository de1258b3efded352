//! How long the dashboard takes to show a crowded cluster.

use faultline_probe::quantile;
use serde_json::json;

use crate::harness::{Browser, Dashboard, FakeNodes, Namespace, Object, check, eventually};
use crate::table::print_row;
use crate::timing::partition;

/// Gives the milliseconds from the request until the page has loaded and a frame has been drawn.
const DRAWN: &str =
    "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";

pub fn crowded(namespace: &Namespace, nodes: &FakeNodes) {
    let dashboard = Dashboard::start(&[]);
    let _pods = nodes.pods(namespace, "shown", 10_000, |_| json!({}));
    let run = format!("run/{}/networkchaos/wide", namespace.name);
    let wide = namespace.create("NetworkChaos", "wide", partition(json!({})));
    wide.wait_for_phase("Running");
    measure(
        "Now, one experiment with 10,000 targets",
        &dashboard.url,
        "10000/10000",
    );
    measure("Run, the same", &dashboard.at(&run), "1 to 100 of 10000");
    wide.remove();

    let create = |number| {
        let name = format!("shown-{number}");
        let spec = json!({"duration": "1h", "selector": {"pods": {&namespace.name: [name]}}});
        namespace.create("NetworkChaos", &name, partition(spec))
    };
    let experiments: Vec<_> = (0..1000).map(create).collect();
    for chaos in &experiments {
        chaos.wait_for_phase("Running");
    }
    measure(
        "Now, 1,000 experiments on as many workloads",
        &dashboard.url,
        "1000 faults in force",
    );
    experiments.iter().for_each(Object::delete);
    eventually("them to go", || {
        check(namespace.list("NetworkChaos").len(), |left| *left == 0)
    });
}

fn measure(name: &str, url: &str, text: &str) {
    let browser = Browser::start();
    let load = |_| {
        // The page before it must not be in the way.
        browser.open("about:blank");
        browser.open(url);
        let milliseconds = browser.evaluate(DRAWN).as_f64().unwrap();
        browser.sees("main", text);
        milliseconds
    };
    let times: Vec<f64> = (0..9).map(load).collect();
    let first = times[0];
    print_row(
        &format!("Dashboard: {name}"),
        &format!("median {:.0} ms, first {first:.0} ms", quantile(times, 0.5)),
        "1 s",
    );
}
