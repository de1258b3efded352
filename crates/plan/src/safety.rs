//! The limits that the cluster's administrator has set on every experiment.

use faultline_api::kinds::Spec;
use faultline_api::values::GoDuration;

/// The most targets that an experiment may have. More records would not fit in one object.
pub const MAX_TARGETS: u32 = 10_000;
/// The most targets for a fault on containers. It is lower because container IDs are long.
pub const MAX_CONTAINERS: u32 = 5000;
/// The annotation that opts a namespace in when it is `"enabled"` and the namespace filter is on.
const INJECT: &str = "chaos-mesh.org/inject";

pub fn has_opted_in(namespace: &impl kube_core::ResourceExt) -> bool {
    namespace
        .annotations()
        .get(INJECT)
        .is_some_and(|value| value == "enabled")
}

#[derive(Clone, Debug, clap::Args)]
#[allow(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
pub struct Safety {
    /// Watch and inject only this namespace
    #[arg(long, value_name = "NAMESPACE")]
    pub target_namespace: Option<String>,
    /// Choose pods only in namespaces annotated chaos-mesh.org/inject=enabled
    #[arg(long)]
    pub filter_namespaces: bool,
    /// Refuse experiments that aim at this namespace. It can be repeated
    #[arg(long = "protected-namespace", value_name = "NAMESPACE")]
    pub protected_namespaces: Vec<String>,
    /// Refuse lasting faults with a longer duration, or none
    #[arg(long, value_parser = |text: &str| GoDuration::try_from(text.to_owned()))]
    pub max_duration: Option<GoDuration>,
    /// Refuse experiments with more targets
    #[arg(
        long,
        default_value_t = MAX_TARGETS,
        value_parser = clap::value_parser!(u32).range(1..=MAX_TARGETS.into()),
    )]
    pub max_targets: u32,
    /// Refuse experiments that take more of the pods that their selector matches, rounded up
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u8).range(1..=100))]
    pub max_target_percent: u8,
    /// Refuse experiments with followPods
    #[arg(long)]
    pub forbid_follow_pods: bool,
    /// Let checks probe loopback and link-local addresses
    #[arg(long)]
    pub allow_local_probes: bool,
    /// Keep the values and latencies that checks measure out of statuses
    #[arg(long)]
    pub omit_check_values: bool,
}

impl Default for Safety {
    fn default() -> Self {
        Self {
            target_namespace: None,
            filter_namespaces: false,
            protected_namespaces: Vec::new(),
            max_duration: None,
            max_targets: MAX_TARGETS,
            max_target_percent: 100,
            forbid_follow_pods: false,
            allow_local_probes: false,
            omit_check_values: false,
        }
    }
}

impl Safety {
    /// Returns the limit that a spec in `namespace` exceeds, whichever pods exist.
    pub fn refusal(&self, spec: &Spec, namespace: &str) -> Option<String> {
        for targeted in spec
            .groups()
            .flat_map(|(_, group)| group.selector.scope(namespace))
        {
            if self
                .protected_namespaces
                .iter()
                .any(|protected| protected == targeted)
            {
                return Some(format!(
                    "namespace {targeted} is in safety.protectedNamespaces: aim at another"
                ));
            }
            if let Some(only) = self
                .target_namespace
                .as_ref()
                .filter(|only| *only != targeted)
            {
                return Some(format!(
                    "Faultline is installed for namespace {only} alone, \
                     so it cannot aim at {targeted}"
                ));
            }
        }
        let common = &spec.common;
        if common.follow_pods && self.forbid_follow_pods {
            return Some("safety.allowFollowPods is off: remove spec.followPods".into());
        }
        let max = self
            .max_duration
            .filter(|max| !spec.one_shot && common.duration.is_none_or(|asked| asked.0 > max.0))?;
        Some(format!(
            "safety.maxDuration is {:#}: set spec.duration to that or less",
            max.0
        ))
    }

    /// Returns the most pods that may be selected out of those that a selector matches.
    pub(crate) fn share_of(&self, matching: usize) -> usize {
        (matching * usize::from(self.max_target_percent)).div_ceil(100)
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::{merged, parse_spec};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spec_over_a_limit_is_told_which() {
        let protected = Safety {
            protected_namespaces: vec!["bank".into()],
            ..Safety::default()
        };
        let scoped = Safety {
            target_namespace: Some("shop".into()),
            ..Safety::default()
        };
        let time_limited = Safety {
            max_duration: "5m".to_owned().try_into().ok(),
            ..Safety::default()
        };
        let fixed = Safety {
            forbid_follow_pods: true,
            ..Safety::default()
        };
        let bank = json!({"mode": "all", "selector": {"pods": {"bank": ["vault"]}}});
        for (safety, change, expected) in [
            (&protected, json!({}), None),
            (
                &protected,
                json!({"selector": {"namespaces": ["shop", "bank"]}}),
                Some("safety.protectedNamespaces"),
            ),
            (
                &protected,
                json!({"target": bank}),
                Some("safety.protectedNamespaces"),
            ),
            (&scoped, json!({}), None),
            (&scoped, bank.clone(), Some("for namespace shop alone")),
            (&time_limited, json!({"duration": "5m"}), None),
            (
                &time_limited,
                json!({"duration": "301s"}),
                Some("safety.maxDuration is 5m"),
            ),
            (&time_limited, json!({}), Some("safety.maxDuration is 5m")),
            (&time_limited, json!({"action": "pod-kill"}), None),
            (
                &fixed,
                json!({"followPods": true}),
                Some("safety.allowFollowPods"),
            ),
        ] {
            let spec = parse_spec(&merged(
                &json!({"action": "partition", "mode": "all", "selector": {}}),
                &change,
            ))
            .unwrap();
            let refusal = safety.refusal(&spec, "shop");
            assert!(
                refusal
                    .as_ref()
                    .map(|text| text.contains(expected.unwrap_or("?")))
                    == expected.map(|_| true),
                "{change}: {refusal:?}"
            );
        }
    }
}
