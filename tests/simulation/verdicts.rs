//! The invariants on verdicts. They compare each `Passed` with what really happened to the service
//! and in the kernels, and share no code with the controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::time::Instant;

use crate::api_server::Change;
use crate::cluster::Cluster;
use crate::invariants::MAX_CLOCK_SKEW;
use crate::objects::{is_kill, text, uid};
use crate::script::Scenario;
use crate::service::{Service, Symptom};

/// What a change of leader may add to the outage that a threshold allows.
const HANDOVER_TIME: Duration = Duration::from_secs(2);
/// The shortest time for which a kill is watched.
const KILL_WATCH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Verdicts {
    /// When an experiment's fault came into force and was last due to end, by UID. For a kill and a
    /// StatusCheck, it is the time to watch.
    windows: BTreeMap<String, Range<Instant>>,
    /// The UID of each step's object, by its Workflow's UID and the step's name.
    children: BTreeMap<(String, String), String>,
    /// The Workflows with a Task that exited with an error, by UID.
    crashed: BTreeSet<String>,
    /// The UIDs of the objects whose pass has been examined.
    passed: BTreeSet<String>,
    /// The verdict of each run of a Schedule, by name.
    runs: BTreeMap<String, String>,
    /// The latest verdict of the object named x.
    last: String,
}

fn seconds(value: &Value, default: u64) -> Duration {
    let parsed = value
        .as_u64()
        .or_else(|| text(value).trim_end_matches('s').parse().ok());
    Duration::from_secs(parsed.unwrap_or(default))
}

impl Verdicts {
    /// Notes the faults that are in force, and tells the service of them.
    pub fn observe(&mut self, cluster: &Cluster, service: &Service) {
        let now = Instant::now();
        let faults = cluster.faults();
        let remaining = |experiment: Option<&str>| {
            let own = faults
                .iter()
                .filter(|fault| experiment.is_none_or(|uid| fault.experiment == uid));
            own.filter_map(|fault| fault.remaining).max()
        };
        service.expect_fault_for(remaining(None).unwrap_or_default());
        for experiment in cluster
            .experiments()
            .filter(|experiment| !is_kill(experiment))
        {
            match (
                remaining(Some(uid(experiment))),
                self.windows.get_mut(uid(experiment)),
            ) {
                (Some(time), Some(window)) if window.end >= now => window.end = now + time,
                // A fault that comes back after a pause or a lapse is judged on its last stretch.
                (Some(time), _) => _ = self.windows.insert(uid(experiment).into(), now..now + time),
                (None, Some(window)) => window.end = window.end.min(now),
                (None, None) => {}
            }
        }
    }

    pub fn on_change(
        &mut self,
        service: &Service,
        Change { key, object, .. }: &Change,
    ) -> Result<()> {
        let now = Instant::now();
        let status = &object["status"];
        let owner = text(&object["metadata"]["ownerReferences"][0]["uid"]);
        let exit_code = status["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64();
        self.crashed.extend(
            exit_code
                .filter(|code| *code != 0)
                .map(|_| owner.to_owned()),
        );
        let has_begun = (is_kill(object) && !status["injectedAt"].is_null())
            || (key.resource == "statuschecks" && !status.is_null());
        if has_begun {
            let time = seconds(
                &object["spec"]["duration"],
                if is_kill(object) {
                    KILL_WATCH.as_secs()
                } else {
                    0
                },
            );
            self.windows
                .entry(uid(object).into())
                .or_insert(now..now + time);
        }
        if key.resource.ends_with("chaos") && !status.is_null() {
            let step = key.name.split('-').next().unwrap_or_default();
            self.children
                .insert((owner.into(), step.into()), uid(object).into());
        }
        let verdict = match &*key.resource {
            "schedules" => &status["lastVerdict"],
            "statuschecks" => &status["phase"],
            _ => &status["verdict"],
        };
        if key.name == "x" {
            self.last = text(verdict).into();
        }
        if key.resource == "schedules" {
            return self.check_history(status);
        }
        if object["metadata"]["ownerReferences"][0]["kind"] == "Schedule"
            && !status["finishedAt"].is_null()
        {
            self.runs.insert(key.name.clone(), text(verdict).into());
        }
        if verdict != "Passed" || !self.passed.insert(uid(object).into()) {
            return Ok(());
        }
        match &*key.resource {
            "workflows" => self.check_workflow(service, object),
            "statuschecks" => {
                check_evidence(service, &object["spec"], &self.windows[uid(object)], false)
            }
            _ => {
                let window = self.windows.get(uid(object));
                ensure!(
                    window.is_some() || object["spec"]["action"] == "pod-failure",
                    "it passed with no fault: {object}"
                );
                let checks = object["spec"]["checks"].as_array().into_iter().flatten();
                checks.zip(window).try_for_each(|(check, window)| {
                    check_evidence(service, check, window, is_kill(object))
                })
            }
        }
    }

    /// Checks that a Schedule lists no run twice, and calls none passed that was not.
    fn check_history(&self, status: &Value) -> Result<()> {
        let mut names = BTreeSet::new();
        for run in status["recentRuns"].as_array().into_iter().flatten() {
            let name = text(&run["name"]);
            ensure!(names.insert(name), "{name} is remembered twice");
            let has_passed = self
                .runs
                .get(name)
                .is_some_and(|verdict| verdict == "Passed");
            ensure!(
                run["verdict"] != "Passed" || has_passed,
                "{name} is wrongly remembered as passed"
            );
        }
        Ok(())
    }

    fn check_workflow(&self, service: &Service, workflow: &Value) -> Result<()> {
        ensure!(
            !self.crashed.contains(uid(workflow)),
            "it passed although its Task crashed"
        );
        let templates = workflow["spec"]["templates"].as_array().unwrap();
        let child = self.children.get(&(uid(workflow).into(), "cut".into()));
        let Some(window) = child.and_then(|child| self.windows.get(child)) else {
            ensure!(
                templates.iter().all(|template| template["name"] != "cut"),
                "it passed with no fault"
            );
            return Ok(());
        };
        // A StatusCheck that started late, or has ended early, does not watch the fault.
        let watched = workflow["status"]["steps"].as_array().unwrap();
        let time = |path: &str, field: &str| {
            let step = watched.iter().find(|step| step["path"] == path)?;
            faultline_api::values::Time::try_from(text(&step[field]).to_owned()).ok()
        };
        let covers = time("main/watch", "endTime") >= time("main/cut", "endTime");
        let of_templates = templates.iter().flat_map(|template| {
            [
                &template["networkChaos"]["checks"][0],
                if covers {
                    &template["statusCheck"]
                } else {
                    &Value::Null
                },
            ]
        });
        let steps = templates.last().unwrap()["steps"].as_array().unwrap();
        let of_steps = steps
            .iter()
            .flat_map(|step| [&step["precondition"], &step["cleanedUpWhen"]]);
        let mut checks = of_templates
            .chain(of_steps)
            .filter(|check| !check.is_null());
        checks.try_for_each(|check| check_evidence(service, check, window, false))
    }
}

/// Checks that a check was right to pass, given the service's outages within the window.
fn check_evidence(
    service: &Service,
    check: &Value,
    window: &Range<Instant>,
    is_kill: bool,
) -> Result<()> {
    // The clocks of two leaders may each be off.
    let slack = HANDOVER_TIME + 2 * MAX_CLOCK_SKEW;
    let outages = service.outages();
    if !check["recoverWithin"].is_null() {
        let start = if is_kill { window.start } else { window.end };
        let limit = start + seconds(&check["recoverWithin"], 0) + slack;
        let is_late = |outage: &Range<Instant>| outage.start <= start && outage.end > limit;
        ensure!(
            !outages.iter().any(is_late),
            "it passed without recovering in time"
        );
        return Ok(());
    }
    let interval = seconds(&check["intervalSeconds"], 10);
    let threshold = u32::try_from(check["failureThreshold"].as_u64().unwrap_or(3))?;
    let allowed = match service.symptom() {
        Symptom::Refuses => interval * threshold,
        Symptom::Hangs => interval + seconds(&check["timeoutSeconds"], 1).max(interval) * threshold,
    };
    for outage in outages {
        let length = outage
            .end
            .min(window.end)
            .saturating_duration_since(outage.start.max(window.start));
        ensure!(
            length <= allowed + slack,
            "it passed through an outage of {length:?}"
        );
        ensure!(
            window.is_empty() || length < window.end - window.start,
            "it passed although the service was down throughout"
        );
    }
    Ok(())
}

/// Checks the verdict of a run that nothing disturbed.
pub fn assert_as_expected(scenario: &Scenario, verdicts: &Verdicts) {
    if let Some(expected) = scenario.verdict {
        assert_eq!(verdicts.last, expected, "the verdict of {}", scenario.name);
    }
}
