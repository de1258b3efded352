//! Renders a manifest as a form, from its kind's schema alone.
//!
//! It shows the fields that are required, have a value, have a problem, or were added by the user.
//! The others are offered under "Add a field".

use std::collections::BTreeSet;

use faultline_api::is_object_name;
use maud::{Markup, html};
use serde_json::Value;

use super::draft::Draft;
use super::edit::is_within;
use super::schema::{self, description};
use super::widget::Widget;
use crate::dashboard::state::State;

/// The most namespaces of one selector whose workloads are offered.
const MAX_NAMESPACES: usize = 20;

struct Form<'a> {
    state: &'a State,
    draft: &'a Draft,
    /// Each problem's message, with the JSON pointer of its field.
    problems: Vec<(String, &'a str)>,
}

#[derive(Clone, Copy)]
struct Field<'a> {
    /// The JSON pointer, which is also the control's ID.
    path: &'a str,
    label: &'a str,
    schema: &'static Value,
    value: &'a Value,
    is_optional: bool,
}

pub fn render(state: &State, draft: &Draft) -> Markup {
    let pointer = |field: &str| format!("/{}", field.replace(['.', '['], "/").replace(']', ""));
    let problems = draft
        .problems
        .iter()
        .map(|problem| (pointer(&problem.field), &*problem.message));
    let form = Form {
        state,
        draft,
        problems: problems.collect(),
    };
    html! {
        @for path in ["/metadata", "/spec"] {
            @if let Some(schema) = draft.kind.and_then(|kind| schema::at(kind, path)) {
                @let value = &draft.value[&path[1..]];
                (form.members(Field { path, label: "", schema, value, is_optional: false }))
            }
        }
    }
}

impl Form<'_> {
    fn members(&self, group: Field) -> Markup {
        let mut shown = Vec::new();
        let mut offered = Vec::new();
        for (name, schema) in schema::fields(group.schema) {
            let path = format!("{}/{name}", group.path);
            let value = &group.value[name];
            let is_optional = !schema::is_required(group.schema, name);
            let is_shown = !is_optional
                || !value.is_null()
                || self
                    .draft
                    .memory
                    .open
                    .iter()
                    .any(|open| is_within(open, &path))
                || self.problems.iter().any(|(at, _)| is_within(at, &path));
            if is_shown {
                shown.push(self.field(Field {
                    path: &path,
                    label: name,
                    schema,
                    value,
                    is_optional,
                }));
            } else if !schema::is_unusable(schema) {
                offered.push((path, name, description(&group.schema["properties"][name])));
            }
        }
        html! {
            @for field in shown { (field) }
            @if !offered.is_empty() {
                details.more id={ "more" (group.path) } {
                    summary { "Add a field" @if !group.label.is_empty() { " to " (group.label) } }
                    @for (path, name, description) in offered {
                        button id={ "add" (path) } type="button" data-operation="add" data-path=(path) {
                            strong { (name) } " " small { (description) }
                        }
                    }
                }
            }
        }
    }

    fn field(&self, field: Field) -> Markup {
        let Field { path, label, .. } = field;
        let widget = Widget::of(label, field.schema, field.value);
        let is_group = matches!(widget, Widget::Group | Widget::Groups);
        // A group's fields show their own problems.
        let is_own = |at: &str| {
            if is_group {
                at == path
            } else {
                is_within(at, path)
            }
        };
        let problems: Vec<_> = self.problems.iter().filter(|(at, _)| is_own(at)).collect();
        let format = match widget {
            Widget::Lines => " Write one on each line.",
            Widget::Pairs => " Write one name=value on each line.",
            Widget::Yaml => " Write it as YAML.",
            _ => "",
        };
        let notes = html! {
            div id={ "notes" (path) } {
                @for (_, message) in &problems { p.problem { (message) } }
                small { (description(field.schema)) (format) }
            }
        };
        let remove = html! {
            @if field.is_optional {
                button.remove id={ "remove" (path) } type="button" data-operation="remove" data-path=(path)
                    aria-label={ "Remove " (label) } { "Remove" }
            }
        };
        html! {
            @if is_group {
                fieldset.field id={ "field" (path) } {
                    legend { (label) }
                    (remove)
                    (notes)
                    @if widget == Widget::Groups {
                        (self.items(field))
                    } @else {
                        @if label == "selector" { (self.workloads(field)) }
                        (self.members(field))
                    }
                }
            } @else {
                div.field id={ "field" (path) } {
                    label for=(path) { (label) }
                    (self.control(field, &widget, !problems.is_empty()))
                    (remove)
                    (notes)
                }
            }
        }
    }

    fn items(&self, list: Field) -> Markup {
        html! {
            @for (index, value) in list.value.as_array().into_iter().flatten().enumerate() {
                (self.field(Field {
                    path: &format!("{}/{index}", list.path),
                    label: &format!("{}[{index}]", list.label),
                    schema: &list.schema["items"],
                    value,
                    is_optional: true,
                }))
            }
            button id={ "append" (list.path) } type="button" data-operation="add" data-path=(list.path) { "Add to " (list.label) }
        }
    }

    fn control(&self, field: Field, widget: &Widget, is_invalid: bool) -> Markup {
        let path = field.path;
        let mut text = widget.show(field.value);
        let namespaces = (path == "/metadata/namespace").then(|| self.state.namespace_names());
        let choices: Vec<&str> = match (widget, &namespaces) {
            (Widget::Text, Some(names)) => {
                text.clone_from(&self.draft.namespace);
                names.iter().map(String::as_str).collect()
            }
            (Widget::Choice(choices), _) => choices.clone(),
            (Widget::Flag, _) => vec!["true", "false"],
            _ => Vec::new(),
        };
        let notes = format!("notes{path}");
        let invalid = is_invalid.then_some("true");
        html! {
            @if !choices.is_empty() {
                select id=(path) data-operation="set" data-path=(path) aria-describedby=(notes) aria-invalid=[invalid] {
                    @if !choices.contains(&&*text) { option value=(text) selected { (text) } }
                    @for choice in choices { option id={ (path) "=" (choice) } selected[choice == text] { (choice) } }
                }
            } @else if matches!(widget, Widget::Lines | Widget::Pairs | Widget::Yaml) || text.contains('\n') {
                textarea id=(path) data-operation="set" data-path=(path) aria-describedby=(notes) aria-invalid=[invalid]
                    rows=(text.lines().count().clamp(2, 12)) spellcheck="false" autocomplete="off" { "\n" (text) }
            } @else {
                input id=(path) data-operation="set" data-path=(path) aria-describedby=(notes) aria-invalid=[invalid]
                    value=(text) spellcheck="false" autocomplete="off";
            }
        }
    }

    /// Offers the workloads of the namespaces that a selector looks in.
    fn workloads(&self, selector: Field) -> Markup {
        let named = selector.value["namespaces"]
            .as_array()
            .into_iter()
            .flatten();
        let mut namespaces: BTreeSet<&str> = named
            .filter_map(Value::as_str)
            .take(MAX_NAMESPACES)
            .collect();
        if namespaces.is_empty() {
            namespaces.insert(&self.draft.namespace);
        }
        let mut own = selector.value.clone();
        own.as_object_mut()
            .map(|fields| fields.remove("namespaces"));
        let mut options = Vec::new();
        let mut remarks = Vec::new();
        for namespace in namespaces.into_iter().filter(|name| is_object_name(name)) {
            match self.state.workloads_in(namespace).as_deref() {
                Some(Ok(found)) if found.is_empty() => {
                    remarks.push(format!("Namespace {namespace} has no workload."))
                }
                Some(Ok(found)) => options.extend(found.iter().map(|(workload, aim)| {
                    (
                        format!("{namespace}/{}", workload.label()),
                        aim.selector == own,
                    )
                })),
                Some(Err(why)) => remarks.push(format!(
                    "The workloads in {namespace} are not offered: {why}."
                )),
                None => remarks.push(format!(
                    "The workloads in {namespace} appear with your next edit."
                )),
            }
        }
        let id = format!("aim{}", selector.path);
        html! {
            div.field id={ "field-" (id) } {
                label for=(id) { "Workload" }
                select id=(id) data-operation="aim" data-path=(selector.path) disabled[options.is_empty()] {
                    option value="" { "Choose one to fill in the selector" }
                    @for (choice, is_chosen) in &options { option id={ (id) "=" (choice) } selected[*is_chosen] { (choice) } }
                }
                small { (remarks.join(" ")) }
            }
        }
    }
}
