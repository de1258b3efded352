//! The blast radius of one experiment.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use faultline_api::kinds::Spec;
use faultline_api::selector::{Mode, SOURCE};
use faultline_plan::candidates::namespace_warnings;
use faultline_plan::cluster::pod::Pod;
use faultline_plan::dry_run::{SelectedGroup, dry_run};
use faultline_plan::safety::Safety;
use faultline_plan::shield;
use faultline_plan::text::abbreviate;
use serde::Serialize;

use super::externals::{self, ExternalTarget};
use super::snapshot::ClusterSnapshot;
use crate::shared::output::Table;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BlastRadius {
    pub name: String,
    pub groups: Vec<Group>,
    external_targets: Vec<ExternalTarget>,
    /// The safety limit or the shield that would end the experiment.
    refusal: Option<String>,
    /// Why a candidate could not be injected, by the pod's name.
    unfit: BTreeMap<String, String>,
    warnings: Vec<String>,
    /// Whether it is a lasting fault with no duration or deadline.
    #[serde(skip)]
    pub is_endless: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    field: &'static str,
    /// Why there is no candidate.
    problem: Option<String>,
    candidates: Vec<String>,
    /// How many pods would be hit. With random-max-percent, this is the upper bound.
    would_hit: usize,
    is_upper_bound: bool,
    /// The number of candidates in each workload. `nodes` counts them by node.
    workloads: BTreeMap<String, usize>,
    nodes: BTreeMap<String, usize>,
    services: BTreeMap<String, Share>,
    disruption_budgets: BTreeMap<String, Share>,
}

#[derive(Serialize)]
struct Share {
    candidates: usize,
    /// The number of a Service's backends, or of the disruptions that a budget allows now.
    of: usize,
}

fn name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

impl BlastRadius {
    pub async fn of(
        label: String,
        spec: &mut Spec,
        namespace: &str,
        snapshot: &ClusterSnapshot<'_>,
        safety: &Safety,
        own_namespace: &str,
    ) -> Self {
        let shielded = shield::warnings(spec, namespace, &snapshot.state);
        let missing = namespace_warnings(spec, namespace, &snapshot.state);
        let warnings = [spec.warnings(), shielded, missing].concat();
        let modes = spec
            .groups()
            .map(|(_, group)| group.mode)
            .collect::<Vec<_>>();
        let is_endless = !spec.one_shot && spec.common.duration.is_none();
        let external_targets = externals::resolve(spec, namespace, snapshot).await;
        let dry_run = dry_run(spec, namespace, &snapshot.state, safety, own_namespace);
        Self {
            name: label,
            external_targets,
            groups: dry_run
                .groups
                .into_iter()
                .zip(modes)
                .map(|(choice, mode)| Group::of(choice, mode, snapshot))
                .collect(),
            refusal: dry_run.refusal,
            unfit: dry_run
                .unfit
                .into_iter()
                .map(|(pod, why)| (name(pod), why))
                .collect(),
            warnings,
            is_endless,
        }
    }

    pub fn would_inject(&self) -> bool {
        self.refusal.is_none()
            && self.external_targets.iter().all(|target| !target.is_missed)
            && self.groups.iter().all(|group| {
                group
                    .candidates
                    .iter()
                    .any(|pod| !self.unfit.contains_key(pod))
            })
    }

    pub fn describe(&self, table: &mut Table) {
        table.line(&self.name);
        self.groups.iter().for_each(|group| group.describe(table));
        for remark in self.remarks() {
            table.line(&format!("  {remark}"));
        }
        table.gap();
    }

    /// Returns a line on each external target, and on all that may keep the fault from working.
    pub fn remarks(&self) -> Vec<String> {
        let external =
            |ExternalTarget {
                 target,
                 resolves_to,
                 ..
             }: &ExternalTarget| { format!("external target {target}: {resolves_to}") };
        let mut remarks: Vec<String> = self.external_targets.iter().map(external).collect();
        if !self.unfit.is_empty() {
            let unfit = self.unfit.iter().map(|(pod, why)| format!("{pod} ({why})"));
            remarks.push(format!("cannot be injected: {}", abbreviate(unfit)));
        }
        remarks.extend(self.warnings.iter().map(|text| format!("warning: {text}")));
        remarks.extend(
            self.refusal
                .iter()
                .map(|why| format!("would be refused: {why}")),
        );
        remarks
    }
}

impl Group {
    fn of(
        SelectedGroup {
            key,
            candidates,
            count,
        }: SelectedGroup,
        mode: Mode,
        snapshot: &ClusterSnapshot,
    ) -> Self {
        let field = if key == SOURCE { "selector" } else { "target" };
        let mut group = Self {
            field,
            would_hit: count,
            is_upper_bound: mode == Mode::RandomMaxPercent,
            ..Self::default()
        };
        let pods = candidates
            .inspect_err(|why| group.problem = Some(why.clone()))
            .unwrap_or_default();
        for pod in &pods {
            group.candidates.push(name(pod));
            *group
                .nodes
                .entry(if pod.node.is_empty() {
                    "no node".into()
                } else {
                    pod.node.to_string()
                })
                .or_default() += 1;
            let Some(details) = snapshot.pod_details.get(&pod.uid) else {
                continue;
            };
            *group.workloads.entry(details.workload.clone()).or_default() += 1;
            for (budget, allowed) in &details.budgets {
                group
                    .disruption_budgets
                    .entry(budget.clone())
                    .or_insert(Share {
                        candidates: 0,
                        of: (*allowed).try_into().unwrap_or(0),
                    })
                    .candidates += 1;
            }
        }
        let cluster = &snapshot.state;
        for namespace in pods
            .iter()
            .map(|pod| &*pod.namespace)
            .collect::<BTreeSet<_>>()
        {
            for (service, _) in cluster.services.within(namespace) {
                let addresses: HashSet<_> = cluster.backends_of(namespace, service, None).collect();
                let is_backend = |pod: &Pod| {
                    *pod.namespace == *namespace && pod.ips.iter().any(|ip| addresses.contains(ip))
                };
                let share = Share {
                    candidates: pods.iter().filter(|pod| is_backend(pod)).count(),
                    of: cluster
                        .pods
                        .within(namespace)
                        .filter(|(_, pod)| is_backend(pod))
                        .count(),
                };
                group.services.extend(
                    (share.candidates > 0).then(|| (format!("{namespace}/{service}"), share)),
                );
            }
        }
        group
    }

    fn describe(&self, table: &mut Table) {
        table.line(&format!("  {}", self.headline()));
        for (heading, text) in self.facts() {
            table.row(&[&format!("    {heading}"), &text]);
        }
    }

    pub fn headline(&self) -> String {
        if let Some(problem) = &self.problem {
            return format!("{}: {problem}", self.field);
        }
        let bound = if self.is_upper_bound { "up to " } else { "" };
        format!(
            "{}: would take {bound}{} of {} candidates",
            self.field,
            self.would_hit,
            self.candidates.len()
        )
    }

    /// Says what the candidates are and what they are part of, each with a heading.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let count = self.would_hit;
        let counted = |counts: &BTreeMap<String, usize>| {
            abbreviate(
                counts
                    .iter()
                    .map(|(name, count)| format!("{name} ({count})")),
            )
        };
        let service = |(name, share): (&String, &Share)| {
            format!(
                "{name} (up to {} of {} backends)",
                share.candidates.min(count),
                share.of
            )
        };
        let budget = |(name, share): (&String, &Share)| {
            format!(
                "{name} (up to {} pods, and it allows {})",
                share.candidates.min(count),
                share.of
            )
        };
        let mut facts = vec![
            ("pods", abbreviate(&self.candidates)),
            ("workloads", counted(&self.workloads)),
            ("nodes", counted(&self.nodes)),
            ("Services", abbreviate(self.services.iter().map(service))),
            (
                "budgets",
                abbreviate(self.disruption_budgets.iter().map(budget)),
            ),
        ];
        facts.retain(|(_, text)| !text.is_empty());
        facts
    }
}
