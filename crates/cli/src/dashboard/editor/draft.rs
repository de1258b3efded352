//! The text in the editor, read and checked as `faultline validate` would.

use std::collections::BTreeMap;

use faultline_api::{catalog, schema_errors};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::dashboard::state::State;
use crate::dashboard::view::Key;
use crate::shared::manifest::{Malformed, Manifest, parse};
use crate::shared::object::Object;
use crate::shared::problems::{Problem, check};

const FILE: &str = "YAML";

/// What the form remembers beside the YAML. The browser holds it between edits.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FormMemory {
    /// The JSON pointers of the optional fields that are shown with no value.
    pub open: Vec<String>,
    /// The blocks of earlier choices, by JSON pointer, so that going back to a choice restores its own.
    pub parked: BTreeMap<String, Value>,
}

pub struct Draft {
    pub yaml: String,
    pub memory: FormMemory,
    /// The manifest, or null if the text is not one.
    pub value: Value,
    pub kind: Option<&'static str>,
    pub namespace: String,
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
}

fn problem(line: u64, field: &str, message: String) -> Problem {
    Problem {
        file: FILE.into(),
        line,
        field: field.into(),
        message,
    }
}

fn only_manifest(yaml: &str) -> Result<Manifest, Problem> {
    let mut manifests = parse(FILE, yaml.as_bytes())
        .map_err(|Malformed { line, message, .. }| problem(line, "", message))?;
    if let Some(second) = manifests.get(1) {
        return Err(problem(
            second.line_of(""),
            "",
            "a second manifest begins here: run one at a time".into(),
        ));
    }
    manifests.pop().ok_or_else(|| {
        problem(
            1,
            "",
            "it is empty: paste a manifest, or choose a kind above".into(),
        )
    })
}

impl Draft {
    pub fn read(state: &State, yaml: String, memory: FormMemory) -> Self {
        let manifest = only_manifest(&yaml);
        let mut draft = Self {
            yaml,
            memory,
            value: Value::Null,
            kind: None,
            namespace: state.default_namespace.clone(),
            problems: Vec::new(),
            warnings: Vec::new(),
        };
        match manifest {
            Ok(manifest) => draft.take(state, manifest),
            Err(problem) => draft.problems.push(problem),
        }
        draft
    }

    fn take(&mut self, state: &State, manifest: Manifest) {
        match check(&manifest) {
            Ok(warnings) => self.warnings = warnings,
            Err(problems) => self.problems = problems,
        }
        self.kind = catalog::names().find(|kind| *kind == manifest.kind());
        let metadata = &manifest.value["metadata"];
        if let Some(own) = metadata["namespace"].as_str().filter(|own| !own.is_empty()) {
            self.namespace = own.into();
        }
        let mut refuse = |field: &str, message| {
            self.problems.push(problem(
                manifest.line_of(&format!(".{field}")),
                field,
                message,
            ))
        };
        if let Some(only) = state.scope.as_ref().filter(|only| **only != self.namespace) {
            refuse(
                "metadata.namespace",
                format!("must be {only}, which is all that this dashboard shows"),
            );
        }
        if let (Some(kind), Some(name)) = (self.kind, metadata["name"].as_str())
            && state
                .cache
                .borrow()
                .get(&Key::new(&self.namespace, kind, name))
                .is_some()
        {
            refuse(
                "metadata.name",
                format!(
                    "is taken by another {kind} in {}: choose another",
                    self.namespace
                ),
            );
        }
        self.value = manifest.value;
    }

    /// Returns the object to create, if the draft has no problem.
    pub fn object(&self) -> Option<Object> {
        let kind = self.kind.filter(|_| self.problems.is_empty())?;
        let mut stored = Manifest::unsaved(schema_errors::without_nulls(&self.value))
            .to_new_object()
            .ok()?;
        stored.metadata.namespace = Some(self.namespace.clone());
        Some(Object { kind, stored })
    }
}
