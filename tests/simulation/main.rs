//! A deterministic simulation: the real controllers, leader election and daemon ledger, against an
//! API server and kernels in memory, on a virtual clock.
//!
//! A failure prints its steps. `SEED=N` repeats one seeded run, and `SEEDS=N` runs N from there on.

mod api_server;
mod checks;
mod cluster;
mod node;
mod ordering;
mod process;
mod replica;
mod scenarios;
mod strategy;
mod world;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use fastrand::Rng;

use self::scenarios::Scenario;
use self::strategy::{Choice, Strategy};
use self::world::World;

const SEEDS: usize = 10_000;

fn simulate(scenario: &Scenario, strategy: &Strategy, traced: bool) -> (World, anyhow::Result<()>) {
    process::install();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let mut world = World::new(scenario, strategy.clone(), traced);
        let result = world.run().await;
        (world, result)
    })
}

/// Panics with the steps if a check fails.
fn verify(label: &str, scenario: &Scenario, strategy: &Strategy) -> World {
    let (world, result) = simulate(scenario, strategy, false);
    if let Err(error) = result {
        let steps = simulate(scenario, strategy, true).0.trace.unwrap();
        let shown = steps
            .iter()
            .filter(|step| !step.ends_with("leases faultline "))
            .take(400);
        panic!(
            "{}\n{label} in {:?} failed: {error:#}",
            shown.cloned().collect::<Vec<_>>().join("\n"),
            scenario.name
        );
    }
    world
}

/// Runs on every processor, and stops at the first failure. Each job returns its number of runs.
fn in_parallel(what: &str, jobs: usize, job: impl Fn(usize) -> usize + Sync) {
    let next = AtomicUsize::new(0);
    let start = Instant::now();
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|number| *number < jobs);
        let runs = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            numbers.map(&job).sum::<usize>()
        }));
        runs.inspect_err(|_| next.store(jobs, Ordering::Relaxed))
            .ok()
    };
    let runs: Option<usize> = thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism().unwrap().get())
            .map(|_| scope.spawn(work))
            .collect();
        workers
            .into_iter()
            .map(|worker| worker.join().unwrap())
            .sum()
    });
    println!(
        "{what}: {} runs in {:.1?}",
        runs.expect("a run failed"),
        start.elapsed()
    );
}

type Plan = Vec<(usize, Choice)>;

/// Runs the plan, and returns every plan that deviates once more, at a later turn.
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

/// Every run that leaves the default order at most twice: by taking another event first, putting
/// one off, deleting the experiment early, or any mishap. The controllers' start is left alone.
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
