use faultline_api::testing::at;
use serde_json::{Value, json};

use super::timeline::{Mark, Section};
use super::*;
use crate::shared::testing::{UNREADABLE, unreadable};

const MARKUP: &str =
    "</title></style><script>alert(1)</script><img src=x>\" onload=\"x | [a](b) `c` *d* \n# e\x1b";

fn report(kind: &'static str, name: &str, spec: &Value, status: &Value) -> Report {
    let object = json!({
        "metadata": {"name": name, "namespace": name, "creationTimestamp": at(0)},
        "spec": spec,
        "status": status,
    });
    Report::of(
        &Object {
            kind,
            stored: serde_json::from_value(object).unwrap(),
        },
        None,
        at(60),
    )
    .unwrap()
}

fn experiment(text: &str) -> Report {
    let event = |operation, outcome, second| {
        json!({
            "operation": operation,
            "type": outcome,
            "timestamp": at(second),
            "message": text,
        })
    };
    let events = [
        event("Apply", "Succeeded", 1),
        event("Apply", "Failed", 5),
        event("Apply", "Succeeded", 8),
        event("Recover", "Failed", 10),
        event("Recover", "Succeeded", 12),
    ];
    let result = |outcome, second| {
        json!({
            "check": text,
            "outcome": outcome,
            "time": at(second),
            "message": text,
        })
    };
    let status = json!({
        "phase": "Finished",
        "verdict": "Aborted",
        "cause": text,
        "finishedAt": at(12),
        "warnings": [text],
        "checks": [{
            "name": text,
            "field": "checks[0]",
            "result": "Passed",
            "watchedUntil": at(8),
            "timeToRecover": "2.000s",
            "series": [
                {"time": at(0), "value": "0.1"},
                {"time": at(6), "failed": true},
                {"time": at(9), "value": "inf"},
                {"time": at(10), "value": "0.4"},
            ],
        }],
        "checkResults": [result("Success", 0), result("Failure", 9)],
        "experiment": {
            "containerRecords": [
                {"id": text, "node": text, "via": "Daemon", "events": events},
                {"id": "peer", "injectedCount": 1},
            ],
        },
    });
    let query = json!({"url": "http://p", "query": text, "operator": "<", "threshold": "0.5"});
    let spec = json!({"action": text, "checks": [{"type": "Prometheus", "recoverWithin": "5s", "prometheus": query}]});
    report("NetworkChaos", text, &spec, &status)
}

fn workflow(text: &str) -> Report {
    let templates = json!([
        {"name": "main", "templateType": "Serial", "children": ["both", text]},
        {"name": "both", "templateType": "Parallel", "children": [text, "ask"]},
        {
            "name": "ask",
            "templateType": "Task",
            "task": {"container": {}},
            "conditionalBranches": [{"target": text}],
        },
        {
            "name": text,
            "templateType": "PodChaos",
            "podChaos": {"action": "pod-kill", "mode": "one", "selector": {}},
        },
    ]);
    let step = json!({
        "phase": "Finished",
        "verdict": "Failed",
        "message": text,
        "startTime": at(1),
        "injectedAt": at(2),
        "targets": [text],
    });
    report(
        "Workflow",
        text,
        &json!({"entry": "main", "templates": templates}),
        &json!({"phase": "Running", "cause": text, "steps": vec![step; 6]}),
    )
}

#[test]
fn a_pods_lane_shows_its_gaps_and_a_checks_lane_its_changes() {
    let sections = experiment("x").timeline.sections;
    let spans = |section| {
        sections[&section]
            .iter()
            .flat_map(|lane| &lane.spans)
            .map(|span| (span.mark, span.from, span.to))
            .collect::<Vec<_>>()
    };
    let expected = [
        (Mark::InForce, 1, 5),
        (Mark::Error, 5, 5),
        (Mark::Error, 10, 10),
        (Mark::InForce, 8, 12),
        (Mark::Passing, 0, 9),
        (Mark::Failing, 9, 12),
    ];
    assert_eq!(
        [spans(Section::Pods), spans(Section::Checks)].concat(),
        expected.map(|(mark, from, to)| (mark, at(from), at(to)))
    );
}

#[test]
fn groups_are_dissolved_into_arrows_between_their_steps() {
    let diagram = workflow("kill").diagram;
    let nodes: Vec<_> = diagram
        .nodes
        .iter()
        .map(|node| (&*node.name, node.column, node.row))
        .collect();
    assert_eq!(
        nodes,
        [
            ("kill", 0, 0),
            ("ask", 0, 1),
            ("kill", 1, 0),
            ("kill", 2, 0)
        ]
    );
    assert_eq!(Vec::from_iter(diagram.arrows), [(0, 3), (1, 2), (2, 3)]);
}

/// Markup in names and messages must add no character that is special in HTML or Markdown.
#[test]
fn names_and_messages_with_markup_stay_text() {
    for (format, special, shown) in [
        (Format::Html, "<>\"\x1b", "&lt;script&gt;alert(1)"),
        (
            Format::Markdown,
            "<>\"|[]()`\n",
            "&#60;script&#62;alert&#40;1&#41;",
        ),
    ] {
        let [harmless, hostile] =
            ["x", MARKUP].map(|text| format.render(&[experiment(text), workflow(text)]));
        let skeleton = |page: &str| {
            page.chars()
                .filter(|c| special.contains(*c))
                .collect::<String>()
        };
        assert_eq!(skeleton(&hostile), skeleton(&harmless));
        assert!(hostile.matches(shown).count() > 10, "{hostile}");
    }
}

#[test]
fn a_report_on_an_unreadable_status_is_an_error() {
    let path = std::env::temp_dir().join(format!("faultline-report-{}.md", std::process::id()));
    let saved = save(
        &path,
        [(&unreadable(), (Verdict::Passed, String::new()))].into_iter(),
    );
    _ = fs::remove_file(path);
    assert!(format!("{:#}", saved.unwrap_err()).starts_with(UNREADABLE));
}

#[test]
fn a_check_is_told_and_plotted_against_the_faults() {
    let [html, markdown] =
        [Format::Html, Format::Markdown].map(|format| format.render(&[experiment("x")]));
    for part in [
        "NetworkChaos x on all pods",
        "x &lt; 0.5; every 10s, and it must pass again within 5s",
        "It recovered in 2.000s",
        r#"<rect class="fault" x="8.33%" width="33.33%""#,
        r#"<line class="curve" x1="0.00%" y1="53.4" x2="83.33%" y2="18.6">"#,
        r#"<rect class="recovery" x="66.67%" width="16.67%""#,
    ] {
        assert!(html.contains(part), "{part} is not in {html}");
    }
    assert!(
        markdown.contains("| x | `▂...................!.........=..▇......` | 0 to 0.5 |"),
        "{markdown}"
    );
}

#[test]
fn a_long_workflow_is_drawn_downwards_within_the_page() {
    let templates = json!([
        {"name": "main", "templateType": "Serial", "children": vec!["wait"; 12]},
        {"name": "wait", "templateType": "Suspend", "deadline": "1s"},
    ]);
    let report = report(
        "Workflow",
        "w",
        &json!({"entry": "main", "templates": templates}),
        &json!({}),
    );
    let html = Format::Html.render(&[report]);
    assert!(
        html.contains(r#"width="202" viewBox="0 0 202 976""#),
        "{html}"
    );
    assert!(html.contains(r#"<rect x="2" y="926""#));
}
