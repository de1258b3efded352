//! Validates the specs that a Workflow's step can hold: an experiment, a Schedule or a StatusCheck.
//!
//! A Workflow's schema leaves these open, so the API server has not checked them.

use serde_json::Value;

use crate::check::Check;
use crate::kinds::Kind;
use crate::schedule::{self, ScheduleSpec};
use crate::schema_errors::{find, without_nulls};
use crate::{Invalid, catalog, parse, status_check};

/// Returns the spec as the API server would store it, or every way in which it breaks its schema.
pub fn conform(kind: &str, spec: &Value) -> Result<Value, Vec<Invalid>> {
    let spec = without_nulls(spec);
    let errors = find(catalog::spec_schema(kind), &spec);
    if errors.is_empty() {
        Ok(spec)
    } else {
        Err(errors)
    }
}

/// Parses a spec that conforms to its schema, and returns its warnings.
pub fn warnings(kind: &str, spec: &Value) -> Result<Vec<String>, Invalid> {
    match Kind::named(kind) {
        Some(kind) => (kind.parse)(spec).map(|spec| spec.warnings()),
        None if kind == status_check::KIND => Check::parse(spec).map(|_| Vec::new()),
        None if kind == schedule::KIND => {
            let spec: ScheduleSpec = parse(spec)?;
            spec.timetable(chrono_tz::UTC)?;
            spec.template()?;
            Ok(spec.warnings())
        }
        None => Err(Invalid::new(
            "",
            format!("only Faultline's controller may write a {kind}"),
        )),
    }
}

/// Returns the spec's warnings, or its first error.
pub fn validate_nested(kind: &str, spec: &Value) -> Result<Vec<String>, Invalid> {
    let spec = conform(kind, spec).map_err(|mut errors| errors.swap_remove(0))?;
    warnings(kind, &spec)
}
