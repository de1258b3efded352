//! What the Event on a victim says. The Event holds it twice: as a message for people, and as JSON
//! for `faultline status`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::pod_counts::counted;
use crate::values::Time;
use crate::{ABORT, GROUP, SHIELD};

/// The label that is `"true"` on every such Event.
pub const LABEL: &str = "faultline/victim";
/// The annotation with the notice as JSON.
pub const ANNOTATION: &str = "faultline/notice";
/// How often a notice is repeated while its fault lasts. Clusters delete an Event after an hour.
pub const REFRESH_PERIOD: Duration = Duration::from_mins(20);
/// The most pods that a notice names.
pub const MAX_PODS: usize = 100;

/// An experiment, as its victims are told of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// What it does, such as "deletes pods".
    pub effect: String,
    pub until: Option<Time>,
    pub author: Option<String>,
    /// The kind and the name of the Schedule or Workflow that it belongs to.
    pub parent: Option<(String, String)>,
}

impl Cause {
    /// Says how to stop it for good, as someone who may have rights in the victim's namespace alone.
    pub fn how_to_stop(&self, victim_namespace: &str) -> String {
        let (kind, name) = self
            .parent
            .as_ref()
            .map_or((&self.kind, &self.name), |(kind, name)| (kind, name));
        let plural = crate::resource(kind).plural;
        format!(
            "To stop it: `kubectl -n {} annotate {plural}.{GROUP} {name} {ABORT}=true --overwrite`. \
             Or stop all chaos in this namespace: `kubectl -n {victim_namespace} create configmap {SHIELD}`",
            self.namespace
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Injected,
    /// The fault is still in force.
    Ongoing,
    /// The fault is out of force, and returns when it is resumed.
    Paused,
    Recovered,
    /// A kill has struck, and leaves nothing to recover.
    Killed,
}

impl State {
    pub fn is_in_force(self) -> bool {
        matches!(self, Self::Injected | Self::Ongoing)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VictimNotice {
    pub cause: Cause,
    pub state: State,
    pub time: Time,
    /// The UID of the pod, or of the pods' owner. A later notice with the same experiment and
    /// subject replaces this one, unless this tells of a kill.
    pub subject: String,
    /// The names of the first victims.
    pub pods: Vec<String>,
    pub pod_count: usize,
}

impl VictimNotice {
    /// `namespace` is that of the victims.
    pub fn message(&self, namespace: &str) -> String {
        let cause = &self.cause;
        let experiment = format!(
            "the chaos experiment {} {}/{}",
            cause.kind, cause.namespace, cause.name
        );
        let victims = match &self.pods[..] {
            [name] if self.pod_count == 1 => format!("Pod {name}"),
            _ => counted(self.pod_count, "pod"),
        };
        let effect = &cause.effect;
        let mut sentences = vec![match self.state {
            State::Recovered => {
                return format!("Recovered from {experiment}, which no longer applies here.");
            }
            State::Paused => {
                format!("Recovered from {experiment} for now. It is paused, and may resume.")
            }
            State::Killed => format!("{victims}: hit on purpose by {experiment}, which {effect}."),
            _ => format!("{victims}: disrupted on purpose by {experiment}, which {effect}."),
        }];
        if self.state.is_in_force() {
            let until = cause
                .until
                .map(|time| format!("It ends by {}.", time.0.strftime("%F %T UTC")));
            sentences.push(until.unwrap_or_else(|| "It has no end time.".into()));
        }
        sentences.extend(
            cause
                .author
                .as_ref()
                .map(|name| format!("Started by {name}.")),
        );
        sentences.extend(
            cause
                .parent
                .as_ref()
                .map(|(kind, name)| format!("It belongs to the {kind} {name}.")),
        );
        if self.state != State::Killed || cause.parent.is_some() {
            sentences.push(cause.how_to_stop(namespace));
        }
        sentences.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::time;

    #[test]
    fn a_message_names_the_experiment_its_end_its_author_and_what_to_stop() {
        let mut notice = VictimNotice {
            cause: Cause {
                kind: "DNSChaos".into(),
                namespace: "chaos".into(),
                name: "hourly-1".into(),
                effect: "fails DNS queries".into(),
                until: Some(time("2027-01-01T10:00:00.5Z")),
                author: Some("ada".into()),
                parent: Some(("Schedule".into(), "hourly".into())),
                ..Cause::default()
            },
            state: State::Injected,
            time: Time::default(),
            subject: String::new(),
            pods: vec!["web".into()],
            pod_count: 1,
        };
        assert_eq!(
            notice.message("shop"),
            "Pod web: disrupted on purpose by the chaos experiment DNSChaos chaos/hourly-1, which \
             fails DNS queries. It ends by 2027-01-01 10:00:00 UTC. Started by ada. It belongs \
             to the Schedule hourly. To stop it: `kubectl -n chaos annotate \
             schedules.chaos-mesh.org hourly faultline/abort=true --overwrite`. Or stop all chaos in this \
             namespace: `kubectl -n shop create configmap faultline-shield`"
        );
        notice.state = State::Recovered;
        assert!(
            notice
                .message("shop")
                .starts_with("Recovered from the chaos experiment DNSChaos")
        );
    }
}
