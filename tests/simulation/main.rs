//! A deterministic simulation: the real controllers, leader election and daemon ledger, against an
//! API server and kernels in memory, on a virtual clock.
//!
//! A failing run prints its steps, and its seed or plan. To repeat seed 1703:
//!
//! ```sh
//! SEED=1703 cargo test --test simulation seeded_runs -- --nocapture
//! ```
//!
//! `SEEDS=N` runs N seeds, starting from `SEED` or from 0. The long tests are ignored by default,
//! and `make test` runs them with `--include-ignored`.
#![cfg(test)]

mod api_server;
mod cluster;
mod convergence;
mod invariants;
mod node;
mod objects;
mod ordering;
mod process;
mod replica;
mod runner;
mod scenarios;
mod script;
mod service;
mod strategy;
mod verdicts;
mod world;

use fastrand::Rng;

use self::runner::{in_parallel, simulate, verify};
use self::script::Scenario;
use self::strategy::{Choice, Strategy};

/// The choices that differ from the default, each with the number of its choice point.
type Plan = Vec<(usize, Choice)>;

/// Runs the plan, and returns every plan that adds one deviation after its last one. For an empty
/// plan, the deviations start at choice point `from`.
fn run_and_extend(scenario: &Scenario, plan: &Plan, from: usize) -> Vec<Plan> {
    let world = verify(
        &format!("{plan:?}"),
        scenario,
        &Strategy::Planned(plan.clone()),
    );
    assert!(
        !plan.is_empty() || world.invariants.saw_effect,
        "{} injects nothing",
        scenario.name
    );
    if plan.is_empty() {
        verdicts::assert_as_expected(scenario, &world.verdicts);
    }
    let choice_points = world
        .choice_points
        .into_iter()
        .enumerate()
        .skip(plan.last().map_or(from, |(point, _)| point + 1));
    choice_points
        .flat_map(|(number, point)| {
            point
                .deviations()
                .map(move |deviation| [&plan[..], &[(number, deviation)]].concat())
        })
        .collect()
}

/// Returns the scenario, with its disturbances, and the strategy that a seed stands for.
fn seeded(seed: usize) -> (Scenario, Strategy) {
    let mut random = Rng::with_seed(seed as u64);
    (
        random
            .choice(scenarios::all())
            .unwrap()
            .disturbed(&mut random),
        Strategy::Seeded(random),
    )
}

/// Runs the seeds that `SEED` and `SEEDS` name, or the first `default_count` if neither is set.
fn run_seeds(default_count: usize) {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|number| number.parse::<usize>().unwrap())
    };
    let first = number("SEED");
    let count = number("SEEDS").unwrap_or(if first.is_some() { 1 } else { default_count });
    in_parallel("seeded", count, |job| {
        let seed = first.unwrap_or(0) + job;
        let (scenario, strategy) = seeded(seed);
        verify(&format!("SEED={seed}"), &scenario, &strategy);
        1
    });
}

/// Runs each of the first `count` seeds twice, and compares the two traces.
fn assert_seeds_repeat(count: usize) {
    for seed in 0..count {
        let (scenario, strategy) = seeded(seed);
        let trace = || simulate(&scenario, &strategy, true).0.trace.unwrap();
        let first = trace();
        let second = trace();
        assert!(first.len() > 20 && first == second, "SEED={seed}");
    }
}

#[test]
fn every_scenario_undisturbed() {
    let scenarios = scenarios::all();
    in_parallel("undisturbed", scenarios.len(), |job| {
        run_and_extend(&scenarios[job], &Plan::new(), 0);
        1
    });
}

#[test]
fn seeded_runs() {
    run_seeds(32);
}

#[test]
fn a_seed_gives_the_same_steps_every_time() {
    assert_seeds_repeat(4);
}

#[test]
#[ignore = "it is slow; `make test` runs it"]
fn ten_thousand_seeds() {
    run_seeds(10_000);
}

#[test]
#[ignore = "it is slow; `make test` runs it"]
fn a_hundred_seeds_give_the_same_steps_every_time() {
    assert_seeds_repeat(100);
}

#[test]
#[ignore = "it is slow; `make test` runs it"]
fn every_failure_at_every_call_of_every_scenario() {
    let scenarios = scenarios::all();
    let is_failure = |plan: &Plan| matches!(plan[0].1, Choice::Fail(_));
    let plans = |scenario| {
        run_and_extend(scenario, &Plan::new(), 0)
            .into_iter()
            .filter(is_failure)
            .map(move |plan| (scenario, plan))
    };
    let jobs: Vec<_> = scenarios.iter().flat_map(plans).collect();
    in_parallel("one failure", jobs.len(), |job| {
        run_and_extend(jobs[job].0, &jobs[job].1, 0);
        1
    });
}

/// Tries every run that deviates from the default at most twice. A deviation handles another event
/// first, postpones an event, deletes the experiment early or fails a call. There are no deviations
/// while the controllers start.
#[test]
#[ignore = "it is slow; `make test` runs it"]
fn every_interleaving_of_one_experiment_on_two_pods_up_to_two_deviations() {
    let idle = Scenario {
        name: "idle",
        script: Vec::new(),
        verdict: None,
    };
    let start_up = verify("start-up", &idle, &Strategy::Planned(Plan::new()))
        .choice_points
        .len();
    for scenario in ["partition", "pod-kill"].map(scenarios::create_and_delete) {
        let first = run_and_extend(&scenario, &Plan::new(), start_up);
        in_parallel(scenario.name, first.len(), |job| {
            let second = run_and_extend(&scenario, &first[job], 0);
            for plan in &second {
                run_and_extend(&scenario, plan, 0);
            }
            1 + second.len()
        });
    }
}
