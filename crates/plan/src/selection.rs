//! Selects an experiment's targets. That happens once, or on every reconcile with `followPods`.
//!
//! Pods are ranked by a hash of their UID and the experiment's UID. That is a fair draw which needs
//! no random state, so a retry or another controller selects the same pods.

use std::collections::HashSet;

use faultline_api::kinds::Spec;
use faultline_api::selector::{Mode, PodSelection, SOURCE};
use faultline_api::status::{Channel, ConditionType, Record, Status};

use crate::candidates::{self, Search};
use crate::cluster::pod::Pod;
use crate::cluster::state::ClusterState;
use crate::faults::{self, Containers, Injection};
use crate::hash;
use crate::safety::{MAX_CONTAINERS, Safety};

/// Everything that the selection of targets depends on.
#[derive(Clone, Copy)]
pub struct SelectionInput<'a> {
    /// The experiment's UID, which seeds the draw.
    pub uid: &'a str,
    /// The experiment's namespace.
    pub namespace: &'a str,
    /// The parsed spec, or `None` if the spec is invalid.
    pub spec: Option<&'a Spec>,
    pub stored: &'a Status,
    pub cluster: &'a ClusterState,
    pub safety: &'a Safety,
    /// The namespace that Faultline is installed in.
    pub own_namespace: &'a str,
}

impl SelectionInput<'_> {
    fn follows_pods(&self) -> bool {
        self.spec.is_some_and(|spec| spec.common.follow_pods)
    }

    fn groups(&self) -> impl Iterator<Item = (&'static str, &PodSelection)> {
        self.spec.into_iter().flat_map(Spec::groups)
    }
}

/// One target, with what the current reconcile has decided about it.
pub struct PlannedTarget {
    pub record: Record,
    /// Whether the target is still selected. With `followPods`, a target that is no longer selected
    /// is dropped once it is recovered.
    pub is_chosen: bool,
    /// How to inject the target, or `None` if it should not be injected now.
    pub injection: Option<Injection>,
}

impl PlannedTarget {
    fn new(record: Record, is_chosen: bool) -> Self {
        Self {
            record,
            is_chosen,
            injection: None,
        }
    }
}

pub struct Selection {
    pub targets: Vec<PlannedTarget>,
    /// A message that says what was selected, or why nothing could be.
    pub outcome: Result<String, String>,
    /// The safety limit that the first selection would exceed, which ends the experiment.
    pub refusal: Option<String>,
}

impl Selection {
    /// Returns the targets that are stored in the status, without selecting again.
    pub fn unchanged(input: &SelectionInput) -> Self {
        // Records drive injection, so a record that the spec could not have produced is never acted
        // on.
        let scopes: Vec<_> = input
            .groups()
            .map(|(key, group)| (key, group.selector.scope(input.namespace)))
            .collect();
        let in_scope = |record: &Record| {
            record.via != Some(Channel::ChaosMesh)
                && scopes.iter().any(|(key, scope)| {
                    *key == record.selector_key && scope.contains(&record.pod().0)
                })
        };
        let targets: Vec<_> = input
            .stored
            .records()
            .iter()
            .map(|record| PlannedTarget::new(record.clone(), in_scope(record)))
            .collect();
        let message = input
            .stored
            .condition(ConditionType::Selected)
            .map(|condition| condition.message.clone());
        let message = message.unwrap_or_else(|| "no pods have been selected yet".into());
        Self {
            outcome: if targets.is_empty() {
                Err(message)
            } else {
                Ok(message)
            },
            targets,
            refusal: None,
        }
    }
}

pub fn choose(input: &SelectionInput) -> Selection {
    let stored = input.stored.records();
    let Some(spec) = input
        .spec
        .filter(|_| stored.is_empty() || input.follows_pods())
    else {
        // The limit applies to stored targets too, because Chaos Mesh may have selected them, or
        // the limit may have been higher then.
        return Selection {
            refusal: too_many(stored.len(), Containers::WholePod, input),
            ..Selection::unchanged(input)
        };
    };
    let containers = faults::of(spec).containers();
    let mut targets = Vec::new();
    let mut notes = Vec::new();
    let mut problem = None;
    let mut limit = None;
    for (key, group) in input.groups() {
        let path = if key == SOURCE {
            "spec.selector"
        } else {
            "spec.target.selector"
        };
        let selector = &group.selector;
        let found = find(input, group, containers);
        let pods = found
            .inspect_err(|why| _ = problem.get_or_insert(format!("{path}: {why}")))
            .unwrap_or_default();

        let mut count = count(group, pods.len(), hash::of((input.uid, key)));
        // The percentage limit applies only to the source pods. The fault covers only traffic with
        // those pods, however many peers they have.
        let share = input.safety.share_of(pods.len());
        if key == SOURCE && count > share {
            let matching = pods.len();
            let percent = input.safety.max_target_percent;
            limit = Some(format!(
                "this would take {count} of {matching} matching pods, \
                 and safety.maxTargetPercent is {percent}: choose a smaller mode"
            ));
            count = share;
        }
        notes.push(format!(
            "{path} chose {count} of {} matching pods",
            pods.len()
        ));
        notes.extend(candidates::missing_pods(selector, input.cluster));
        let absent = containers
            .names()
            .iter()
            .filter(|name| !pods.iter().any(|pod| pod.container_id(name).is_some()));
        notes.extend(absent.map(|name| format!("none has a container named {name}")));
        targets.extend(select_group(input, key, pods, count, containers));
    }

    if let Some(why) = too_many(targets.len(), containers, input) {
        limit = Some(why);
        // No new target is added. Targets that no longer match are still recovered, which may make
        // room later.
        let known: HashSet<_> = stored
            .iter()
            .map(|record| (&record.selector_key, &record.pod_uid))
            .collect();
        targets.retain(|PlannedTarget { record, .. }| {
            known.contains(&(&record.selector_key, &record.pod_uid))
        });
    }
    let refusal = limit
        .clone()
        .filter(|_| stored.is_empty() && problem.is_none());
    let problem = problem.or(limit);
    if problem.is_some() && stored.is_empty() {
        targets.clear();
    }
    Selection {
        targets,
        outcome: problem.map_or_else(|| Ok(notes.join("; ")), Err),
        refusal,
    }
}

/// Returns the pods that a selection may choose from.
pub(crate) fn find<'c>(
    input: &SelectionInput<'c>,
    group: &PodSelection,
    containers: Containers,
) -> Result<Vec<&'c Pod>, String> {
    let search = Search {
        selector: &group.selector,
        namespace: input.namespace,
        containers: containers.names(),
        started_only: input.follows_pods(),
        own_namespace: input.own_namespace,
        opted_in_only: input.safety.filter_namespaces,
    };
    // A missing node is an error only at the first selection, when it is most likely a typo. Later,
    // an autoscaler has most likely removed it.
    let missing = candidates::missing_nodes(&group.selector, input.cluster)
        .filter(|_| input.stored.records().is_empty());
    missing.map_or_else(|| search.run(input.cluster), Err)
}

fn too_many(targets: usize, containers: Containers, input: &SelectionInput) -> Option<String> {
    let is_capped = containers != Containers::WholePod && input.safety.max_targets > MAX_CONTAINERS;
    let (max, name) = if is_capped {
        (MAX_CONTAINERS, "the most containers")
    } else {
        (input.safety.max_targets, "safety.maxTargets")
    };
    (targets > max as usize).then(|| {
        format!(
            "this would be {targets} targets, and {name} is {max}: narrow the selector or the mode"
        )
    })
}

pub(crate) fn count(group: &PodSelection, candidates: usize, seed: u64) -> usize {
    let percent = |percent: usize| (candidates * percent).div_ceil(100);
    match group.mode {
        Mode::One => candidates.min(1),
        Mode::All => candidates,
        Mode::Fixed => candidates.min(group.number()),
        Mode::FixedPercent => percent(group.number()),
        // The percentage starts at 1, because an experiment that selected no pod would look as if
        // it had run.
        Mode::RandomMaxPercent => percent(1 + (seed >> 32) as usize % group.number().max(1)),
    }
}

/// Returns the targets of one selection: those that are already stored, and as many new pods as
/// `count` has room for.
fn select_group(
    input: &SelectionInput,
    key: &str,
    mut candidates: Vec<&Pod>,
    count: usize,
    containers: Containers,
) -> Vec<PlannedTarget> {
    let stored = || {
        input
            .stored
            .records()
            .iter()
            .filter(|record| record.selector_key == key)
    };
    let stored_uids: HashSet<&str> = stored().map(|record| &*record.pod_uid).collect();
    candidates.sort_by_cached_key(|pod| {
        (
            !stored_uids.contains(&*pod.uid),
            hash::of((input.uid, key, &pod.uid)),
        )
    });
    candidates.truncate(count);
    let chosen: HashSet<&str> = candidates.iter().map(|pod| &*pod.uid).collect();

    // A deselected pod counts until it is recovered, so that the fault never affects more than
    // `count` pods.
    let is_leaving =
        |record: &&Record| !chosen.contains(&*record.pod_uid) && record.may_be_in_force(false);
    let leaving: HashSet<&str> = stored()
        .filter(is_leaving)
        .map(|record| &*record.pod_uid)
        .collect();
    let is_limited = input
        .groups()
        .any(|(known, group)| known == key && group.mode != Mode::All);
    candidates.truncate(if is_limited {
        count.saturating_sub(leaving.len())
    } else {
        count
    });
    candidates.retain(|pod| !stored_uids.contains(&*pod.uid));
    candidates.sort_by_key(|pod| (&pod.namespace, &pod.name));

    let kept = stored()
        .map(|record| PlannedTarget::new(record.clone(), chosen.contains(&*record.pod_uid)));
    let new = candidates
        .into_iter()
        .flat_map(|pod| new_records(key, pod, containers));
    kept.chain(new.map(|record| PlannedTarget::new(record, true)))
        .collect()
}

fn new_records(key: &str, pod: &Pod, containers: Containers) -> Vec<Record> {
    let record = |id| Record {
        id,
        selector_key: key.into(),
        pod_uid: pod.uid.to_string(),
        node: pod.node.to_string(),
        ..Record::default()
    };
    let id = format!("{}/{}", pod.namespace, pod.name);
    let names = pod.containers().map(|(name, _)| name);
    let in_container = |name| record(format!("{id}/{name}"));
    match containers {
        Containers::WholePod => vec![record(id)],
        Containers::First => names.take(1).map(in_container).collect(),
        Containers::All => names.map(in_container).collect(),
        Containers::Named(wanted) => names
            .filter(|name| wanted.iter().any(|wanted| wanted == name))
            .map(in_container)
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use faultline_api::testing::{merged, parse_spec};
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{add_pod, pod};

    /// A new experiment in a namespace with some pods.
    struct Fixture {
        spec: Spec,
        cluster: ClusterState,
    }

    impl Fixture {
        /// Builds a spec that selects every pod, unless `change` sets another mode.
        fn new(change: &Value, pods: usize) -> Self {
            let spec = merged(&json!({"mode": "all", "selector": {}}), change);
            let mut cluster = ClusterState::default();
            for number in 0..pods {
                add_pod(&mut cluster, pod(&format!("p{number}"), &json!({})));
            }
            Self {
                spec: parse_spec(&spec).unwrap(),
                cluster,
            }
        }

        fn choose(&self, uid: &str) -> Selection {
            choose(&SelectionInput {
                uid,
                namespace: "shop",
                spec: Some(&self.spec),
                stored: &Status::default(),
                cluster: &self.cluster,
                safety: &Safety::default(),
                own_namespace: "faultline",
            })
        }
    }

    fn chosen(fixture: &Fixture, uid: &str) -> Vec<String> {
        let targets = fixture.choose(uid).targets;
        targets.into_iter().map(|target| target.record.id).collect()
    }

    #[test]
    fn each_mode_takes_its_count() {
        for (mode, value, pods, expected) in [
            ("one", "", 5, 1),
            ("all", "", 5, 5),
            ("fixed", "2", 5, 2),
            ("fixed", "9", 5, 5),
            ("fixed-percent", "50", 5, 3),
            ("fixed-percent", "1", 5, 1),
            ("all", "", 0, 0),
            ("all", "", crate::safety::MAX_TARGETS as usize + 1, 0),
        ] {
            let fixture = Fixture::new(
                &json!({"action": "pod-kill", "mode": mode, "value": value}),
                pods,
            );
            assert_eq!(
                chosen(&fixture, "uid").len(),
                expected,
                "{mode} {value} of {pods}"
            );
        }
    }

    #[test]
    fn random_max_percent_takes_from_one_pod_up_to_its_share() {
        let fixture = Fixture::new(
            &json!({"action": "pod-kill", "mode": "random-max-percent", "value": 40}),
            10,
        );
        let counts: HashSet<usize> = (0..200)
            .map(|seed| chosen(&fixture, &seed.to_string()).len())
            .collect();
        assert_eq!(counts, HashSet::from([1, 2, 3, 4]));
    }

    #[test]
    fn every_pod_is_as_likely_as_another() {
        let fixture = Fixture::new(&json!({"action": "pod-kill", "mode": "one"}), 4);
        let mut hits: BTreeMap<String, u32> = BTreeMap::new();
        for seed in 0..4000 {
            *hits
                .entry(chosen(&fixture, &seed.to_string()).remove(0))
                .or_default() += 1;
        }
        assert!(
            hits.len() == 4 && hits.values().all(|hits| (880..1120).contains(hits)),
            "{hits:?}"
        );
    }

    #[test]
    fn nothing_is_chosen_unless_both_groups_match() {
        let target = json!({"mode": "all", "selector": {"labelSelectors": {"app": "none"}}});
        let fixture = Fixture::new(&json!({"action": "partition", "target": target}), 2);
        let selection = fixture.choose("uid");
        assert!(selection.targets.is_empty());
        assert_eq!(
            selection.outcome.unwrap_err(),
            "spec.target.selector: no pod in shop matches labelSelectors (app=none); they have no labels"
        );
    }
}
