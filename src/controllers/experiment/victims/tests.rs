//! Which notices an experiment's victims get over its life.

use faultline_api::testing::at;
use faultline_plan::testing::{add_pod, pod};
use serde_json::{Value, json};

use super::*;
use crate::controllers::experiment::testing::Fixture;

struct Scene {
    fixture: Fixture,
    victims: Victims,
}

impl Scene {
    /// The first `replicas` pods belong to the StatefulSet db, and `bare` more have no owner.
    fn new(spec: &Value, replicas: usize, bare: usize) -> Self {
        let mut fixture = Fixture::new(spec).with_pods(replicas + bare);
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "u", "controller": true,
        });
        let change = json!({"metadata": {"ownerReferences": [owner]}});
        for number in 0..replicas {
            add_pod(&mut fixture.cluster, pod(&format!("p{number}"), &change));
        }
        Self {
            fixture,
            victims: Victims::default(),
        }
    }

    /// Settles at this second. Returns each notice as its state, its subject and its number of pods.
    fn at(&mut self, second: i64) -> Vec<String> {
        let fixture = &mut self.fixture;
        fixture.now = second;
        let one_shot = fixture.experiment().is_one_shot();
        let mut told = Vec::new();
        for _ in 0..8 {
            let stored = fixture.status.clone();
            fixture.reconcile(true);
            fixture.in_force = fixture.requested.clone();
            if one_shot && !fixture.in_force.is_empty() {
                fixture.cluster.pods.remove("shop", "p0");
            }
            told.extend(self.victims.update(&VictimInput {
                stored: &stored,
                status: &fixture.status,
                generation: 1,
                one_shot,
                deletes_pods: one_shot,
                may_resume: fixture.paused,
                cluster: &fixture.cluster,
                now: at(second),
            }));
        }
        let line = |told: Announcement| {
            format!(
                "{:?} {} {}",
                told.state,
                told.subject.object.name,
                told.pods.len()
            )
        };
        told.into_iter().map(line).collect()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_pod_is_told_of_each_beginning_and_end_and_reminded_before_its_event_expires() {
    let mut scene = Scene::new(&json!({"action": "partition"}), 1, 0);
    assert_eq!(scene.at(0), ["Injected p0 1"]);
    assert_eq!(scene.victims.next_due(), Some(at(1200)));
    assert_eq!(scene.at(1199), NOTHING);
    assert_eq!(scene.at(1200), ["Ongoing p0 1"]);
    scene.fixture.paused = true;
    assert_eq!(scene.at(1201), ["Paused p0 1"]);
    assert_eq!(scene.victims.next_due(), None);
    scene.fixture.paused = false;
    assert_eq!(scene.at(1202), ["Injected p0 1"]);
    assert_eq!(scene.victims.end()[0].state, State::Recovered);
}

#[test]
fn a_new_leader_repeats_what_is_in_force_and_tells_the_end_of_the_rest() {
    let mut scene = Scene::new(&json!({"action": "partition", "duration": "9s"}), 1, 0);
    scene.at(0);
    scene.victims = Victims::default();
    assert_eq!(scene.at(1), ["Ongoing p0 1"]);
    assert_eq!(scene.at(9), ["Recovered p0 1"]);
    scene.victims = Victims::default();
    assert_eq!(scene.at(10), NOTHING);
}

#[test]
fn a_new_leader_does_not_call_an_expired_fault_ongoing() {
    let mut scene = Scene::new(&json!({"action": "partition", "duration": "9s"}), 1, 0);
    scene.at(0);
    scene.victims = Victims::default();
    assert_eq!(scene.at(60), ["Recovered p0 1"]);
}

#[test]
fn a_pause_that_becomes_final_is_told_by_any_leader() {
    let mut scene = Scene::new(&json!({"action": "partition", "duration": "9s"}), 1, 0);
    scene.at(0);
    scene.fixture.paused = true;
    scene.at(1);
    scene.victims = Victims::default();
    assert_eq!(scene.at(2), NOTHING);
    assert_eq!(scene.at(9), ["Recovered p0 1"]);
}

#[test]
fn a_new_end_is_told() {
    let mut scene = Scene::new(&json!({"action": "partition", "duration": "1m"}), 1, 0);
    scene.at(0);
    scene.fixture.spec = Fixture::new(&json!({"action": "partition", "duration": "1h"})).spec;
    assert_eq!(scene.at(1), NOTHING);
    assert_eq!(scene.at(11), ["Ongoing p0 1"]);
}

#[test]
fn above_a_hundred_victims_only_workloads_are_told() {
    let spec = json!({"action": "partition", "duration": "9s"});
    assert_eq!(Scene::new(&spec, 98, 2).at(0).len(), 100);
    let mut scene = Scene::new(&spec, 99, 2);
    assert_eq!(scene.at(0), NOTHING);
    assert_eq!(scene.at(1), ["Injected db 99", "Injected shop 2"]);
    assert_eq!(scene.at(9), ["Recovered db 99", "Recovered shop 2"]);
}

#[test]
fn a_pod_that_was_told_is_not_called_recovered_when_its_experiment_grows() {
    let mut scene = Scene::new(&json!({"action": "partition", "followPods": true}), 0, 1);
    scene.at(0);
    scene.fixture = scene.fixture.with_pods(200);
    assert_eq!(scene.at(1), NOTHING);
    assert_eq!(scene.at(2), ["Injected shop 199"]);
}

#[test]
fn a_kill_is_told_once_on_the_workload_although_the_pod_is_gone() {
    let mut scene = Scene::new(&json!({"action": "pod-kill"}), 1, 1);
    assert_eq!(scene.at(0), ["Killed db 1", "Killed p1 1"]);
    assert_eq!(scene.at(5000), NOTHING);
}
