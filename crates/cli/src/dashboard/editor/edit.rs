//! Applies one change in the form to the manifest.

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};

use super::draft::Draft;
use super::schema;
use super::widget::Widget;
use crate::dashboard::state::State;
use crate::new::Aim;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Gives a field the value that `text` stands for.
    Set,
    /// Shows an optional field, or appends an item to a list.
    Add,
    Remove,
    /// Makes a selector match the workload that `text` names, as `namespace/kind/name`.
    Aim,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub operation: Operation,
    /// The JSON pointer of the field.
    pub path: String,
    pub text: String,
}

impl Edit {
    pub fn apply(&self, state: &State, mut draft: Draft) -> anyhow::Result<Draft> {
        let path = &self.path;
        let changed = match self.operation {
            Operation::Set => set(&mut draft, path, &self.text),
            Operation::Add => add(&mut draft, path),
            Operation::Remove => remove(&mut draft, path),
            Operation::Aim => aim(state, &mut draft, path, &self.text),
        };
        changed.with_context(|| {
            format!("the form no longer fits the YAML at {path}: edit it there")
        })?;
        Ok(Draft::read(
            state,
            serde_saphyr::to_string(&draft.value)?,
            draft.memory,
        ))
    }
}

fn value_at<'a>(draft: &'a Draft, path: &str) -> &'a Value {
    draft.value.pointer(path).unwrap_or(&Value::Null)
}

fn widget_at(draft: &Draft, path: &str) -> Option<Widget> {
    let (_, name) = path.rsplit_once('/')?;
    Some(Widget::of(
        name,
        schema::at(draft.kind?, path)?,
        value_at(draft, path),
    ))
}

/// Returns the place of a field, and creates it and the maps above it if need be.
fn place<'a>(manifest: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('/').skip(1).try_fold(manifest, |value, step| {
        if value.is_null() {
            *value = json!({});
        }
        match value {
            Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
            Value::Object(fields) => Some(fields.entry(step).or_insert(Value::Null)),
            _ => None,
        }
    })
}

fn set(draft: &mut Draft, path: &str, text: &str) -> Option<()> {
    let widget = widget_at(draft, path)?;
    let old = widget.show(value_at(draft, path));
    let Some(value) = widget.read(text) else {
        // The field stays in the form, since the user may be about to type in it again.
        remove(draft, path)?;
        draft.memory.open.push(path.into());
        return Some(());
    };
    *place(&mut draft.value, path)? = value;
    if matches!(widget, Widget::Choice(_)) && old != text {
        switch_block(draft, path.rsplit_once('/')?.0, &old, text);
    }
    Some(())
}

/// A choice often has a field of the same name beside it, as `action: loss` has `loss`. The old
/// choice's field makes way for the new one's, which takes over its pods.
fn switch_block(draft: &mut Draft, parent: &str, old: &str, new: &str) -> Option<()> {
    let fields = schema::fields(schema::at(draft.kind?, parent)?);
    let named = |choice: &str| {
        fields
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(choice))
    };
    let mut former = Value::Null;
    if let Some((name, _)) = named(old) {
        let path = format!("{parent}/{name}");
        former = value_at(draft, &path).clone();
        remove(draft, &path);
        if !former.is_null() {
            draft.memory.parked.insert(path, former.clone());
        }
    }
    let (name, block) = named(new)?;
    let path = format!("{parent}/{name}");
    value_at(draft, &path).is_null().then_some(())?;
    if let Some(parked) = draft.memory.parked.remove(&path) {
        *place(&mut draft.value, &path)? = parked;
        return Some(());
    }
    add(draft, &path)?;
    for field in ["mode", "value", "selector"] {
        if !former[field].is_null() && schema::child(block, field).is_some() {
            *place(&mut draft.value, &format!("{path}/{field}"))? = former[field].take();
        }
    }
    Some(())
}

fn add(draft: &mut Draft, path: &str) -> Option<()> {
    match widget_at(draft, path)? {
        Widget::Group => {
            let group = place(&mut draft.value, path)?;
            if group.is_null() {
                *group = json!({});
            }
        }
        Widget::Groups => match place(&mut draft.value, path)? {
            Value::Array(items) => items.push(json!({})),
            absent => *absent = json!([{}]),
        },
        _ => draft.memory.open.push(path.into()),
    }
    Some(())
}

fn remove(draft: &mut Draft, path: &str) -> Option<()> {
    let (parent, name) = path.rsplit_once('/')?;
    let mut gone = path;
    match draft.value.pointer_mut(parent) {
        Some(Value::Object(fields)) => _ = fields.remove(name),
        Some(Value::Array(items)) => {
            items.remove(name.parse().ok().filter(|index| *index < items.len())?);
            // The later items move up, so no pointer into the list holds.
            gone = parent;
        }
        _ => {}
    }
    draft.memory.open.retain(|open| !is_within(open, gone));
    draft
        .memory
        .parked
        .retain(|parked, _| !is_within(parked, gone));
    Some(())
}

/// Whether a JSON pointer leads to a field, or to something in it.
pub fn is_within(pointer: &str, field: &str) -> bool {
    pointer
        .strip_prefix(field)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn aim(state: &State, draft: &mut Draft, path: &str, choice: &str) -> Option<()> {
    let Some((namespace, label)) = choice.split_once('/') else {
        return Some(());
    };
    let workloads = state.workloads_in(namespace)?;
    let (_, aim) = workloads
        .iter()
        .flatten()
        .find(|(workload, _)| workload.label() == label)?;
    let mut selector = aim.selector.clone();
    if namespace != draft.namespace {
        selector["namespaces"] = json!([namespace]);
    }
    *place(&mut draft.value, path)? = selector;
    let placeholder = Aim::placeholder(None);
    let parent = draft.value.pointer_mut(path.rsplit_once('/')?.0)?;
    for (field, old, new) in [
        ("port", &placeholder.port, &aim.port),
        ("volumePath", &placeholder.volume, &aim.volume),
    ] {
        if let Some(value) = parent.get_mut(field).filter(|value| *value == old) {
            value.clone_from(new);
        }
    }
    replace_check_labels(&mut draft.value, &placeholder.labels, &aim.labels);
    Some(())
}

/// Aims the template's Kubernetes checks too. Other selectors are left for the user to aim.
fn replace_check_labels(value: &mut Value, old: &Value, new: &Value) {
    if let Some(labels) = value
        .pointer_mut("/kubernetes/labelSelectors")
        .filter(|labels| *labels == old)
    {
        labels.clone_from(new);
    }
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_check_labels(item, old, new)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| replace_check_labels(field, old, new)),
        _ => {}
    }
}
