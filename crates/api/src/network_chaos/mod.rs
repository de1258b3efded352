//! The spec of a NetworkChaos.

mod blocks;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::experiment::KindSpec;
use crate::schema::{rule, rule_on};
use crate::selector::PodSelection;
use crate::values::{External, external_rules};
use crate::{Invalid, ensure};

pub use self::blocks::{Bandwidth, Corrupt, Delay, Duplicate, LinkRate, Loss, Reorder};

/// The actions that require a block of the same name, each with an example of that block.
const BLOCKS: [(Action, &str, &str); 5] = [
    (Action::Delay, "delay", "{latency: 100ms}"),
    (Action::Loss, "loss", "{loss: \"25\"}"),
    (Action::Duplicate, "duplicate", "{duplicate: \"25\"}"),
    (Action::Corrupt, "corrupt", "{corrupt: \"25\"}"),
    (
        Action::Bandwidth,
        "bandwidth",
        "{rate: 1mbit, limit: 100000, buffer: 10000}",
    ),
];
const NETEM_ADVICE: &str =
    "action netem needs at least one of delay, loss, duplicate, corrupt and rate";
const PORTS_ADVICE: &str = "endPort must not be below port";
const DEVICE_ADVICE: &str = "must be the name of an interface in the pod, such as eth0";

fn block_advice(name: &str, example: &str) -> String {
    format!("action {name} needs its parameters, such as {name}: {example}")
}

/// Partitions pods, or impairs the packets between them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = NetworkChaos::rules()))]
pub struct NetworkChaos {
    /// What to do to the packets. The actions netem, delay, loss, duplicate and corrupt each apply
    /// all of the delay, loss, duplicate, corrupt and rate blocks that are given.
    pub action: Action,
    /// Whether the fault applies to the packets that the selected pods send (to, the default), the
    /// packets that they receive (from), or both.
    #[serde(default)]
    pub direction: Direction,
    /// The pods at the other end of the traffic. Without target or externalTargets, the fault
    /// applies to traffic with any address.
    pub target: Option<PodSelection>,
    /// The addresses, CIDRs, host names or Service names at the other end of the traffic. Each may
    /// have a TCP port.
    #[serde(default)]
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = external_rules()))]
    pub external_targets: Vec<External>,
    /// Limits the fault to traffic that has one of these ports at either end.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub ports: Vec<Ports>,
    /// Exempts the kubelet's probes, so that the fault neither restarts the pod nor makes it
    /// unready.
    #[serde(default)]
    pub exempt_kubelet_probes: bool,
    /// The network interface to affect in the selected pods. The default is every interface that
    /// has an address.
    #[serde(default)]
    pub device: Device,
    /// The network interface to affect in the target pods. The default is every interface that has
    /// an address.
    #[serde(default)]
    pub target_device: Device,
    /// What a partition does to TCP. With drop, the default, connections hang. With reject, they are
    /// reset. Other packets are dropped either way.
    #[serde(default)]
    pub partition_behavior: PartitionBehavior,
    pub delay: Option<Delay>,
    pub loss: Option<Loss>,
    pub duplicate: Option<Duplicate>,
    pub corrupt: Option<Corrupt>,
    pub rate: Option<LinkRate>,
    pub bandwidth: Option<Bandwidth>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Netem,
    Delay,
    Loss,
    Duplicate,
    Corrupt,
    Bandwidth,
    Partition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    To,
    From,
    Both,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PartitionBehavior {
    #[default]
    Drop,
    Reject,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Device(
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [
        rule("self.matches('^([^@/: ]{1,15}(@.*)?)?$')", DEVICE_ADVICE)
    ]))]
    String,
);

impl Device {
    /// Returns the interface's name without the suffix, such as `@if23`, that `ip link` prints. The
    /// name is empty if no interface was given.
    pub fn name(&self) -> &str {
        self.0.split_once('@').map_or(&self.0, |(name, _)| name)
    }

    fn is_valid(&self) -> bool {
        self.0.is_empty()
            || ((1..=15).contains(&self.name().chars().count())
                && !self.name().contains(['/', ':', ' ']))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("!has(self.endPort) || self.endPort >= self.port", PORTS_ADVICE),
]))]
pub struct Ports {
    /// A port, or the first port of a range. A Service's port also matches the target port behind
    /// it.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// The last port of the range.
    pub end_port: Option<u16>,
    /// The protocol to match. The default is TCP, UDP and SCTP.
    pub protocol: Option<Protocol>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

impl NetworkChaos {
    fn rules() -> Vec<Value> {
        let needs_block = |(_, name, example): (Action, &str, &str)| {
            rule_on(
                name,
                format!("self.action != '{name}' || has(self.{name})"),
                &block_advice(name, example),
            )
        };
        let any = "has(self.delay) || has(self.loss) || has(self.duplicate) || has(self.corrupt) \
            || has(self.rate)";
        let netem = rule_on(
            "action",
            format!("self.action != 'netem' || {any}"),
            NETEM_ADVICE,
        );
        BLOCKS.into_iter().map(needs_block).chain([netem]).collect()
    }

    /// Returns the names of the parameter blocks that the spec has.
    fn blocks(&self) -> impl Iterator<Item = &'static str> {
        [
            self.delay.as_ref().map(|_| "delay"),
            self.loss.as_ref().map(|_| "loss"),
            self.duplicate.as_ref().map(|_| "duplicate"),
            self.corrupt.as_ref().map(|_| "corrupt"),
            self.rate.as_ref().map(|_| "rate"),
            self.bandwidth.as_ref().map(|_| "bandwidth"),
        ]
        .into_iter()
        .flatten()
    }

    /// Returns a warning for each parameter that has no effect without another.
    fn parameter_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(delay) = self.delay.as_ref().filter(|_| self.uses("delay")) {
            if delay.jitter.nanos == 0 && delay.correlation.fraction() > 0.0 {
                warnings.push("spec.delay.correlation has no effect without jitter");
            }
            if delay.latency.nanos == 0 && delay.reorders() {
                warnings.push("spec.delay.reorder has no effect without latency");
            }
        }
        if let Some(bandwidth) = self.bandwidth.as_ref().filter(|_| self.uses("bandwidth"))
            && bandwidth.peak().is_none()
            && (bandwidth.peakrate.is_some() || bandwidth.minburst.is_some())
        {
            warnings.push(
                "spec.bandwidth.peakrate and minburst have no effect unless both are set, \
                 with peakrate (in bits) above rate",
            );
        }
        if self.uses("delay") && self.is_all_zero() {
            warnings.push("every parameter is zero, so no packet is changed");
        }
        warnings.into_iter().map(String::from).collect()
    }

    /// Whether the delay, loss, duplicate, corrupt and rate blocks are each absent or zero.
    fn is_all_zero(&self) -> bool {
        let chances = [
            self.loss.as_ref().map(|block| block.loss),
            self.duplicate.as_ref().map(|block| block.duplicate),
            self.corrupt.as_ref().map(|block| block.corrupt),
        ];
        chances
            .iter()
            .flatten()
            .all(|chance| chance.fraction == 0.0)
            && self.delay.as_ref().is_none_or(Delay::is_zero)
            && self.rate.is_none()
    }

    pub fn rejects(&self) -> bool {
        self.action == Action::Partition && self.partition_behavior == PartitionBehavior::Reject
    }

    /// Whether the action applies the block of this name.
    pub fn uses(&self, block: &str) -> bool {
        self.action != Action::Partition
            && (self.action == Action::Bandwidth) == (block == "bandwidth")
    }
}

impl KindSpec for NetworkChaos {
    const KIND: &str = "NetworkChaos";
    const TEMPLATE_FIELD: &str = "networkChaos";
    const PARAMETERS: &[&str] = &["delay", "loss", "duplicate", "corrupt", "rate", "bandwidth"];

    fn target(&self) -> Option<&PodSelection> {
        self.target.as_ref()
    }

    fn warnings(&self) -> Vec<String> {
        let unused = self.blocks().filter(|block| !self.uses(block));
        let mut warnings: Vec<String> = unused
            .map(|block| format!("spec.{block} has no effect with this action"))
            .collect();
        match &self.target {
            Some(target) => warnings.extend(target.warnings("spec.target")),
            None if !self.target_device.name().is_empty() => {
                warnings.push("spec.targetDevice has no effect without a target".into())
            }
            None => {}
        }
        if self.partition_behavior == PartitionBehavior::Reject && !self.rejects() {
            warnings.push("spec.partitionBehavior has no effect with this action".into());
        }
        warnings.extend(self.parameter_warnings());
        warnings
    }

    fn validate(&self) -> Result<(), Invalid> {
        for (action, name, example) in BLOCKS {
            ensure(
                self.action != action || self.blocks().any(|block| block == name),
                name,
                &block_advice(name, example),
            )?;
        }
        ensure(
            self.action != Action::Netem || self.blocks().any(|block| self.uses(block)),
            "action",
            NETEM_ADVICE,
        )?;
        ensure(
            self.ports
                .iter()
                .all(|ports| ports.end_port.is_none_or(|end| end >= ports.port)),
            "ports",
            PORTS_ADVICE,
        )?;
        ensure(self.device.is_valid(), "device", DEVICE_ADVICE)?;
        ensure(self.target_device.is_valid(), "targetDevice", DEVICE_ADVICE)?;
        self.target.as_ref().map_or(Ok(()), |target| {
            target.validate().map_err(|invalid| invalid.under("target"))
        })
    }
}
