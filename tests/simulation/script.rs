//! The steps that a scenario is made of, and the random disturbances that a seed adds to them.
//! Times are in milliseconds.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::cluster::PODS;
use crate::service::Symptom;

const WATCHED: [&str; 7] = [
    "pods",
    "podchaos",
    "networkchaos",
    "schedules",
    "workflows",
    "statuschecks",
    "configmaps",
];

/// The resource and the name of an object in the scenarios' namespace.
pub type Name = (&'static str, &'static str);

#[derive(Clone, Debug)]
pub enum Step {
    /// Creates an object with this spec, retrying while an older object of that name is being
    /// deleted.
    Create(Name, Value),
    Patch(Name, Value),
    Delete(Name),
    StripFinalizer(Name),
    DeleteNamespace,
    /// Turns the emergency stop on or off.
    Halt(bool),
    /// Shields the scenarios' namespace.
    Shield,
    /// Kills this replica, which starts again after this long.
    Crash(usize, u64),
    /// Sends SIGTERM to this replica, which then releases the Lease.
    Terminate(usize),
    /// Freezes this replica for this long. If the Lease expires meanwhile, two replicas believe
    /// that they lead.
    Freeze(usize, u64),
    Thaw(usize),
    Start(usize),
    DeleteLease,
    /// Kills the daemon of this node, which starts again after this long.
    KillDaemon(usize, u64),
    StartDaemon(usize),
    /// Makes the daemon of this node answer nothing for this long.
    HangDaemon(usize, u64),
    /// Makes the watches of this resource deliver nothing for this long.
    StallWatches(&'static str, u64),
    /// Makes the open watches of this resource deliver nothing for ever, without ending them.
    SilenceWatches(&'static str),
    /// Makes every later cluster-wide list or watch of this resource fail with this code, or with
    /// `None` get no answer.
    BreakListings(&'static str, Option<u16>),
    /// Stores a pod and an experiment of each kind that cannot be decoded, in another namespace.
    CreateUndecodable,
    /// Compacts the API server's history. Every watch ends, and loses its undelivered changes.
    Compact,
    /// Makes the service that checks probe fail for this long.
    FailService(u64, Symptom),
    /// Makes that service fail whenever a fault is in force.
    MakeServiceFragile(Symptom),
    /// Runs Kubernetes' own controllers once.
    RunKubeControllers,
}

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    pub script: Vec<(u64, Step)>,
    /// The verdict that the object named x gets if nothing disturbs the scenario. Only scenarios
    /// with checks or Tasks have one.
    pub verdict: Option<&'static str>,
}

/// Returns the step that sets an annotation, or removes it if the value is `None`.
pub fn annotate(name: Name, key: &str, value: Option<&str>) -> Step {
    Step::Patch(name, json!({"metadata": {"annotations": {key: value}}}))
}

pub fn pause(name: Name, paused: bool) -> Step {
    annotate(
        name,
        "experiment.chaos-mesh.org/pause",
        paused.then_some("true"),
    )
}

impl Scenario {
    /// Returns the time of the script's last step.
    pub fn end(&self) -> u64 {
        self.script
            .iter()
            .map(|(at, _)| *at)
            .max()
            .unwrap_or_default()
    }

    /// Adds a few random disturbances to the script.
    pub fn disturbed(mut self, random: &mut Rng) -> Self {
        let span = self.end() + 1000;
        let created: Vec<_> = self
            .script
            .iter()
            .filter(|(_, step)| match step {
                Step::Create((resource, _), _) => *resource != "schedules",
                _ => false,
            })
            .cloned()
            .collect();
        for _ in 0..random.usize(1..5) {
            let at = random.u64(..span);
            let which = random.usize(..2);
            let duration = random.u64(..30_000) >> random.u8(..5);
            let step = match (random.u8(..14), random.choice(&created)) {
                (0, _) => Step::Crash(which, duration),
                (1, _) => Step::Terminate(which),
                (2, _) => Step::Freeze(which, duration + 16_000),
                (3, _) => Step::DeleteLease,
                (4, _) => Step::KillDaemon(which, duration),
                (5, _) => Step::HangDaemon(which, duration),
                (6, _) => Step::Delete(("pods", PODS[which])),
                (7, _) => Step::Compact,
                (12, _) => Step::SilenceWatches(random.choice(WATCHED).unwrap()),
                (13, _) => Step::CreateUndecodable,
                (8, Some((_, Step::Create(name, _)))) => pause(*name, which == 0),
                (9, Some((first, create @ Step::Create(name, _))))
                    if *first < at && self.name != "namespace deletion" =>
                {
                    self.script.push((at + 1, create.clone()));
                    Step::Delete(*name)
                }
                _ => {
                    self.script
                        .extend((which == 0).then(|| (at + duration / 2, Step::Compact)));
                    Step::StallWatches(random.choice(WATCHED).unwrap(), duration)
                }
            };
            self.script.push((at, step));
        }
        if self.verdict.is_some() && random.bool() {
            let symptom = if random.bool() {
                Symptom::Refuses
            } else {
                Symptom::Hangs
            };
            self.script.push((
                random.u64(..span),
                Step::FailService(random.u64(..12_000), symptom),
            ));
        }
        self
    }
}
