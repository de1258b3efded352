//! Runs the table of faults on one platform, and judges each cell.

use std::fmt::Write;
use std::thread;
use std::time::Duration;

use faultline_probe::survey::Outcome;
use serde_json::Value;

use super::faults::{self, DELAY_MS, Dialling, Effect, Fault, NO_EFFECT};
use super::scene::{Path, Scene};
use crate::harness::{Object, check, eventually};

/// A fault that may miss some routes here, and the words with which its status must then say so.
pub struct Limit {
    pub faults: &'static [&'static str],
    pub misses: &'static [Path],
    pub words: &'static str,
}

#[derive(Default)]
pub struct Platform<'a> {
    pub dialling: Dialling,
    pub limits: &'a [Limit],
}

fn effect_of(outcome: &Outcome) -> Effect {
    match outcome {
        Outcome::Silent => Effect::Silent,
        Outcome::Failed => Effect::Failed,
        Outcome::Answered { text, .. } if text.starts_with("503") => Effect::Unavailable,
        // An emulated node adds much time of its own, but never takes any away.
        Outcome::Answered { ms, .. } => (0..4)
            .find(|delays| (-1.0..150.0).contains(&(ms - f64::from(delays * DELAY_MS))))
            .map_or(Effect::Mistimed, Effect::Delayed),
    }
}

fn expected(fault: &Fault, path: Path, outcome: &Outcome) -> Effect {
    let has_reached_other =
        matches!(outcome, Outcome::Answered { text, .. } if text.ends_with("other"));
    let is_hit = fault.hits.contains(&path)
        || (path == Path::Shared && has_reached_other && fault.hits.contains(&Path::Bystander));
    match (is_hit, fault.effect, path) {
        (false, ..) => NO_EFFECT,
        // A partition that rejects still drops UDP.
        (true, Effect::Failed, Path::Udp) => Effect::Silent,
        (true, effect, _) => effect,
    }
}

fn wait_until_unaffected(scene: &Scene) {
    eventually("every route to work", || {
        check(scene.survey(|_| true), |outcomes| {
            outcomes
                .iter()
                .all(|(_, outcome)| effect_of(outcome) == NO_EFFECT)
        })
    });
}

/// Returns the cell's entry in the table, or what is wrong with it.
fn measure(
    scene: &Scene,
    fault: &Fault,
    limit: Option<&Limit>,
    experiments: &[Object],
) -> Result<String, String> {
    let may_miss = |path| limit.is_some_and(|limit| limit.misses.contains(&path));
    // These go first, since the other routes could clear a warning that nothing has matched.
    let mut outcomes = Vec::new();
    if let Some(limit) = limit {
        outcomes = scene.survey(may_miss);
        experiments[0].wait(&format!("to warn of {:?}", limit.words), |status| {
            status["warnings"].to_string().contains(limit.words)
        });
    }
    outcomes.extend(scene.survey(|path| !may_miss(path)));
    // A Service picks its backends at random, and both must be seen.
    while fault.hits == [Path::Bystander] && outcomes.len() < 60 && !has_both_backends(&outcomes) {
        outcomes.extend(scene.survey(|path| path == Path::Shared));
    }
    outcomes.retain(|(path, outcome)| {
        let (found, wanted) = (effect_of(outcome), expected(fault, *path, outcome));
        let is_weaker = match (found, wanted) {
            (Effect::Delayed(found), Effect::Delayed(wanted)) => found < wanted,
            (Effect::Silent, Effect::Failed) => true,
            _ => found == NO_EFFECT,
        };
        found != wanted && !(may_miss(*path) && is_weaker)
    });
    if outcomes.is_empty() {
        Ok(limit.map_or("exact".into(), |limit| format!("warned: {}", limit.words)))
    } else {
        Err(format!(
            "{outcomes:?}, with the warnings {}",
            experiments[0].status()["warnings"]
        ))
    }
}

fn has_both_backends(outcomes: &[(Path, Outcome)]) -> bool {
    ["other", "spare"].iter().all(|backend| {
        outcomes.iter().any(|(path, outcome)| {
            *path == Path::Shared
                && matches!(outcome, Outcome::Answered { text, .. } if text.ends_with(backend))
        })
    })
}

fn readiness(scene: &Scene) -> Value {
    scene.server.object.status()["conditions"].take()
}

impl Platform<'_> {
    /// Prints one line for each fault, and fails if any was wrong or left a trace in a pod.
    pub fn run(&self, scene: &Scene) {
        wait_until_unaffected(scene);
        let before = scene.network_state();
        let ready_before = readiness(scene);
        let mut table = String::new();
        for fault in faults::all(scene, self.dialling) {
            let create = |(number, spec): (usize, &Value)| {
                scene
                    .namespace
                    .create(fault.kind, &format!("fault-{number}"), spec.clone())
            };
            let experiments: Vec<Object> = fault.specs.iter().enumerate().map(create).collect();
            for experiment in &experiments {
                experiment.wait_for_phase("Running");
            }
            let limit = self
                .limits
                .iter()
                .find(|limit| limit.faults.contains(&fault.name));
            let cell = measure(scene, &fault, limit, &experiments);
            if fault.specs[0]["exemptKubeletProbes"] == true {
                // With the time that the routes took, this is enough for two probes to time out.
                thread::sleep(Duration::from_secs(4));
            }
            experiments.iter().for_each(Object::remove);
            let cell = cell
                .and_then(|cell| check(readiness(scene), |now| *now == ready_before).map(|_| cell));
            writeln!(
                table,
                "{:<24}{}",
                fault.name,
                cell.unwrap_or_else(|why| format!("WRONG: {why}"))
            )
            .unwrap();
        }
        println!("{table}");
        assert!(!table.contains("WRONG"));
        wait_until_unaffected(scene);
        // A proxy finishes its open exchanges before it goes.
        eventually("the pods to be as before", || {
            let now = scene.network_state();
            let lacks = |state: &str, line: &str| !state.lines().any(|known| known == line);
            let mut changed = now.lines().chain(before.lines());
            let changed = changed.find(|line| lacks(&before, line) || lacks(&now, line));
            check(changed.map(str::to_owned), |_| now == before)
        });
    }
}
