//! Schedules: their ticks, history, concurrency policies and pauses.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use faultline_probe::Stream;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{Namespace, assert_delays, check, eventually, merged, named};
use crate::network::delay;

fn delay_schedule(schedule: &str, duration: Option<&str>, rest: Value) -> Value {
    let template = merged(named(&["source"]), delay(50, json!({"duration": duration})));
    merged(
        json!({"schedule": schedule, "type": "NetworkChaos", "networkChaos": template}),
        rest,
    )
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
        delay_schedule(
            "@every 3s",
            Some("2s"),
            json!({"concurrencyPolicy": "Allow", "historyLimit": 2}),
        ),
    );
    let mut seen = BTreeMap::new();
    eventually("five runs", || {
        seen.extend(
            namespace
                .list("NetworkChaos")
                .iter()
                .map(|child| (child["metadata"]["uid"].to_string(), tick(child))),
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
    let last: Timestamp = schedule.wait_for_phase("Paused")["lastScheduleTime"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let kept = eventually("the history to settle", || {
        check(namespace.list("NetworkChaos"), |kept| {
            kept.len() == 2 && kept.iter().all(is_finished)
        })
    });
    assert_eq!(
        kept.iter().map(tick).collect::<Vec<_>>(),
        [last.as_second() - 3, last.as_second()]
    );
    assert_eq!(
        kept[0]["metadata"]["labels"],
        json!({"managed-by": "often"})
    );
    schedule.remove();
    eventually("its children to go", || {
        check(namespace.list("NetworkChaos"), Vec::is_empty)
    });
}

#[test]
fn a_cron_schedule_kills_on_the_minute() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 1)]);
    let kill = merged(named(&["victim"]), json!({"action": "pod-kill"}));
    namespace.create(
        "Schedule",
        "reaper",
        json!({"schedule": "* * * * *", "type": "PodChaos", "podChaos": kill}),
    );
    victim.object.wait_until_gone();
    let children = namespace.list("PodChaos");
    assert_eq!((children.len(), tick(&children[0]) % 60), (1, 0));
}

#[test]
fn forbid_waits_and_a_pause_reaches_the_run_in_progress() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let schedule = namespace.create(
        "Schedule",
        "endless",
        delay_schedule("@every 2s", None, json!({})),
    );
    schedule.wait("to skip a tick", |status| {
        status["phase"] == "Waiting" && status["lastSkipped"]["reason"] == "StillRunning"
    });
    let children = namespace.list("NetworkChaos");
    assert_eq!(children.len(), 1);
    let child = namespace.object(
        "NetworkChaos",
        children[0]["metadata"]["name"].as_str().unwrap(),
    );

    for (paused, phase, milliseconds) in [(true, "Paused", 0), (false, "Running", 50)] {
        schedule.pause(paused);
        child.wait_for_phase(phase);
        assert_delays(&source.ping(&target.address()), milliseconds, 0);
    }

    // Resuming the Schedule leaves a pause of the user's own in place.
    child.pause(true);
    for suspend in [true, false] {
        schedule.patch(&json!({"spec": {"suspend": suspend}}));
        let is_marked = || {
            child.get().unwrap()["metadata"]["annotations"]
                .get("faultline/paused-by-schedule")
                .is_some()
        };
        eventually("the Schedule's mark", || {
            check(is_marked(), |marked| *marked == suspend)
        });
    }
    assert_delays(&source.ping(&target.address()), 0, 0);
    assert_eq!(child.status()["phase"], "Paused");
}

#[test]
fn a_schedule_created_again_waits_for_the_runs_of_the_old_one() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let name = "n".repeat(200);
    let create = || {
        namespace.create(
            "Schedule",
            &name,
            delay_schedule("@every 1s", None, json!({})),
        )
    };
    let only_child = || {
        let children = eventually("one run", || {
            check(namespace.list("NetworkChaos"), |children| {
                children.len() == 1
            })
        });
        namespace.object(
            "NetworkChaos",
            children[0]["metadata"]["name"].as_str().unwrap(),
        )
    };
    let old = create();
    let old_child = only_child();
    old_child.wait_for_phase("Running");
    old_child
        .patch(&json!({"metadata": {"finalizers": ["chaos-mesh/records", "example.com/slow"]}}));

    let echoes = thread::scope(|scope| {
        let sender = scope.spawn(|| source.send(&target.address(), Stream::of(800, 100)));
        old.remove();
        let status = create().wait("to wait", |status| {
            status["phase"] == "Waiting" && status["lastSkipped"].is_object()
        });
        assert_eq!(
            (status.get("active"), only_child().name),
            (None, old_child.name.clone())
        );
        eventually("only the other finalizer", || {
            check(
                old_child.get().unwrap()["metadata"]["finalizers"].take(),
                |left| *left == json!(["example.com/slow"]),
            )
        });
        old_child.patch(&json!({"metadata": {"finalizers": null}}));
        old_child.wait_until_gone();
        only_child().wait_for_phase("Running");
        sender.join().unwrap()
    });
    // Two runs at once would double the delay for a second or more.
    assert!(
        echoes
            .replies
            .iter()
            .filter(|echo| echo.out_ms >= 100.0)
            .count()
            < 50
    );
    assert_delays(&source.ping(&target.address()), 50, 0);
}

#[test]
fn replace_ends_the_last_run_and_the_same_name_works_in_two_namespaces() {
    let namespace = Namespace::new();
    let other = namespace.sibling();
    namespace.pods([("source", 1)]);
    other.pods([("source", 2)]);
    other
        .create(
            "Schedule",
            "same",
            delay_schedule("@every 2s", None, json!({})),
        )
        .wait_for_phase("Waiting");
    let steady = other.list("NetworkChaos")[0]["metadata"]["uid"].take();

    namespace.create(
        "Schedule",
        "same",
        delay_schedule(
            "*/2 * * * * *",
            None,
            json!({"concurrencyPolicy": "Replace"}),
        ),
    );
    let mut ran = BTreeSet::new();
    eventually("three runs", || {
        let children = namespace.list("NetworkChaos");
        assert!(children.len() <= 1);
        ran.extend(
            children
                .iter()
                .filter(|child| child["status"]["phase"] == "Running")
                .map(tick),
        );
        check(ran.len(), |runs| *runs >= 3)
    });
    assert_eq!(
        other
            .list("NetworkChaos")
            .iter()
            .map(|child| &child["metadata"]["uid"])
            .collect::<Vec<_>>(),
        [&steady]
    );
}

#[test]
fn a_run_that_finds_no_pod_neither_blocks_nor_piles_up() {
    let namespace = Namespace::new();
    let kill = merged(
        named(&["a", "b", "c"]),
        json!({"action": "pod-kill", "mode": "one"}),
    );
    let schedule = namespace.create(
        "Schedule",
        "reaper",
        json!({"schedule": "@every 2s", "historyLimit": 1, "type": "PodChaos", "podChaos": kill}),
    );
    let mut ticks = BTreeSet::new();
    eventually("three runs", || {
        let children = namespace.list("PodChaos");
        assert!(children.len() <= 1);
        ticks.extend(children.iter().map(tick));
        check(ticks.len(), |runs| *runs >= 3)
    });
    schedule.pause(true);
    schedule.wait_for_phase("Paused");
    let pods = namespace.pods([("a", 1), ("b", 2), ("c", 2)]);
    schedule.pause(false);
    for pod in pods {
        pod.object.wait_until_gone();
    }
}
