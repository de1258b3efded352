//! What the Events on victims cost an injection and a recovery.
//!
//! The machine's speed drifts by more than that cost. So the two settings take turns, and each
//! pair of neighbouring turns gives one difference.

use std::thread;
use std::time::Duration;

use faultline_probe::quantile;
use serde_json::{Value, json};

use crate::harness::{CHART, Namespace, Release, named};
use crate::table::print_row;
use crate::timing::{WatchedExperiment, partition};

const PAIRS: usize = 8;
/// By this time, the Event on one pod has been sent.
const REST: Duration = Duration::from_millis(700);
/// Back to back, an experiment competes with the Events of those before it, at their full rate.
const MEASURES: [&str; 6] = [
    "one pod injected",
    "one pod recovered",
    "one pod injected, back to back",
    "one pod recovered, back to back",
    "100 pods injected, back to back",
    "100 pods recovered, back to back",
];

pub fn on_and_off(namespace: &Namespace) {
    let names: Vec<String> = (0..100).map(|number| format!("p{number}")).collect();
    namespace.pods::<100>(std::array::from_fn(|number| {
        (&*names[number], 1 + u8::from(number % 2 == 1))
    }));
    // The order alternates, so that a steady drift cancels out.
    let pair = |number: usize| {
        let is_on_first = number.is_multiple_of(2);
        let [first, second] = [is_on_first, !is_on_first].map(|is_on| turn(namespace, is_on));
        if is_on_first {
            (first, second)
        } else {
            (second, first)
        }
    };
    let pairs: Vec<_> = (0..PAIRS).map(pair).collect();
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    for (index, measure) in MEASURES.iter().enumerate() {
        let without: Vec<f64> = pairs.iter().map(|(_, off)| off[index]).collect();
        let added: Vec<f64> = pairs
            .iter()
            .map(|(on, off)| on[index] - off[index])
            .collect();
        let squares: Vec<f64> = added
            .iter()
            .map(|value| (value - mean(&added)).powi(2))
            .collect();
        let standard_error = (mean(&squares) / (PAIRS - 1) as f64).sqrt();
        print_row(
            &format!("What Events on victims add: {measure}"),
            &format!(
                "{:+.1} ± {:.1} ms, to {:.0} ms",
                mean(&added),
                2.0 * standard_error,
                mean(&without)
            ),
            "0",
        );
    }
    namespace.kubectl(&["delete", "pods", "--all"], "").unwrap();
}

/// Returns the median milliseconds of each of `MEASURES`.
fn turn(namespace: &Namespace, is_on: bool) -> Vec<f64> {
    // The annotation restarts the controller even if the last turn had the same setting.
    let values = format!(
        "--set=victimEvents={is_on},controller.podAnnotations.turn=t{}",
        fastrand::u32(..)
    );
    Release::install(CHART, &[&values]).unwrap();
    let mut watched = WatchedExperiment::new(namespace);
    let one = partition(named(&["p0"]));
    watched.repeat(&one, 5);
    // The kubelets are busy for a while after a rollout.
    thread::sleep(Duration::from_secs(4));
    let samples = [
        with_rests(&mut watched, &one, 11),
        watched.repeat(&one, 51),
        watched.repeat(&partition(json!({})), 9),
    ];
    let each = samples
        .into_iter()
        .flat_map(|(creations, deletions)| [creations, deletions]);
    each.map(|seconds| quantile(seconds, 0.5) * 1000.0)
        .collect()
}

fn with_rests(watched: &mut WatchedExperiment, spec: &Value, times: usize) -> (Vec<f64>, Vec<f64>) {
    let then_rest = |seconds| {
        thread::sleep(REST);
        seconds
    };
    (0..times)
        .map(|_| (then_rest(watched.create(spec)), then_rest(watched.delete())))
        .unzip()
}
