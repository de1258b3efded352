//! A deterministic simulation: the real controllers, leader election and daemon ledger, against an
//! API server and kernels in memory, on a virtual clock.
//!
//! A failure prints its steps. `SEED=N` repeats one seeded run, and `SEEDS=N` runs N from there on.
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
mod strategy;
mod world;

use fastrand::Rng;

use self::runner::{in_parallel, simulate, verify};
use self::script::Scenario;
use self::strategy::{Choice, Strategy};

const SEEDS: usize = 10_000;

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

#[test]
fn every_mishap_at_every_call_of_every_scenario() {
    let scenarios = scenarios::all();
    let is_failure = |plan: &Plan| matches!(plan[0].1, Choice::Fail(_));
    let plans = |scenario| {
        run_and_extend(scenario, &Plan::new(), 0)
            .into_iter()
            .filter(is_failure)
            .map(move |plan| (scenario, plan))
    };
    let jobs: Vec<_> = scenarios.iter().flat_map(plans).collect();
    in_parallel("one mishap", jobs.len(), |job| {
        run_and_extend(jobs[job].0, &jobs[job].1, 0);
        1
    });
}

/// Tries every run that deviates from the default at most twice. A deviation handles another event
/// first, postpones an event, deletes the experiment early or fails a call. There are no deviations
/// while the controllers start.
#[test]
fn every_interleaving_of_one_experiment_on_two_pods_up_to_two_deviations() {
    let idle = Scenario {
        name: "idle",
        script: Vec::new(),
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

#[test]
fn seeded_storms() {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|number| number.parse::<usize>().unwrap())
    };
    let first = number("SEED");
    let seeds = first.unwrap_or(0)
        ..first.unwrap_or(0) + number("SEEDS").unwrap_or(if first.is_some() { 1 } else { SEEDS });
    in_parallel("seeded", seeds.len(), |job| {
        let (scenario, strategy) = seeded(seeds.start + job);
        verify(&format!("SEED={}", seeds.start + job), &scenario, &strategy);
        1
    });
}

#[test]
fn a_seed_gives_the_same_steps_every_time() {
    for seed in 0..100 {
        let (scenario, strategy) = seeded(seed);
        let [first, second] =
            [(); 2].map(|()| simulate(&scenario, &strategy, true).0.trace.unwrap());
        assert!(first.len() > 20 && first == second, "SEED={seed}");
    }
}
