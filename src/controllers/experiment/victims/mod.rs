//! Decides which pods and workloads are told of an experiment, and when.
//!
//! It writes nothing to the status. A new leader starts from the stored records, and repeats the
//! notices of what is in force, since it cannot know how old they are.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use faultline_api::status::{DesiredPhase, Phase, Record, Status};
use faultline_api::values::Time;
use faultline_api::victim_notice::{REFRESH_PERIOD, State};
use faultline_plan::cluster::owner::Owner;
use faultline_plan::cluster::state::ClusterState;

use crate::runtime::victim_events::Subject;

/// With more pods than this, only their workloads are told.
const MAX_POD_EVENTS: usize = 100;
/// A workload's first notice waits this long, so that it covers the pods on slower nodes too.
const GATHERING_TIME: Duration = Duration::from_secs(1);
/// A change to the pods or the spec is told after this long, together with any that follow it.
const CHANGE_DELAY: Duration = Duration::from_secs(10);

pub struct VictimInput<'a> {
    pub stored: &'a Status,
    pub status: &'a Status,
    pub generation: i64,
    pub one_shot: bool,
    /// Whether the victims are deleted, so that nobody could describe them afterwards.
    pub deletes_pods: bool,
    /// Whether it is paused or halted, and can still resume.
    pub may_resume: bool,
    pub cluster: &'a ClusterState,
    pub now: Time,
}

impl VictimInput<'_> {
    fn is_running(&self) -> bool {
        self.status.desired_phase == Some(DesiredPhase::Running)
    }
}

pub struct Announcement {
    pub subject: Arc<Subject>,
    pub state: State,
    pub pods: Vec<String>,
}

/// A subject whose pods have a lasting fault.
struct Affected {
    pods: Vec<String>,
    was_told: bool,
    due: Time,
}

#[derive(Default)]
pub struct Victims {
    /// The generation and the expiry that were last seen. It is `None` before the first update.
    version: Option<(i64, Option<Time>)>,
    /// Each pod's subject, by the pod's UID. It is chosen once, while the pod still exists.
    subjects: HashMap<String, Arc<Subject>>,
    affected: BTreeMap<Arc<Subject>, Affected>,
    /// The subjects that were told of a pause, and so await the final word, with their pods.
    paused: BTreeMap<Arc<Subject>, Vec<String>>,
    /// The UIDs of the pods whose kill has been told.
    killed: HashSet<String>,
}

impl Victims {
    pub fn update(&mut self, input: &VictimInput) -> Vec<Announcement> {
        if input.stored.finished_at.is_some() {
            return self.end();
        }
        let version = (input.generation, input.status.expires_at);
        let previous = self.version.replace(version);
        if previous.is_none() {
            self.take_over(input);
        }
        self.choose_subjects(input.status.records(), input);
        if input.one_shot {
            return self.new_kills(input.status.records());
        }
        self.follow_lasting(input, previous.is_some_and(|previous| previous != version))
    }

    /// Tells every affected subject that the fault is over, and forgets them all.
    pub fn end(&mut self) -> Vec<Announcement> {
        let Self {
            affected, paused, ..
        } = std::mem::take(self);
        let recovered = |(subject, pods)| Announcement {
            subject,
            state: State::Recovered,
            pods,
        };
        let affected = affected
            .into_iter()
            .flat_map(|entry| ending(entry, State::Recovered));
        affected.chain(paused.into_iter().map(recovered)).collect()
    }

    /// Whether `end` has anything to tell.
    pub fn awaits_end(&self) -> bool {
        !self.affected.is_empty() || !self.paused.is_empty()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.affected.values().map(|affected| affected.due).min()
    }

    /// Assumes that an earlier leader told what it stored.
    fn take_over(&mut self, input: &VictimInput) {
        let records = input.stored.records();
        self.choose_subjects(records, input);
        if input.one_shot {
            self.new_kills(records);
            return;
        }
        if input.stored.phase == Some(Phase::Paused) {
            self.paused =
                self.by_subject(records.iter().filter(|record| record.recovered_count > 0));
        }
        // A fault that is ending is mentioned again only if its recovery drags on.
        let due = if input.is_running() {
            input.now
        } else {
            input.now.plus(CHANGE_DELAY)
        };
        for (subject, pods) in self.by_subject(affected(records)) {
            let affected = Affected {
                pods,
                was_told: true,
                due,
            };
            self.affected.insert(subject, affected);
        }
    }

    fn choose_subjects(&mut self, records: &[Record], input: &VictimInput) {
        let chosen: HashSet<&str> = records.iter().map(|record| &*record.pod_uid).collect();
        self.subjects.retain(|uid, _| chosen.contains(&**uid));
        let is_crowd = chosen.len() > MAX_POD_EVENTS;
        let mut shared = BTreeSet::<Arc<Subject>>::new();
        for record in records {
            if !self.subjects.contains_key(&record.pod_uid) {
                let subject = Arc::new(subject_of(record, is_crowd, input));
                let subject = shared.get(&subject).cloned().unwrap_or(subject);
                shared.insert(subject.clone());
                self.subjects.insert(record.pod_uid.clone(), subject);
            }
        }
    }

    fn by_subject<'a>(
        &self,
        records: impl Iterator<Item = &'a Record>,
    ) -> BTreeMap<Arc<Subject>, Vec<String>> {
        let mut found = BTreeMap::<_, BTreeSet<&str>>::new();
        for record in records {
            if let Some(subject) = self.subjects.get(&record.pod_uid) {
                found
                    .entry(subject.clone())
                    .or_default()
                    .insert(record.pod().1);
            }
        }
        let owned = |pods: BTreeSet<&str>| pods.into_iter().map(str::to_owned).collect();
        found
            .into_iter()
            .map(|(subject, pods)| (subject, owned(pods)))
            .collect()
    }

    fn new_kills(&mut self, records: &[Record]) -> Vec<Announcement> {
        let struck = records.iter().filter(|record| record.has_struck(true));
        let new: Vec<&Record> = struck
            .filter(|record| self.killed.insert(record.pod_uid.clone()))
            .collect();
        let announce = |(subject, pods)| Announcement {
            subject,
            state: State::Killed,
            pods,
        };
        self.by_subject(new.into_iter())
            .into_iter()
            .map(announce)
            .collect()
    }

    fn follow_lasting(&mut self, input: &VictimInput, was_edited: bool) -> Vec<Announcement> {
        let now = input.now;
        let current = self.by_subject(affected(input.status.records()));
        let over = self
            .affected
            .extract_if(.., |subject, _| !current.contains_key(subject));
        let state = if input.may_resume {
            State::Paused
        } else {
            State::Recovered
        };
        let mut announcements: Vec<_> = over.flat_map(|entry| ending(entry, state)).collect();
        let paused = announcements
            .iter()
            .filter(|told| told.state == State::Paused);
        self.paused
            .extend(paused.map(|told| (told.subject.clone(), told.pods.clone())));
        self.paused
            .retain(|subject, _| !current.contains_key(subject));
        for (subject, pods) in current {
            let is_pod = subject.object.kind == "Pod";
            let affected = self.affected.entry(subject.clone()).or_insert(Affected {
                pods: Vec::new(),
                was_told: false,
                due: if is_pod {
                    now
                } else {
                    now.plus(GATHERING_TIME)
                },
            });
            if input.is_running() && (was_edited || affected.pods != pods) {
                affected.due = affected.due.min(now.plus(CHANGE_DELAY));
            }
            affected.pods = pods;
            if affected.due <= now {
                announcements.push(Announcement {
                    subject,
                    state: if affected.was_told {
                        State::Ongoing
                    } else {
                        State::Injected
                    },
                    pods: affected.pods.clone(),
                });
                affected.was_told = true;
                affected.due = now.plus(REFRESH_PERIOD);
            }
        }
        announcements
    }
}

/// A pod that is only the other end of a network fault suffers too, once some pod has that fault.
fn affected(records: &[Record]) -> impl Iterator<Item = &Record> {
    let is_in_force = records
        .iter()
        .any(|record| record.via.is_some() && record.is_affected());
    records
        .iter()
        .filter(move |record| is_in_force && record.is_affected())
}

/// A fault that ended before it was told is told with its end.
fn ending(
    (subject, affected): (Arc<Subject>, Affected),
    state: State,
) -> impl Iterator<Item = Announcement> {
    let states = (!affected.was_told)
        .then_some(State::Injected)
        .into_iter()
        .chain([state]);
    states.map(move |state| Announcement {
        subject: subject.clone(),
        state,
        pods: affected.pods.clone(),
    })
}

fn subject_of(record: &Record, is_crowd: bool, input: &VictimInput) -> Subject {
    let (namespace, name) = record.pod();
    let core = |kind: &str, name: &str, uid: &str| Owner {
        api_version: "v1".into(),
        kind: kind.into(),
        name: name.into(),
        uid: uid.into(),
    };
    let pod = input.cluster.pod((namespace, name), &record.pod_uid);
    let owner = || pod?.owner();
    // `kubectl describe` looks for a static pod's Events under the UID that its kubelet uses.
    let uid = pod.and_then(|pod| pod.static_uid());
    let object = match (is_crowd || input.deletes_pods).then(owner).flatten() {
        Some(owner) => owner,
        None if is_crowd => core("Namespace", namespace, ""),
        None => core("Pod", name, uid.unwrap_or(&record.pod_uid)),
    };
    Subject {
        namespace: namespace.into(),
        object,
    }
}
