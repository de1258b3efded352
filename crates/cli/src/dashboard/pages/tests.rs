use faultline_api::testing::{at, merged, released_objects};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::*;
use crate::dashboard::state::{Feed, Halt, Outage};
use crate::dashboard::view::Key;
use crate::shared::workload::Workload;

const MARKUP: &str = "<img src=x>\"";

fn record(pod: &str, key: &str, via: Option<&str>) -> Value {
    json!({"id": format!("shop/{pod}"), "podUID": pod, "selectorKey": key, "phase": "Injected", "via": via})
}

fn delay(name: &str, change: &Value) -> Value {
    let records = [
        record("web-1", ".", Some("Daemon")),
        record("db-0", ".Target", None),
    ];
    let object = json!({
        "kind": "NetworkChaos",
        "metadata": {"name": name, "namespace": "shop", "uid": name, "creationTimestamp": at(0)},
        "spec": {"action": "delay", "delay": {"latency": "50ms"}, "mode": "all", "selector": {}},
        "status": {"phase": "Running", "injectedAt": at(0), "experiment": {"containerRecords": records}},
    });
    merged(&object, change)
}

fn show(state: &State, view: &LiveView, query: &str) -> String {
    main(&live(state, view, &Query::parse(query))).into_string()
}

/// Renders every live page, and the top of one.
fn everything(state: &State) -> String {
    let runs: Vec<_> = state
        .cache
        .borrow()
        .all()
        .map(|entry| LiveView::Run(entry.key.clone()))
        .collect();
    let views = [LiveView::Now, LiveView::History, LiveView::Schedules]
        .into_iter()
        .chain(runs);
    views
        .map(|view| show(state, &view, ""))
        .chain([top(state, "").into_string()])
        .collect()
}

#[track_caller]
fn assert_has(html: &str, parts: &[&str]) {
    for part in parts {
        assert!(html.contains(part), "{part} is not in {html}");
    }
}

#[test]
fn a_fault_is_listed_under_its_victims_workload_and_not_under_the_other_end() {
    let state = State::with_objects([delay("slow", &json!({}))]);
    assert_has(
        &show(&state, &LiveView::Now, ""),
        &["1 fault in force", "on-shop//Pods"],
    );
    let pod = |uid: &str, kind: &str, name: &str| {
        (
            uid.into(),
            (
                uid.into(),
                Workload {
                    kind: kind.into(),
                    name: name.into(),
                },
            ),
        )
    };
    let pods = [
        pod("web-1", "Deployment", "web"),
        pod("db-0", "StatefulSet", "db"),
    ];
    state
        .pods
        .put("shop".into(), Some(pods.into()).into(), Instant::now());
    let html = show(&state, &LiveView::Now, "");
    assert_has(
        &html,
        &[
            "on-shop/Deployment/web",
            "Delays packets by 50ms",
            "no limit",
        ],
    );
    assert!(!html.contains("StatefulSet"), "{html}");
}

#[test]
fn an_unreadable_status_counts_as_in_force_and_can_be_aborted() {
    let state = State::with_objects([delay(
        "odd",
        &json!({"status": {"phase": "Melting", "finishedAt": at(1)}}),
    )]);
    assert_has(
        &show(&state, &LiveView::Now, ""),
        &[
            "1 fault in force",
            "cannot read the status",
            "abort/shop/networkchaos/odd",
        ],
    );
    assert_has(
        &show(&state, &LiveView::History, ""),
        &["cannot read the status"],
    );
}

#[test]
fn a_cache_that_is_loading_or_behind_never_looks_quiet_or_live() {
    let state = State::with_objects([]);
    let is_stale = || top(&state, "").0.contains("data-stale");
    assert!(!is_stale());
    state
        .cache
        .borrow_mut()
        .feeds
        .insert("PodChaos", Feed::Loading);
    assert!(is_stale() && !show(&state, &LiveView::Now, "").contains("Nothing is in force"));
    state
        .cache
        .borrow_mut()
        .feeds
        .insert("PodChaos", Feed::Behind("cut".into()));
    assert!(is_stale());
    state
        .cache
        .borrow_mut()
        .feeds
        .insert("PodChaos", Feed::Forbidden);
    assert_has(
        &everything(&state),
        &[
            "Faults may be in force",
            "You may not list and watch PodChaos",
        ],
    );
    state.cache.borrow_mut().feeds.clear();
    state.has_no_controller.set(true);
    assert!(is_stale());
    state.has_no_controller.set(false);
    state.outage.replace(Some(Outage {
        since: at(0),
        cause: String::new(),
    }));
    state.halt.replace(Halt::On {
        reason: String::new(),
    });
    assert_has(
        &top(&state, "").0,
        &["data-stale", "The recovery cannot be confirmed"],
    );
}

#[test]
fn actions_are_offered_only_where_the_user_may_take_them() {
    let mut state = State::with_objects([
        delay("ours", &json!({})),
        delay("theirs", &json!({"metadata": {"namespace": "bank"}})),
    ]);
    state.set_rights("", false);
    state.set_rights("shop", true);
    state.set_rights("bank", false);
    let html = everything(&state);
    assert!(
        html.contains("pause/shop/")
            && !html.contains("pause/bank/")
            && !html.contains("abort/bank/")
    );
    state.is_read_only = true;
    assert!(!everything(&state).contains("data-post"));
}

#[test]
fn a_step_that_its_workflow_holds_says_so_and_offers_no_pause() {
    let owner = json!({"apiVersion": "chaos-mesh.org/v1alpha1", "kind": "Workflow", "name": "w", "uid": "w", "controller": true});
    let metadata = json!({"ownerReferences": [owner], "annotations": {faultline_api::PAUSED_BY_SCHEDULE: "true"}});
    let html = everything(&State::with_objects([delay(
        "step",
        &json!({"metadata": metadata}),
    )]));
    assert!(
        html.contains("Its Workflow is paused") && !html.contains("pause/shop/"),
        "{html}"
    );
}

#[test]
fn names_and_messages_stay_text() {
    let state = State::with_objects([delay(
        "odd",
        &json!({
            "metadata": {"annotations": {faultline_api::AUTHOR: MARKUP}},
            "spec": {"externalTargets": [MARKUP]},
            "status": {"cause": MARKUP, "warnings": [MARKUP], "checks": [{"name": MARKUP, "watchedFrom": at(0)}]},
        }),
    )]);
    state.halt.replace(Halt::On {
        reason: MARKUP.into(),
    });
    let html = everything(&state);
    assert!(
        html.contains("&lt;img src=x&gt;&quot;") && !html.contains("<img src=x"),
        "{html}"
    );
}

#[test]
fn every_released_object_has_a_page_with_no_inline_style() {
    let is_ours =
        |object: &Value| !["Pod", "WorkflowNode"].contains(&object["kind"].as_str().unwrap());
    let html = everything(&State::with_objects(
        released_objects().unwrap().into_iter().filter(is_ours),
    ));
    assert_has(&html, &["Timeline", "Graph", "Next runs"]);
    assert!(!html.contains(" style=") && !html.contains("cannot read"));
}

#[test]
fn history_is_filtered_and_split_into_pages() {
    let run = |number: i64| {
        delay(
            &format!("run-{number}"),
            &json!({
                "metadata": {"creationTimestamp": at(number), "namespace": if number == 7 { "bank" } else { "shop" }},
                "status": {"phase": "Finished", "finishedAt": at(200), "verdict": if number < 10 { "Failed" } else { "Passed" }},
            }),
        )
    };
    let state = State::with_objects((0..150).map(run));
    for (query, rows) in [
        ("", 100),
        ("page=2", 50),
        ("page=99&verdict=", 50),
        ("page=0", 100),
        ("verdict=Failed", 10),
        ("verdict=Failed&namespace=shop&kind=NetworkChaos", 9),
        ("kind=PodChaos", 0),
    ] {
        assert_eq!(
            show(&state, &LiveView::History, query)
                .matches("<tr id=")
                .count(),
            rows,
            "{query}"
        );
    }
}

#[test]
fn each_pod_of_a_packed_status_has_a_row() {
    let members: Vec<_> = (0..1050)
        .map(|number| format!("uid-{number},{number}"))
        .collect();
    let group = json!({"namespace": "shop", "selectorKey": ".", "phase": "Injected", "via": "Daemon", "injectedCount": 1, "members": members.join(" ")});
    let experiment = json!({"containerRecords": null, "recordGroups": [group]});
    let state = State::with_objects([delay(
        "wide",
        &json!({"status": {"matchedPackets": 1, "experiment": experiment}}),
    )]);
    let html = show(
        &state,
        &LiveView::Run(Key::new("shop", "NetworkChaos", "wide")),
        "page=11",
    );
    assert_has(
        &html,
        &[
            "1001 to 1050 of 1050",
            "shop/uid-1049",
            "1049 packets matched",
        ],
    );
}

#[test]
fn a_schedules_next_runs_are_in_its_own_zone() {
    for (schedule, expected) in [
        ("0 9 * * *", ["Asia/Tokyo", "Sun 3 Jan 2027, 09:00:00"]),
        (
            "CRON_TZ=Europe/Paris 0 1 * * *",
            ["Europe/Paris", "Sun 3 Jan 2027, 01:00:00"],
        ),
    ] {
        let state = State::with_objects([json!({
            "kind": "Schedule",
            "metadata": {"name": "daily", "namespace": "shop"},
            "spec": {"schedule": schedule, "type": "PodChaos"},
            "status": {"timetable": format!("{schedule} in Asia/Tokyo"), "nextScheduleTime": at(0)},
        })]);
        assert_has(&show(&state, &LiveView::Schedules, ""), &expected);
    }
}
