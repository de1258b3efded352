use faultline_api::schema::properties;
use tokio::time::Instant;

use super::edit::Operation::{self, Add, Aim, Remove, Set};
use super::widget::Widget;
use super::*;
use crate::new;
use crate::shared::workload::Workload;

fn begin(state: &State, query: &str) -> Draft {
    Draft::read(
        state,
        start::yaml(state, &Query::parse(query)).unwrap(),
        FormMemory::default(),
    )
}

fn edited(state: &State, kind: &str, edits: &[(Operation, &str, &str)]) -> Draft {
    edits.iter().fold(
        begin(state, &format!("kind={kind}")),
        |draft, (operation, path, text)| {
            let edit = Edit {
                operation: *operation,
                path: (*path).into(),
                text: (*text).into(),
            };
            edit.apply(state, draft).unwrap()
        },
    )
}

fn problems(draft: &Draft) -> Vec<String> {
    draft
        .problems
        .iter()
        .map(|problem| format!("{}: {}", problem.field, problem.message))
        .collect()
}

#[test]
fn every_kind_begins_valid_and_its_form_reaches_every_usable_field() {
    let state = State::with_objects([]);
    for kind in catalog::names() {
        let draft = begin(&state, &format!("kind={kind}"));
        assert!(draft.object().is_some(), "{kind}: {:?}", problems(&draft));
        let html = form::render(&state, &draft).into_string();
        for (name, field) in properties(catalog::spec_schema(kind)) {
            let is_there = ["field", "add"]
                .iter()
                .any(|start| html.contains(&format!("id=\"{start}/spec/{name}\"")));
            assert_eq!(is_there, !schema::is_unusable(field), "{kind} {name}");
        }
        assert!(
            !html.contains("jvmChaos") && !html.contains("matchLabels"),
            "{kind}"
        );
    }
}

#[test]
fn typed_text_keeps_the_type_that_its_field_needs() {
    let state = State::with_objects([]);
    let draft = edited(
        &state,
        "HTTPChaos",
        &[
            (Set, "/metadata/name", "007"),
            (Set, "/spec/port", " 81"),
            (Set, "/spec/exemptKubeletProbes", "false"),
            (
                Set,
                "/spec/selector/labelSelectors",
                "canary = no\r\n\r\nversion=1.10",
            ),
            (Set, "/spec/selector/nodes", "010\nnull\n~\n1e3"),
            (Set, "/spec/respond/grpcMessage", " a: #b\n\n"),
            (Set, "/spec/respond/code", ""),
            (Set, "/spec/respond/grpcStatus", "14"),
            (Set, "/spec/path", ""),
        ],
    );
    let spec = &draft.value["spec"];
    assert_eq!(problems(&draft), [""; 0]);
    assert_eq!(draft.value["metadata"]["name"], "007");
    assert_eq!(
        [&spec["port"], &spec["exemptKubeletProbes"]],
        [&json!(81), &json!(false)]
    );
    assert_eq!(
        spec["selector"],
        json!({"labelSelectors": {"canary": "no", "version": "1.10"}, "nodes": ["010", "null", "~", "1e3"]})
    );
    assert_eq!(spec["respond"]["grpcMessage"], " a: #b\n\n");
    assert!(spec.get("path").is_none() && draft.memory.open.contains(&"/spec/path".into()));
}

#[test]
fn text_that_cannot_be_read_is_refused_at_its_field_and_never_dropped() {
    let state = State::with_objects([]);
    for (path, text) in [
        ("/spec/selector/labelSelectors", "app=web\ntier"),
        ("/spec/selector/labelSelectors", "app=web\napp=db"),
        ("/spec/selector/pods", "shop: [a"),
        ("/spec/port", "eighty"),
        ("/spec/duration", "5"),
    ] {
        let draft = edited(&state, "HTTPChaos", &[(Set, path, text)]);
        let html = form::render(&state, &draft).into_string();
        assert!(draft.object().is_none(), "{text}");
        assert!(
            html.contains(&format!("id=\"notes{path}\"><p class=\"problem\">"))
                && html.contains(text),
            "{text}: {html}"
        );
    }
}

#[test]
fn a_choice_brings_its_own_block_in_place_of_the_old_one() {
    let state = State::with_objects([]);
    let loss = edited(&state, "NetworkChaos", &[(Set, "/spec/action", "loss")]);
    assert!(loss.value["spec"].get("delay").is_none());
    assert!(problems(&loss)[0].starts_with("spec.loss.loss: is required"));

    let step = "/spec/templates/1";
    let workflow = edited(
        &state,
        "Workflow",
        &[
            (Set, &format!("{step}/templateType"), "TimeChaos"),
            (Set, &format!("{step}/timeChaos/timeOffset"), "1h"),
        ],
    );
    assert_eq!(problems(&workflow), [""; 0]);
    assert_eq!(
        workflow.value.pointer(step).unwrap()["timeChaos"]["mode"],
        "one"
    );
}

#[test]
fn stepping_through_the_choices_and_back_loses_nothing() {
    let state = State::with_objects([]);
    let steps = ["NetworkChaos", "Workflow", "NetworkChaos", "PodChaos"]
        .map(|kind| (Set, "/spec/type", kind));
    assert_eq!(
        edited(&state, "Schedule", &steps).value,
        begin(&state, "kind=Schedule").value
    );
}

#[test]
fn items_are_added_and_removed() {
    let draft = edited(
        &State::with_objects([]),
        "NetworkChaos",
        &[
            (Add, "/spec/ports", ""),
            (Add, "/spec/ports", ""),
            (Set, "/spec/ports/1/port", "443"),
            (Add, "/spec/ports/1/protocol", ""),
            (Remove, "/spec/ports/0", ""),
        ],
    );
    assert_eq!(draft.value["spec"]["ports"], json!([{"port": 443}]));
    assert!(draft.memory.open.is_empty());
}

#[test]
fn picking_a_workload_aims_the_step_and_the_templates_check() {
    let state = State::with_objects([]);
    let workload = Workload {
        kind: "Deployment".into(),
        name: "web".into(),
    };
    let aim = new::Aim::of(
        &workload,
        "shop",
        &json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}}),
    );
    state.workloads.put(
        "shop".into(),
        Ok(vec![(workload, aim)]).into(),
        Instant::now(),
    );
    let draft = edited(
        &state,
        "Workflow",
        &[(
            Aim,
            "/spec/templates/1/networkChaos/selector",
            "shop/deployment/web",
        )],
    );
    assert_eq!(draft.yaml.matches("app: web").count(), 2, "{}", draft.yaml);
}

#[test]
fn a_copy_has_a_free_name_and_nothing_that_would_stop_it() {
    let run = |name: &str| {
        json!({
            "kind": "PodChaos",
            "metadata": {"name": name, "namespace": "shop", "annotations": {faultline_api::ABORT: "true"}},
            "spec": {"action": "pod-kill", "mode": "one", "selector": {}},
        })
    };
    let state = State::with_objects([run("kill"), run("kill-again")]);
    let copy = begin(&state, "from=shop/podchaos/kill-again");
    assert_eq!(
        copy.value["metadata"],
        json!({"name": "kill-again-2", "namespace": "shop"})
    );
    let taken = edited(&state, "PodChaos", &[(Set, "/metadata/name", "kill")]);
    assert!(problems(&taken)[0].starts_with("metadata.name: is taken"));
}

#[test]
fn odd_yaml_gets_a_problem_and_no_edit_of_it_panics() {
    let state = State::with_objects([]);
    let odd_specs = [
        "7",
        "[a]",
        "{selector: x, ports: [1, null, [2]], delay: [], target: {selector: {namespaces: 1}}}",
    ];
    let odd_specs = odd_specs.map(|spec| format!("kind: NetworkChaos\nmetadata: 1\nspec: {spec}"));
    for yaml in ["", "a: [", "- a", "a: 1\n---\nb: 2"]
        .map(String::from)
        .into_iter()
        .chain(odd_specs)
    {
        let read = || Draft::read(&state, yaml.clone(), FormMemory::default());
        assert!(
            valid_object(&state, &yaml).is_err()
                && editor(&state, &read(), None).0.contains("Line "),
            "{yaml}"
        );
        for operation in [Set, Add, Remove, Aim] {
            for path in [
                "",
                "/",
                "/spec",
                "/metadata/name",
                "/spec/ports/9",
                "/spec/ports/x/port",
                "/spec/selector/nodes",
            ] {
                _ = Edit {
                    operation,
                    path: path.into(),
                    text: "a/b".into(),
                }
                .apply(&state, read());
            }
        }
    }
}

#[test]
fn a_value_that_its_widget_would_spoil_is_edited_as_yaml() {
    let headers = schema::at("HTTPChaos", "/spec/request_headers").unwrap();
    for (value, widget) in [
        (json!({"a": "b=c"}), Widget::Pairs),
        (json!({"a": " b"}), Widget::Yaml),
        (json!({"a=b": "c"}), Widget::Yaml),
    ] {
        assert_eq!(Widget::of("", headers, &value), widget);
        assert_eq!(widget.read(&widget.show(&value)), Some(value));
    }
}
