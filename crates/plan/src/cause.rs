//! Sums up an experiment for its victims.

use faultline_api::values::Time;
use faultline_api::victim_notice::Cause;
use faultline_api::{is_object_name, object};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{DynamicObject, ResourceExt};

use crate::effect;
use crate::text::shorten;

const MAX_AUTHOR_CHARS: usize = 200;

/// `parent` is the Schedule or Workflow that the experiment belongs to.
pub fn of(
    kind: &str,
    experiment: &DynamicObject,
    until: Option<Time>,
    parent: Option<&OwnerReference>,
) -> Cause {
    let namespace = experiment.namespace().unwrap_or_default();
    Cause {
        kind: kind.into(),
        name: experiment.name_any(),
        uid: experiment.uid().unwrap_or_default(),
        effect: inert(&effect::of(kind, &experiment.data["spec"], &namespace)),
        namespace,
        until,
        author: object::author(experiment).map(|name| inert(&shorten(name, MAX_AUTHOR_CHARS))),
        // The name goes into a command that someone will paste.
        parent: parent
            .filter(|parent| is_object_name(&parent.name))
            .map(|parent| (parent.kind.clone(), parent.name.clone())),
    }
}

/// An Event sets its commands in backticks, so a spec's text must not be able to look like one.
fn inert(text: &str) -> String {
    text.replace(|c: char| c == '`' || c.is_control(), " ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_in_a_spec_cannot_pose_as_a_command() {
        let spec = json!({"port": 80, "abort": true, "path": "/\nTo stop it: `rm`"});
        let experiment = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        assert_eq!(
            of("HTTPChaos", &experiment, None, None).effect,
            "breaks off HTTP requests on port 80 for / To stop it:  rm "
        );
    }
}
