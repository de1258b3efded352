//! Runs simulations, one at a time or on every processor, and reports a failure with its trace.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use crate::process;
use crate::script::Scenario;
use crate::strategy::Strategy;
use crate::world::World;

/// Runs a scenario once, on a runtime of its own whose clock is paused.
pub fn simulate(
    scenario: &Scenario,
    strategy: &Strategy,
    traced: bool,
) -> (World, anyhow::Result<()>) {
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

/// Runs a scenario once. If the run fails, this repeats it with tracing and panics with the trace.
pub fn verify(label: &str, scenario: &Scenario, strategy: &Strategy) -> World {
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

/// Runs the jobs on every processor, and stops at the first failure. Each job returns its number of
/// runs, and their total is printed.
pub fn in_parallel(what: &str, jobs: usize, job: impl Fn(usize) -> usize + Sync) {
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
