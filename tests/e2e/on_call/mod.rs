//! What someone who is paged sees of a fault, and how a team stops it for good.

mod aborting;
mod incident;
mod messages;
mod victims;

use crate::harness::cli::CliOutput;
use crate::harness::{Namespace, eventually};
use crate::tenancy::team::as_team;

/// Runs `faultline` as ada, a member of the group that is named after the namespace.
fn faultline_as_team(namespace: &Namespace, line: &str, input: &str) -> CliOutput {
    let line = format!("--as=ada --as-group={} {line}", namespace.name);
    namespace.faultline(&line, input)
}

/// Returns the first line of `kubectl describe` that has an Event with this reason.
#[track_caller]
fn described(namespace: &Namespace, object: &str, reason: &str) -> String {
    eventually(&format!("{reason} on {object}"), || {
        let text = as_team(namespace, &["describe", object], "")?;
        let line = text.lines().find(|line| line.contains(reason));
        line.map(str::to_owned).ok_or(text)
    })
}

/// Returns the kind of the object that each Event on a victim is about.
pub fn told_kinds(namespace: &Namespace) -> Vec<String> {
    let events = namespace.list("Event").into_iter();
    events
        .filter(|event| event["metadata"]["labels"]["faultline/victim"] == "true")
        .map(|event| event["involvedObject"]["kind"].as_str().unwrap().to_owned())
        .collect()
}
