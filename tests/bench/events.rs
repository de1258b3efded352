//! What the Events on victims cost an injection and a recovery.

use std::thread;
use std::time::Duration;

use faultline_probe::quantile;
use serde_json::json;

use crate::harness::{CHART, Namespace, Release, named};
use crate::table::print_row;
use crate::timing::{WatchedExperiment, partition};

/// The two settings take turns, so that a drift of the machine affects both.
const TURNS: [bool; 8] = [true, false, false, true, true, false, false, true];

pub fn on_and_off(namespace: &Namespace) {
    let names: Vec<String> = (0..100).map(|number| format!("p{number}")).collect();
    namespace.pods::<100>(std::array::from_fn(|number| {
        (&*names[number], 1 + u8::from(number % 2 == 1))
    }));
    let cases = [
        ("one pod", partition(named(&["p0"])), 100),
        ("100 pods", partition(json!({})), 12),
    ];
    let mut samples = Vec::new();
    for is_on in TURNS {
        Release::install(CHART, &[&format!("--set=victimEvents={is_on}")]).unwrap();
        // The kubelets are busy for a while after a rollout.
        thread::sleep(Duration::from_secs(5));
        let mut watched = WatchedExperiment::new(namespace);
        watched.repeat(&cases[0].1, 10);
        for (name, spec, times) in &cases {
            let (creations, deletions) = watched.repeat(spec, *times);
            samples.push(((*name, "injected", is_on), creations));
            samples.push(((*name, "recovered", is_on), deletions));
        }
    }
    for (name, ..) in cases {
        for step in ["injected", "recovered"] {
            let [on, off] = [true, false].map(|is_on| {
                let turns = samples
                    .iter()
                    .filter(|(key, _)| *key == (name, step, is_on));
                let median = |seconds: Vec<f64>| format!("{:.1}", quantile(seconds, 0.5) * 1000.0);
                let each: Vec<_> = turns
                    .clone()
                    .map(|(_, seconds)| median(seconds.clone()))
                    .collect();
                let all = turns.flat_map(|(_, seconds)| seconds.clone()).collect();
                format!("{} ms (turns: {})", median(all), each.join(", "))
            });
            print_row(
                &format!("{name} {step}: with Events on victims; without"),
                &format!("{on}; {off}"),
                "The same",
            );
        }
    }
    namespace.kubectl(&["delete", "pods", "--all"], "").unwrap();
}
