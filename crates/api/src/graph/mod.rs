//! Expands a Workflow into a tree of steps, in which siblings may depend on each other.
//!
//! The children of a Serial step form a chain of dependencies, and those of a Parallel step have
//! none. A Task's branches are its children.

mod action;
mod cycle;
mod failure;
mod role;
mod stray_fields;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::action::{action, drop_stray_fields, validate};
use self::cycle::find_cycle;
use crate::check::Check;
use crate::kinds::Kind;
use crate::step_spec::conform;
use crate::values::GoDuration;
use crate::workflow::spec::{GraphStep, Template, WorkflowSpec};
use crate::{Invalid, ensure, expression, invalid, schema_errors, size, status_check};

pub use self::action::StepAction;
pub use self::role::{Purpose, Role};

const MAX_STEPS: usize = 200;
/// The limit on the total size of the steps. Each step has a copy of its template, so a small spec
/// could otherwise fill the controller's memory.
const MAX_BYTES: usize = 2 << 20;
const MAX_WARNINGS: usize = 32;

#[derive(Debug, Default)]
pub enum Readiness {
    #[default]
    Finished,
    Injected,
    Check(Box<Check>),
}

#[derive(Debug)]
pub struct Step {
    pub path: String,
    pub template: String,
    pub template_type: String,
    pub action: StepAction,
    pub role: Role,
    pub deadline: Option<GoDuration>,
    pub aborts_on_failure: bool,
    /// The template's own `continueOnFailure`.
    continue_on_failure: Option<bool>,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub depends_on: Vec<usize>,
    /// The condition under which the step runs, if the step is a branch of a Task.
    pub expression: Option<String>,
    pub precondition: Option<Check>,
    pub readiness: Readiness,
    pub cleaned_up_when: Option<Check>,
}

/// The steps of a Workflow. The entry is first, and each step comes before the steps that it
/// contains.
#[derive(Debug, Default)]
pub struct Graph {
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    pub require_effect: bool,
    /// The unknown fields that were dropped from the steps' specs. Each also has a warning.
    pub(crate) stray_fields: Vec<Invalid>,
    /// The size of each template, as JSON and once it is decoded.
    template_bytes: Vec<(usize, usize)>,
    /// The total size, as JSON, of the templates of the steps that have been added so far.
    bytes: usize,
    /// The same total, once they are decoded.
    decoded_bytes: usize,
}

impl Graph {
    pub fn parse(spec: &Value) -> Result<Self, Invalid> {
        let template_bytes = spec["templates"]
            .as_array()
            .into_iter()
            .flatten()
            .map(Value::to_string)
            .map(|json| (json.len(), size::of_json(&json)));
        let mut graph = Self {
            template_bytes: template_bytes.collect(),
            ..Self::default()
        };
        let mut spec: WorkflowSpec = invalid::decode(schema_errors::without_nulls(spec))?;
        for (index, template) in spec.templates.iter_mut().enumerate() {
            if graph.stray_fields.len() < schema_errors::MAX_ERRORS {
                let dropped = drop_stray_fields(template).into_iter();
                let under = |stray: Invalid| stray.under(&format!("templates[{index}]"));
                graph.stray_fields.extend(dropped.map(under));
            }
        }
        let warning = |stray: &Invalid| format!("ignored {stray}");
        graph.warnings = graph.stray_fields.iter().map(warning).collect();
        graph.require_effect = spec.require_effect;
        for (index, template) in spec.templates.iter().enumerate() {
            let under = |invalid: Invalid| invalid.under(&format!("templates[{index}]"));
            ensure(
                spec.templates[..index]
                    .iter()
                    .all(|earlier| earlier.name != template.name),
                "name",
                "an earlier template has this name",
            )
            .map_err(under)?;
            let warnings = validate(template).map_err(under)?;
            graph.warnings.extend(
                warnings
                    .iter()
                    .map(|warning| format!("{}: {warning}", template.name)),
            );
        }
        graph.add(&spec, &spec.entry, &spec.entry, None, "entry")?;
        let unused = spec.templates.iter().filter(|template| {
            graph
                .steps
                .iter()
                .all(|step| step.template != template.name)
        });
        graph
            .warnings
            .extend(unused.map(|template| format!("the template {} is never used", template.name)));
        graph.warnings.truncate(MAX_WARNINGS);
        Ok(graph)
    }

    /// Returns a step's name, which is the last part of its path.
    pub fn name(&self, index: usize) -> &str {
        let step = &self.steps[index];
        &step.path[step
            .parent
            .map_or(0, |parent| self.steps[parent].path.len() + 1)..]
    }

    /// Returns the step, then its parent, and so on up to the entry.
    pub fn self_and_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.steps[*index].parent)
    }

    /// Whether the step is a kill that lasts until its deadline, as it does in Chaos Mesh.
    /// Manifests rely on that to space their kills. A DAG says what to wait for with `readyWhen`.
    pub fn rests_after_kill(&self, index: usize) -> bool {
        let step = &self.steps[index];
        let parent = step.parent.map(|parent| &self.steps[parent]);
        step.role.purpose == Purpose::Kill
            && step.deadline.is_some()
            && parent.is_some_and(|parent| parent.template_type != "DAG")
    }

    /// Returns the siblings that depend on a step, directly or indirectly.
    pub fn dependents(&self, index: usize) -> Vec<usize> {
        let mut found = vec![index];
        let mut next = 0;
        let siblings = self.steps[index]
            .parent
            .map_or(&[][..], |parent| &self.steps[parent].children);
        while let Some(step) = found.get(next).copied() {
            let direct: Vec<usize> = siblings
                .iter()
                .copied()
                .filter(|other| {
                    self.steps[*other].depends_on.contains(&step) && !found.contains(other)
                })
                .collect();
            found.extend(direct);
            next += 1;
        }
        found.split_off(1)
    }

    /// Adds a step and its descendants, and returns its index. Errors are reported against `field`,
    /// which is the field that named the template.
    fn add(
        &mut self,
        spec: &WorkflowSpec,
        template: &str,
        name: &str,
        parent: Option<usize>,
        field: &str,
    ) -> Result<usize, Invalid> {
        let found = spec
            .templates
            .iter()
            .enumerate()
            .find(|(_, known)| known.name == template);
        let (position, template) = found
            .ok_or_else(|| Invalid::new(field, format!("there is no template named {template}")))?;
        let mut ancestors: Vec<&str> = parent
            .into_iter()
            .flat_map(|parent| self.self_and_ancestors(parent))
            .map(|index| &*self.steps[index].template)
            .collect();
        ancestors.reverse();
        if let Some(start) = ancestors.iter().position(|outer| *outer == template.name) {
            return Err(Invalid::new(
                field,
                format!(
                    "templates form a cycle: {} -> {}",
                    ancestors[start..].join(" -> "),
                    template.name
                ),
            ));
        }
        ensure(
            self.steps.len() < MAX_STEPS,
            field,
            &format!("a run may have at most {MAX_STEPS} steps"),
        )?;
        let (bytes, decoded_bytes) = self.template_bytes.get(position).unwrap_or(&(0, 0));
        self.bytes += bytes;
        self.decoded_bytes += decoded_bytes;
        ensure(
            self.bytes <= MAX_BYTES,
            field,
            "the steps' templates come to over 2 MiB: use a large one less often",
        )?;
        ensure(
            self.decoded_bytes <= size::MAX_SPEC_BYTES,
            field,
            "the steps' templates would take over 16 MiB in memory: use a large one less often",
        )?;

        let index = self.steps.len();
        let action = action(template);
        self.steps.push(Step {
            path: parent.map_or_else(
                || name.into(),
                |parent| format!("{}/{name}", self.steps[parent].path),
            ),
            template: template.name.clone(),
            template_type: template.kind.clone(),
            role: Role::of(&action),
            action,
            deadline: template.deadline,
            aborts_on_failure: template.abort_with_status_check,
            continue_on_failure: template.continue_on_failure,
            parent,
            children: Vec::new(),
            depends_on: Vec::new(),
            expression: None,
            precondition: None,
            readiness: Readiness::Finished,
            cleaned_up_when: None,
        });
        ensure(
            self.steps[index].path.len() <= 1024,
            field,
            "the names down to this step are over 1,024 characters",
        )?;
        self.add_children(spec, template, index, &format!("templates[{position}]"))
            .map(|()| index)
    }

    fn add_children(
        &mut self,
        spec: &WorkflowSpec,
        template: &Template,
        index: usize,
        at: &str,
    ) -> Result<(), Invalid> {
        let mut children = Vec::new();
        for (position, name) in template.children.iter().enumerate() {
            let child = self.add(
                spec,
                name,
                name,
                Some(index),
                &format!("{at}.children[{position}]"),
            )?;
            self.steps[child]
                .depends_on
                .extend(children.last().filter(|_| template.kind == "Serial"));
            children.push(child);
        }
        for (position, branch) in template.conditional_branches.iter().enumerate() {
            let at = format!("{at}.conditionalBranches[{position}]");
            expression::validate(&branch.expression)
                .map_err(|advice| Invalid::new("expression", advice).under(&at))?;
            let child = self.add(
                spec,
                &branch.target,
                &branch.target,
                Some(index),
                &format!("{at}.target"),
            )?;
            self.steps[child].expression = Some(branch.expression.clone());
            children.push(child);
        }
        for (position, step) in template.steps.iter().enumerate() {
            children.push(self.add(
                spec,
                &step.template,
                &step.name,
                Some(index),
                &format!("{at}.steps[{position}].template"),
            )?);
        }
        self.steps[index].children = children;
        for position in 0..template.steps.len() {
            self.link_dag_step(&template.steps, position, index)
                .map_err(|invalid| invalid.under(&format!("{at}.steps[{position}]")))?;
        }
        find_cycle(&template.steps).map_or(Ok(()), |cycle| {
            Err(Invalid::new(
                "steps",
                format!("dependsOn forms a cycle: {}", cycle.join(" -> ")),
            )
            .under(at))
        })
    }

    fn link_dag_step(
        &mut self,
        siblings: &[GraphStep],
        position: usize,
        parent: usize,
    ) -> Result<(), Invalid> {
        let declared = &siblings[position];
        let indices = self.steps[parent].children.clone();
        let step = &mut self.steps[indices[position]];
        ensure(
            siblings[..position]
                .iter()
                .all(|earlier| earlier.name != declared.name),
            "name",
            "an earlier step has this name",
        )?;
        for name in &declared.depends_on {
            let found = siblings.iter().position(|sibling| sibling.name == *name);
            step.depends_on.push(
                indices[found.ok_or_else(|| {
                    Invalid::new("dependsOn", format!("there is no step named {name}"))
                })?],
            );
        }
        let mut condition = |field: &str, value: &Value| {
            let parse = if field == "cleanedUpWhen" {
                Check::parse_with_recovery
            } else {
                Check::parse
            };
            let check = conform(status_check::KIND, value)
                .map_err(|mut errors| errors.swap_remove(0))
                .and_then(|value| parse(&value))
                .map_err(|invalid| invalid.under(field))?;
            self.warnings
                .extend(check.warning(&format!("{field} of {}", declared.name)));
            if check.recover_within().is_some() && check.duration.is_some() {
                let name = &declared.name;
                self.warnings.push(format!(
                    "{field} of {name}: duration has no effect beside recoverWithin"
                ));
            }
            Ok::<_, Invalid>(check)
        };
        step.precondition = declared
            .precondition
            .as_ref()
            .map(|value| condition("precondition", value))
            .transpose()?;
        step.cleaned_up_when = declared
            .cleaned_up_when
            .as_ref()
            .map(|value| condition("cleanedUpWhen", value))
            .transpose()?;
        step.readiness = match declared
            .ready_when
            .as_ref()
            .filter(|value| *value != "Finished")
        {
            None => Readiness::Finished,
            Some(keyword)
                if keyword == "Injected" && Kind::named(&step.template_type).is_some() =>
            {
                Readiness::Injected
            }
            Some(Value::String(_)) => {
                return Err(Invalid::new(
                    "readyWhen",
                    "must be Finished, a check, or for an experiment Injected",
                ));
            }
            Some(value) => Readiness::Check(condition("readyWhen", value)?.into()),
        };
        Ok(())
    }
}
