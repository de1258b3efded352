//! Runs a Schedule over many reconciles.

use chrono_tz::Tz;
use faultline_api::schedule::{ScheduleStatus, SkipReason};
use faultline_api::status_parts::Verdict;
use faultline_api::testing::{at, merged};
use faultline_api::values::Time;
use serde_json::{Value, json};

use super::child::State::{self, *};
use super::child::{self, Child};
use super::decide::{decide, reference};
use super::input::Schedule;
use crate::runtime::partial_status::Ending;

/// A Schedule created at 0 s, with an API server that does as it is told. Times are in seconds.
pub struct Fixture {
    pub spec: Value,
    pub status: ScheduleStatus,
    pub children: Vec<Child>,
    pub paused: bool,
    /// The tick of every child ever created.
    pub runs: Vec<i64>,
}

pub fn second(time: Time) -> i64 {
    time.second() - at(0).second()
}

pub fn child(tick: i64, state: State) -> Child {
    let name = child::name("often", "uid", at(tick));
    let uid = name.clone();
    let version = "1".into();
    Child {
        kind: "PodChaos",
        name,
        uid,
        version,
        is_own: true,
        tick: at(tick),
        created: at(tick),
        state,
        ending: None,
        deleting: false,
        paused_by_schedule: false,
        ignores_pause: false,
    }
}

impl Fixture {
    pub fn new(change: &Value) -> Self {
        let kill = json!({"action": "pod-kill", "mode": "one", "selector": {}});
        let spec = merged(
            &json!({"schedule": "@every 10s", "type": "PodChaos", "podChaos": kill}),
            change,
        );
        let mut fixture = Self {
            spec,
            status: ScheduleStatus::default(),
            children: Vec::new(),
            paused: false,
            runs: Vec::new(),
        };
        fixture.reconcile(0);
        fixture
    }

    pub fn reconcile(&mut self, now: i64) {
        self.reconcile_until_crash(now, usize::MAX);
    }

    pub fn reconcile_at_each(&mut self, times: impl IntoIterator<Item = i64>) {
        times.into_iter().for_each(|now| self.reconcile(now));
    }

    /// Carries out only the first `steps` of these: pause, create, store the status, delete.
    pub fn reconcile_until_crash(&mut self, now: i64, steps: usize) {
        let spec = faultline_api::parse(&self.spec);
        let stored = self.status.clone();
        let children = self.children.clone();
        let schedule = Schedule {
            abort: None,
            halt: None,
            namespace: "shop",
            name: "often",
            uid: "uid",
            generation: 1,
            created: at(0),
            paused: self.paused,
            spec: spec.as_ref(),
            stored: &stored,
            default_zone: Tz::UTC,
        };
        let mut decision = decide(&schedule, &children, at(now));
        for (paused, mark) in decision.pauses.iter().filter(|_| steps > 0) {
            self.children
                .iter_mut()
                .find(|child| child == paused)
                .unwrap()
                .paused_by_schedule = *mark;
        }
        if let Some((_, manifest)) = decision.create.filter(|_| steps > 1) {
            let tick = second(decision.status.last_schedule_time.unwrap());
            assert_eq!(manifest["metadata"]["name"], child(tick, Busy).name);
            decision
                .status
                .active
                .push(reference("shop", &child(tick, Busy)));
            self.children.push(child(tick, Busy));
            self.runs.push(tick);
        }
        if steps > 1 && decision.suspend {
            self.spec["suspend"] = true.into();
        }
        if steps > 2 {
            self.status = decision.status;
        }
        self.children.retain(|child| {
            steps <= 3
                || !decision
                    .deletions
                    .iter()
                    .any(|deleted| deleted.uid == child.uid)
        });
    }

    /// Ends the newest run.
    pub fn finish(&mut self, now: i64, verdict: Verdict, cause: &str) {
        let run = self.children.last_mut().unwrap();
        run.state = Finished;
        run.ending = Some(Ending {
            time: at(now),
            verdict,
            cause: cause.into(),
        });
    }

    pub fn ticks(&self) -> Vec<i64> {
        self.children
            .iter()
            .map(|child| second(child.tick))
            .collect()
    }

    pub fn skipped(&self) -> Option<(i64, SkipReason)> {
        self.status
            .last_skipped
            .as_ref()
            .map(|skipped| (second(skipped.time), skipped.reason))
    }
}
