//! Works out what a template does, and checks that it has exactly the fields for its type.

use serde_json::Value;

use super::stray_fields;
use crate::check::{Check, Mode};
use crate::kinds::Kind;
use crate::step_spec::validate_nested;
use crate::workflow::spec::{Task, Template};
use crate::{Invalid, catalog, ensure, schedule, status_check};

#[derive(Clone, Debug)]
pub enum StepAction {
    /// The step only contains other steps, and ends when they have ended.
    Group,
    Suspend,
    Task(Task),
    /// The step creates an experiment, a Schedule or a StatusCheck of this kind, with this spec.
    Object(&'static str, Value),
}

/// Returns the kind of object that a template creates, and the field that holds the object's spec.
fn object(template: &Template) -> Option<(&'static str, &'static str)> {
    let experiment = Kind::named(&template.kind).map(|kind| (kind.name, kind.template_field));
    experiment.or([
        (schedule::KIND, "schedule"),
        (status_check::KIND, "statusCheck"),
    ]
    .into_iter()
    .find(|(name, _)| *name == template.kind))
}

/// Drops the unknown fields of the spec of a template's object, and returns them.
pub fn drop_stray_fields(template: &mut Template) -> Vec<Invalid> {
    let dropped = object(template).and_then(|(kind, field)| {
        let spec = template.specs.get_mut(field)?;
        let dropped = stray_fields::drop_from(catalog::spec_schema(kind), spec).into_iter();
        Some(dropped.map(|stray| stray.under(field)).collect())
    });
    dropped.unwrap_or_default()
}

pub fn action(template: &Template) -> StepAction {
    match (object(template), &template.task) {
        (Some((kind, field)), _) => {
            let mut spec = template.specs.get(field).cloned().unwrap_or_default();
            // In a Workflow's Schedule, Chaos Mesh reads a starting deadline of 0 as no deadline.
            if let Some(fields) = spec.as_object_mut().filter(|_| kind == schedule::KIND) {
                fields.retain(|field, value| field != "startingDeadlineSeconds" || *value != 0);
                // At least one finished run is kept, so that the Workflow can see that it injected
                // something.
                fields.entry("historyLimit").and_modify(|limit| {
                    if *limit == 0 {
                        *limit = 1.into()
                    }
                });
            }
            StepAction::Object(kind, spec)
        }
        (None, Some(task)) => StepAction::Task(task.clone()),
        (None, None) if template.kind == "Suspend" => StepAction::Suspend,
        (None, None) => StepAction::Group,
    }
}

/// Checks that a template has exactly the fields for its type, and returns its warnings.
pub fn validate(template: &Template) -> Result<Vec<String>, Invalid> {
    let kind = &*template.kind;
    let object = object(template);
    let is_known =
        object.is_some() || ["Serial", "Parallel", "DAG", "Suspend", "Task"].contains(&kind);
    ensure(
        is_known,
        "templateType",
        &format!(
            "Faultline has no {kind}; see kubectl explain workflow.spec.templates.templateType"
        ),
    )?;
    let fields = [
        (
            "children",
            !template.children.is_empty(),
            matches!(kind, "Serial" | "Parallel"),
        ),
        ("steps", !template.steps.is_empty(), kind == "DAG"),
        ("task", template.task.is_some(), kind == "Task"),
        (
            "conditionalBranches",
            !template.conditional_branches.is_empty(),
            kind == "Task",
        ),
        (
            "abortWithStatusCheck",
            template.abort_with_status_check,
            kind == status_check::KIND,
        ),
    ];
    let specs = template
        .specs
        .keys()
        .map(|field| (&**field, true, object.is_some_and(|(_, own)| own == field)));
    for (field, is_given, belongs) in fields.into_iter().chain(specs) {
        ensure(
            !is_given || belongs,
            field,
            &format!("does not belong in a template of type {kind}: remove it"),
        )?;
    }

    ensure(
        !template.abort_with_status_check || template.continue_on_failure != Some(true),
        "continueOnFailure",
        "contradicts abortWithStatusCheck: remove one of them",
    )?;
    ensure(
        kind != "Suspend" || template.deadline.is_some(),
        "deadline",
        "Suspend needs one, such as deadline: 30s",
    )?;
    ensure(
        kind != "Task" || template.task.is_some(),
        "task",
        "Task needs its container, in task.container",
    )?;

    let Some((_, field)) = object else {
        return Ok(Vec::new());
    };
    let StepAction::Object(_, spec) = action(template) else {
        return Ok(Vec::new());
    };
    let under = |invalid: Invalid| invalid.under(field);
    ensure(
        !spec.is_null(),
        field,
        &format!("{kind} needs its spec here"),
    )?;
    ensure(
        Kind::named(kind).is_none() || spec.get("duration").is_none(),
        "duration",
        "use the template's deadline instead",
    )
    .map_err(under)?;
    ensure(
        kind != schedule::KIND || spec["type"] != crate::workflow::KIND,
        "type",
        "a Schedule inside a Workflow cannot run Workflows",
    )
    .map_err(under)?;
    let mut warnings = validate_nested(kind, &spec).map_err(under)?;
    let continuous = Check::parse(&spec)
        .ok()
        .filter(|check| check.mode == Some(Mode::Continuous));
    warnings.extend(
        continuous.and_then(|check| check.too_slow(field, check.duration.or(template.deadline)?)),
    );
    Ok(warnings)
}
