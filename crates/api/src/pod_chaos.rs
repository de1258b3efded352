//! The spec of a PodChaos.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::experiment::KindSpec;
use crate::schema::rule_on;
use crate::{Invalid, ensure};

const CONTAINERS_ADVICE: &str =
    "container-kill needs the names of the containers, such as containerNames: [app]";

const BUDGET_ADVICE: &str =
    "only pod-kill can respect a disruption budget: use that action, or remove this field";

/// Kills or freezes pods or containers, or keeps pods from running.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule_on(
    "containerNames",
    "self.action != 'container-kill' || has(self.containerNames) && size(self.containerNames) > 0",
    CONTAINERS_ADVICE,
), rule_on(
    "respectDisruptionBudget",
    "self.action == 'pod-kill' || !has(self.respectDisruptionBudget) \
     || !self.respectDisruptionBudget",
    BUDGET_ADVICE,
)]))]
pub struct PodChaos {
    /// What to do to each pod. The action pod-kill deletes the pod, container-kill sends SIGKILL to
    /// a container, pod-failure keeps every container from running, and pod-freeze stops every
    /// thread until the experiment ends.
    pub action: Action,
    /// The containers that container-kill kills or pod-freeze stops in each selected pod. The
    /// default for pod-freeze is every container.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 63)))]
    pub container_names: Vec<String>,
    /// The number of seconds that pod-kill gives a pod to stop. The default is 0.
    #[serde(default)]
    pub grace_period: u32,
    /// Makes pod-kill evict the pod, so that a PodDisruptionBudget can block it. A blocked eviction
    /// is retried until the experiment's duration ends.
    #[serde(default)]
    pub respect_disruption_budget: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    PodKill,
    ContainerKill,
    PodFailure,
    PodFreeze,
}

impl KindSpec for PodChaos {
    const KIND: &str = "PodChaos";
    const TEMPLATE_FIELD: &str = "podChaos";
    const PARAMETERS: &[&str] = &["gracePeriod"];
    const ONE_SHOTS: &[&str] = &["pod-kill", "container-kill"];

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let takes_whole_pod = matches!(self.action, Action::PodKill | Action::PodFailure);
        if takes_whole_pod && !self.container_names.is_empty() {
            warnings
                .push("spec.containerNames has no effect: this action takes the whole pod".into());
        }
        if self.action != Action::PodKill && self.grace_period > 0 {
            warnings.push("spec.gracePeriod has no effect: only pod-kill uses it".into());
        }
        warnings
    }

    fn validate(&self) -> Result<(), Invalid> {
        ensure(
            self.action == Action::PodKill || !self.respect_disruption_budget,
            "respectDisruptionBudget",
            BUDGET_ADVICE,
        )?;
        ensure(
            self.action != Action::ContainerKill || !self.container_names.is_empty(),
            "containerNames",
            CONTAINERS_ADVICE,
        )
    }
}
