//! Works out what is being done to some pods, from the experiments that the user may read and from
//! the Events of the rest.

use std::collections::{BTreeMap, BTreeSet};

use faultline_api::status::{Phase, RecordPhase};
use faultline_api::values::Time;
use faultline_api::victim_notice::{Cause, State};
use faultline_api::{GROUP, schedule, workflow};
use faultline_plan::cause;
use kube::ResourceExt;
use serde::Serialize;

use super::notices::Told;
use crate::shared::object::Object;
use crate::shared::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum FaultState {
    InForce,
    /// It may be in force. Nothing has confirmed that lately, or its Event does not list every pod.
    Unconfirmed,
    /// It has been stopped, and may still be in force.
    Recovering,
    Paused,
    Killed,
    Recovered,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub state: FaultState,
    #[serde(flatten)]
    pub cause: Cause,
    pub pods: BTreeSet<String>,
    /// When its last Event was recorded, if that is where this comes from.
    pub reported_at: Option<Time>,
}

pub struct Evidence {
    pub subject: Workload,
    /// The workload that the subject belongs to, which is the subject itself unless that is a pod.
    pub workload: Workload,
    /// The names of the subject's pods, by UID.
    pub pods: BTreeMap<String, String>,
    /// The experiments whose status could be read.
    pub experiments: Vec<Object>,
    /// Each kind that could be listed, with its namespace or with none for all of them.
    pub listed: Vec<(&'static str, Option<String>)>,
    /// The UIDs of the listed experiments whose status could not be read.
    pub unreadable: BTreeSet<String>,
    pub notices: Vec<Told>,
}

impl Evidence {
    pub fn findings(&self, now: Time) -> Vec<Finding> {
        let names: BTreeSet<&str> = self.pods.values().map(String::as_str).collect();
        let from_statuses = self
            .experiments
            .iter()
            .filter_map(|object| self.read_status(object));
        let from_events = self
            .notices
            .iter()
            .filter_map(|told| self.read_notice(told, &names, now));
        let mut merged = BTreeMap::<_, Finding>::new();
        for mut finding in from_statuses.chain(from_events) {
            let key = (finding.state, finding.cause.uid.clone());
            if let Some(earlier) = merged.remove(&key) {
                finding.pods.extend(earlier.pods);
                finding.reported_at = finding.reported_at.max(earlier.reported_at);
            }
            merged.insert(key, finding);
        }
        let mut findings: Vec<_> = merged.into_values().collect();
        findings.sort_by_key(|finding| (finding.state, std::cmp::Reverse(finding.reported_at)));
        findings
    }

    fn read_status(&self, object: &Object) -> Option<Finding> {
        let status = object.status().ok()?;
        let status = status
            .experiment()
            .filter(|status| status.finished_at.is_none() && !object.is_one_shot())?;
        let listed = status
            .records()
            .iter()
            .map(|record| (&*record.pod_uid, record.phase));
        let packed = (status.experiment.record_groups.iter())
            .flat_map(|group| group.pod_uids().map(|uid| (uid, group.phase)));
        let is_paused = status.phase == Some(Phase::Paused);
        let ours: Vec<_> = listed
            .chain(packed)
            .filter(|(_, phase)| is_paused || *phase != RecordPhase::NotInjected)
            .filter_map(|(uid, phase)| Some((self.pods.get(uid)?.clone(), phase)))
            .collect();
        let state = if is_paused {
            FaultState::Paused
        } else if status.phase == Some(Phase::Recovering) {
            FaultState::Recovering
        } else if ours
            .iter()
            .any(|(_, phase)| *phase == RecordPhase::Injected)
        {
            FaultState::InForce
        } else {
            FaultState::Unconfirmed
        };
        let parent = object.stored.owner_references().iter().find(|owner| {
            owner.api_version.starts_with(GROUP)
                && [schedule::KIND, workflow::KIND].contains(&&*owner.kind)
        });
        (!ours.is_empty()).then(|| Finding {
            state,
            cause: cause::of(object.kind, &object.stored, status.expires_at, parent),
            pods: ours.into_iter().map(|(name, _)| name).collect(),
            reported_at: None,
        })
    }

    fn read_notice(&self, told: &Told, names: &BTreeSet<&str>, now: Time) -> Option<Finding> {
        let notice = &told.notice;
        let cause = &notice.cause;
        // A status is the better evidence of all but the past.
        if !matches!(notice.state, State::Killed | State::Recovered) && self.would_have_read(cause)
        {
            return None;
        }
        let is_on_subject = told.about == self.subject;
        let is_ours = |name: &&String| {
            is_on_subject
                || names.contains(name.as_str())
                || (self.subject.is_pod() && **name == self.subject.name)
        };
        let pods: BTreeSet<String> = notice.pods.iter().filter(is_ours).cloned().collect();
        let is_on_workload = told.about == self.workload
            || (told.about.kind == "Namespace" && self.workload.is_pod());
        let may_be_unlisted = is_on_workload && notice.pod_count > notice.pods.len();
        let state = match notice.state {
            State::Killed | State::Paused | State::Recovered if pods.is_empty() => return None,
            State::Killed => FaultState::Killed,
            State::Paused => FaultState::Paused,
            State::Recovered => FaultState::Recovered,
            _ if pods.is_empty() && !may_be_unlisted => return None,
            _ if pods.is_empty() || told.is_overdue(now) => FaultState::Unconfirmed,
            _ => FaultState::InForce,
        };
        Some(Finding {
            state,
            cause: cause.clone(),
            pods,
            reported_at: Some(notice.time),
        })
    }

    fn would_have_read(&self, cause: &Cause) -> bool {
        let covers = |(kind, namespace): &(&str, Option<String>)| {
            *kind == cause.kind
                && namespace
                    .as_ref()
                    .is_none_or(|namespace| *namespace == cause.namespace)
        };
        self.listed.iter().any(covers) && !self.unreadable.contains(&cause.uid)
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;
    use faultline_api::victim_notice::VictimNotice;
    use serde_json::json;

    use super::FaultState::*;
    use super::*;
    use crate::shared::testing::object;

    fn workload(text: &str) -> Workload {
        Workload::parse(text).unwrap().unwrap()
    }

    /// The Deployment web has the pods a and b.
    fn evidence(subject: &str) -> Evidence {
        let subject = workload(subject);
        let pods = ["a", "b"]
            .into_iter()
            .filter(|name| !subject.is_pod() || subject.name == *name);
        Evidence {
            pods: pods
                .map(|name| (format!("uid-{name}"), name.into()))
                .collect(),
            subject,
            workload: workload("deployment/web"),
            experiments: Vec::new(),
            listed: Vec::new(),
            unreadable: BTreeSet::new(),
            notices: Vec::new(),
        }
    }

    fn told(about: &str, state: State, pod: &str, pod_count: usize) -> Told {
        let cause = Cause {
            kind: "PodChaos".into(),
            namespace: "chaos".into(),
            ..Cause::default()
        };
        Told {
            about: workload(about),
            notice: VictimNotice {
                cause,
                state,
                time: at(0),
                subject: String::new(),
                pods: vec![pod.into()],
                pod_count,
            },
        }
    }

    fn states(evidence: &Evidence, second: i64) -> Vec<FaultState> {
        evidence
            .findings(at(second))
            .iter()
            .map(|finding| finding.state)
            .collect()
    }

    #[test]
    fn an_event_counts_for_its_pods_and_their_workload_while_it_is_fresh() {
        let web = "deployment/web";
        for (subject, told, second, expected) in [
            (
                "pod/a",
                told("pod/a", State::Injected, "a", 1),
                1200,
                Some(InForce),
            ),
            (
                "pod/a",
                told("pod/a", State::Injected, "a", 1),
                1600,
                Some(Unconfirmed),
            ),
            (
                "pod/a",
                told("pod/a", State::Recovered, "a", 1),
                0,
                Some(Recovered),
            ),
            (
                "pod/a",
                told("pod/a", State::Paused, "a", 1),
                0,
                Some(Paused),
            ),
            ("pod/b", told("pod/a", State::Injected, "a", 1), 0, None),
            (web, told("pod/a", State::Ongoing, "a", 1), 0, Some(InForce)),
            (web, told("pod/other", State::Ongoing, "other", 1), 0, None),
            (web, told(web, State::Killed, "gone", 1), 0, Some(Killed)),
            (
                "pod/gone",
                told(web, State::Killed, "gone", 1),
                0,
                Some(Killed),
            ),
            (
                "pod/a",
                told(web, State::Injected, "a", 200),
                0,
                Some(InForce),
            ),
            (
                "pod/b",
                told(web, State::Injected, "a", 200),
                0,
                Some(Unconfirmed),
            ),
            ("pod/b", told(web, State::Injected, "a", 1), 0, None),
        ] {
            let case = format!(
                "{subject}: {:?} on {}",
                told.notice.state,
                told.about.label()
            );
            let mut evidence = evidence(subject);
            evidence.notices.push(told);
            assert_eq!(states(&evidence, second), expected.as_slice(), "{case}");
        }
    }

    #[test]
    fn a_status_that_can_be_read_overrules_an_event() {
        let mut evidence = evidence("deployment/web");
        evidence
            .notices
            .push(told("pod/a", State::Injected, "a", 1));
        evidence.listed.push(("PodChaos", Some("shop".into())));
        assert_eq!(states(&evidence, 0), [InForce]);
        evidence.listed.push(("PodChaos", None));
        assert_eq!(states(&evidence, 0), []);

        let group = json!({"phase": "Injected", "members": "uid-b,3 uid-c"});
        evidence.experiments.push(object(
            "PodChaos",
            "down",
            &json!({"experiment": {"recordGroups": [group]}}),
        ));
        assert_eq!(evidence.findings(at(0))[0].pods, ["b".to_owned()].into());
    }
}
