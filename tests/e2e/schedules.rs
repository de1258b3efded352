//! Schedule.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    harness::{Namespace, assert_delays, check, eventually, merged, named},
    network::delay,
};

fn of_delays(schedule: &str, duration: Option<&str>, rest: Value) -> Value {
    let template = merged(named(&["source"]), delay(50, json!({"duration": duration})));
    merged(json!({"schedule": schedule, "type": "NetworkChaos", "networkChaos": template}), rest)
}

fn tick(child: &Value) -> i64 {
    child["metadata"]["annotations"]["faultline/scheduled-at"]
        .as_str()
        .unwrap()
        .parse::<Timestamp>()
        .unwrap()
        .as_second()
}

fn is_finished(child: &Value) -> bool {
    child["status"].get("finishedAt").is_some()
}

#[test]
fn creates_one_child_per_tick_and_keeps_its_history_limit() {
    let namespace = Namespace::new();
    namespace.pods([("source", 1)]);
    let schedule = namespace.create(
        "Schedule",
        "often",
        of_delays("@every 3s", Some("2s"), json!({"concurrencyPolicy": "Allow", "historyLimit": 2})),
    );
    let mut seen = BTreeMap::new();
    eventually("five runs", || {
        seen.extend(
            namespace.list("NetworkChaos").iter().map(|child| (child["metadata"]["uid"].to_string(), tick(child))),
        );
        check(seen.len(), |runs| *runs >= 5)
    });
    let created = schedule.get().unwrap()["metadata"]["creationTimestamp"]
        .as_str()
        .unwrap()
        .parse::<Timestamp>()
        .unwrap()
        .as_second();
    let mut ticks: Vec<i64> = seen.into_values().map(|tick| tick - created).collect();
    ticks.sort_unstable();
    assert_eq!(ticks[..5], [3, 6, 9, 12, 15]);

    schedule.pause(true);
    let last: Timestamp = schedule.wait_for_phase("Paused")["lastScheduleTime"].as_str().unwrap().parse().unwrap();
    let kept = eventually("the history to settle", || {
        check(namespace.list("NetworkChaos"), |kept| kept.len() == 2 && kept.iter().all(is_finished))
    });
    assert_eq!(kept.iter().map(tick).collect::<Vec<_>>(), [last.as_second() - 3, last.as_second()]);
    assert_eq!(kept[0]["metadata"]["labels"], json!({"managed-by": "often"}));
    schedule.remove();
    eventually("its children to go", || check(namespace.list("NetworkChaos"), Vec::is_empty));
}

#[test]
fn a_cron_schedule_kills_on_the_minute() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 1)]);
    let kill = merged(named(&["victim"]), json!({"action": "pod-kill"}));
    namespace.create("Schedule", "reaper", json!({"schedule": "* * * * *", "type": "PodChaos", "podChaos": kill}));
    victim.object.wait_until_gone();
    let children = namespace.list("PodChaos");
    assert_eq!((children.len(), tick(&children[0]) % 60), (1, 0));
}

#[test]
fn forbid_waits_and_a_pause_reaches_the_run_in_progress() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let schedule = namespace.create("Schedule", "endless", of_delays("@every 2s", None, json!({})));
    schedule.wait("to skip a tick", |status| {
        status["phase"] == "Waiting" && status["lastSkipped"]["reason"] == "StillRunning"
    });
    let children = namespace.list("NetworkChaos");
    assert_eq!(children.len(), 1);
    let child = namespace.object("NetworkChaos", children[0]["metadata"]["name"].as_str().unwrap());

    for (paused, phase, milliseconds) in [(true, "Paused", 0), (false, "Running", 50)] {
        schedule.pause(paused);
        child.wait_for_phase(phase);
        assert_delays(&source.ping(&target.address()), milliseconds, 0);
    }

    // Resuming the Schedule leaves a pause of the user's own in place.
    child.pause(true);
    for suspend in [true, false] {
        schedule.patch(&json!({"spec": {"suspend": suspend}}));
        let is_marked =
            || child.get().unwrap()["metadata"]["annotations"].get("faultline/paused-by-schedule").is_some();
        eventually("the Schedule's mark", || check(is_marked(), |marked| *marked == suspend));
    }
    assert_delays(&source.ping(&target.address()), 0, 0);
    assert_eq!(child.status()["phase"], "Paused");
}
