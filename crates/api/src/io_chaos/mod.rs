//! The spec of an IOChaos.

mod blocks;
mod methods;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use self::blocks::{Attributes, FileKind, Filling, Mistake, Timestamp};
pub use self::methods::METHODS;
use crate::experiment::KindSpec;
use crate::schema::{rule, rule_on, unless_stored};
use crate::values::{GoDuration, MemorySize};
use crate::{Invalid, ensure};

/// The highest error number that Linux gives to programs. From 512, they restart a system call.
const MAX_ERRNO: u32 = 133;

const VOLUME_ADVICE: &str =
    "must be the absolute path of a directory in the container, such as /data";
const GLOB_ADVICE: &str = "must be a glob such as /data/**/*.log, in which ** is a whole \
    component and each [ has its ]";
/// The texts that the `glob` crate accepts.
const GLOB_COMPONENT: &str = r"(\*\*|\*?(([^*\[/]|\[(![\s\S]|[^!])[^\]]*\])\*?)*)";

/// Slows, fails or falsifies a container's file operations, or fills one of its volumes.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = Action::rules()))]
pub struct IoChaos {
    /// What to do. The action latency delays an operation, fault fails it, attrOverride changes the
    /// attributes that stat reports, mistake corrupts data, and fill takes the volume's free space.
    pub action: Action,
    /// The directory in the container that holds the files to affect, such as /data.
    #[schemars(
        length(max = 1024),
        extend("x-kubernetes-validations" = [unless_stored(rule("self.startsWith('/')", VOLUME_ADVICE))]),
    )]
    pub volume_path: String,
    /// A glob that a file's whole path must match, such as /data/**/*.log. The default is every
    /// file under volumePath.
    #[serde(default)]
    #[schemars(
        length(max = 1024),
        extend("x-kubernetes-validations" = [unless_stored(rule(
            format!("self.matches(r'^{GLOB_COMPONENT}(/{GLOB_COMPONENT})*$')"),
            GLOB_ADVICE,
        ))]),
    )]
    pub path: String,
    /// The operations to affect, such as read, write or fsync, in any case. The default is all.
    #[serde(default)]
    #[schemars(
        length(max = 64),
        inner(length(max = 16)),
        extend("x-kubernetes-validations" = [methods::rule()]),
    )]
    methods: Vec<String>,
    /// The chance that each operation is affected, from 0 to 100. The default is 100.
    #[schemars(range(max = 100))]
    pub percent: Option<u32>,
    /// How long action latency holds each operation.
    pub delay: Option<GoDuration>,
    /// The error number that action fault returns, such as 5 for EIO or 28 for ENOSPC.
    #[serde(default)]
    #[schemars(range(max = MAX_ERRNO))]
    pub errno: u32,
    pub attr: Option<Attributes>,
    pub mistake: Option<Mistake>,
    /// How much space action fill takes, such as 10Gi. A percentage refers to the volume's
    /// capacity. If less space is free, the fill takes all of it.
    pub size: Option<MemorySize>,
    /// The containers to affect in each selected pod. The default is the pod's first container.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 63)))]
    container_names: Vec<String>,
    /// The older spelling of containerNames, for one container.
    #[serde(default)]
    #[schemars(length(max = 63))]
    container_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Latency,
    Fault,
    AttrOverride,
    Mistake,
    Fill,
}

/// The field that an action needs, and that no other action uses.
struct Parameter {
    action: Action,
    action_name: &'static str,
    field: &'static str,
    /// A CEL expression that holds if the field, being present, has a value that can be used.
    is_usable: &'static str,
    example: &'static str,
}

const PARAMETERS: [Parameter; 5] = [
    Parameter {
        action: Action::Latency,
        action_name: "latency",
        field: "delay",
        is_usable: "duration(self.delay) >= duration('0s')",
        example: "a time that is not negative, such as delay: 100ms",
    },
    Parameter {
        action: Action::Fault,
        action_name: "fault",
        field: "errno",
        is_usable: "self.errno > 0",
        example: "an error number, such as errno: 5",
    },
    Parameter {
        action: Action::AttrOverride,
        action_name: "attrOverride",
        field: "attr",
        is_usable: "true",
        example: "the attributes to report, such as attr: {perm: 72}",
    },
    Parameter {
        action: Action::Mistake,
        action_name: "mistake",
        field: "mistake",
        is_usable: "true",
        example: "a block such as mistake: {filling: zero, maxOccurrences: 1, maxLength: 10}",
    },
    Parameter {
        action: Action::Fill,
        action_name: "fill",
        field: "size",
        is_usable: "true",
        example: "the space to take, such as size: 10Gi or size: 100%",
    },
];

impl Parameter {
    fn advice(&self) -> String {
        format!("action {} needs {}", self.action_name, self.example)
    }
}

impl Action {
    fn rules() -> Vec<Value> {
        let of_parameter = |parameter: &Parameter| {
            let holds = format!(
                "self.action != '{}' || has(self.{}) && {}",
                parameter.action_name, parameter.field, parameter.is_usable
            );
            unless_stored(rule_on(parameter.field, holds, &parameter.advice()))
        };
        PARAMETERS.iter().map(of_parameter).collect()
    }
}

impl IoChaos {
    pub fn containers(&self) -> &[String] {
        if self.container_names.is_empty() && !self.container_name.is_empty() {
            std::slice::from_ref(&self.container_name)
        } else {
            &self.container_names
        }
    }

    /// Returns the operations that the action applies to, as they are spelt in [`METHODS`].
    pub fn methods(&self) -> Vec<&'static str> {
        let is_listed = |method: &&str| self.methods.is_empty() || self.lists(method);
        match self.action {
            Action::Fill => Vec::new(),
            Action::AttrOverride => vec!["getattr"],
            Action::Mistake => methods::WITH_DATA.into_iter().filter(is_listed).collect(),
            Action::Latency | Action::Fault => METHODS.into_iter().filter(is_listed).collect(),
        }
    }

    fn lists(&self, method: &str) -> bool {
        (self.methods.iter()).any(|listed| listed.eq_ignore_ascii_case(method))
    }

    fn has_parameter_of(&self, action: Action) -> bool {
        match action {
            Action::Latency => self.delay.is_some(),
            Action::Fault => self.errno > 0,
            Action::AttrOverride => self.attr.is_some(),
            Action::Mistake => self.mistake.is_some(),
            Action::Fill => self.size.is_some(),
        }
    }

    fn unused_methods(&self) -> Option<String> {
        let used = self.methods();
        let unused: Vec<&str> = (METHODS.into_iter().chain(methods::WITHOUT_CALL))
            .filter(|method| self.lists(method) && !used.contains(method))
            .collect();
        let reason = match self.action {
            Action::Fill => "action fill takes space, and alters no operation",
            Action::AttrOverride => "action attrOverride always applies to getattr",
            Action::Mistake => "action mistake applies only to read, write and readlink",
            Action::Latency | Action::Fault => "they do nothing in Chaos Mesh either",
        };
        (!unused.is_empty()).then(|| {
            format!(
                "spec.methods has no effect for {}: {reason}",
                unused.join(", ")
            )
        })
    }
}

impl KindSpec for IoChaos {
    const KIND: &str = "IOChaos";
    const TEMPLATE_FIELD: &str = "ioChaos";
    const PARAMETERS: &[&str] = &["attr", "delay", "errno", "mistake", "percent", "size"];
    const EFFECT_COLUMN: (&str, &str) = ("Operations", ".status.hitOperations");

    fn warnings(&self) -> Vec<String> {
        let of_other_actions = PARAMETERS
            .iter()
            .filter(|other| other.action != self.action && self.has_parameter_of(other.action))
            .map(|other| {
                format!(
                    "spec.{} has no effect: only action {} uses it",
                    other.field, other.action_name
                )
            });
        let is_fill = self.action == Action::Fill;
        let others = [
            (
                is_fill && !self.path.is_empty(),
                "spec.path has no effect: action fill takes space on the whole volume",
            ),
            (
                is_fill && self.percent.is_some(),
                "spec.percent has no effect: action fill takes its percentage from size",
            ),
            (
                is_fill
                    && matches!(
                        self.size,
                        Some(MemorySize::Bytes(0) | MemorySize::Percent(0))
                    ),
                "spec.size is 0, so no space is taken",
            ),
            (
                self.action == Action::Latency && self.delay.is_some_and(|delay| delay.0.is_zero()),
                "spec.delay is 0, so no operation is slowed",
            ),
            (
                !is_fill && self.percent == Some(0),
                "spec.percent is 0, so no operation is affected",
            ),
            (
                self.action == Action::AttrOverride && self.attr == Some(Attributes::default()),
                "spec.attr is empty, so no attribute is changed",
            ),
            (
                !self.container_name.is_empty() && !self.container_names.is_empty(),
                "spec.containerName has no effect beside containerNames",
            ),
            (
                (self.mistake.as_ref()).is_some_and(|mistake| mistake.max_occurrences > 4096),
                "spec.mistake.maxOccurrences counts as 4096, which is the most",
            ),
            (
                self.action == Action::Mistake && self.methods().contains(&"write"),
                "a mistake on write is permanent: the data stays spoiled after the experiment",
            ),
        ];
        let others = others.into_iter().filter(|(applies, _)| *applies);
        of_other_actions
            .chain(self.unused_methods())
            .chain(others.map(|(_, warning)| warning.into()))
            .collect()
    }

    fn validate(&self) -> Result<(), Invalid> {
        ensure(
            self.volume_path.starts_with('/'),
            "volumePath",
            VOLUME_ADVICE,
        )?;
        ensure(glob::Pattern::new(&self.path).is_ok(), "path", GLOB_ADVICE)?;
        methods::validate(&self.methods)?;
        let advice = format!("must be at most {MAX_ERRNO}");
        ensure(self.errno <= MAX_ERRNO, "errno", &advice)?;
        let is_negative = self.delay.is_some_and(|delay| delay.0.is_negative());
        let is_usable =
            self.has_parameter_of(self.action) && !(self.action == Action::Latency && is_negative);
        PARAMETERS
            .iter()
            .filter(|parameter| parameter.action == self.action)
            .try_for_each(|parameter| ensure(is_usable, parameter.field, &parameter.advice()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::merged;
    use crate::validation::validate;

    #[test]
    fn what_has_no_effect_or_lasts_is_warned_of() {
        let base = json!({"mode": "one", "selector": {}, "volumePath": "/data"});
        let latency = merged(&base, &json!({"action": "latency", "delay": "1.5s"}));
        let fill = merged(&base, &json!({"action": "fill", "size": "90%"}));
        let attr = merged(
            &base,
            &json!({"action": "attrOverride", "attr": {"uid": 0}}),
        );
        let block = json!({"filling": "zero", "maxOccurrences": 1, "maxLength": 1});
        let mistake = merged(&base, &json!({"action": "mistake", "mistake": block}));
        for (spec, change, warning) in [
            (&latency, json!({"methods": ["FSYNC", "Write"]}), None),
            (&latency, json!({"errno": 5}), Some("spec.errno has no")),
            (&latency, json!({"percent": 0}), Some("is 0")),
            (
                &latency,
                json!({"methods": ["read", "BMAP"]}),
                Some("for bmap:"),
            ),
            (&latency, json!({"delay": "0s"}), Some("is 0")),
            (&fill, json!({}), None),
            (&fill, json!({"size": "0%"}), Some("is 0")),
            (&fill, json!({"percent": 90}), Some("spec.percent has no")),
            (&attr, json!({"methods": ["getattr"]}), None),
            (&attr, json!({"methods": ["read"]}), Some("for read:")),
            (&attr, json!({"attr": {"uid": null}}), Some("is empty")),
            (&mistake, json!({}), Some("permanent")),
            (&mistake, json!({"methods": ["read"]}), None),
            (&mistake, json!({"methods": ["fsync"]}), Some("for fsync:")),
        ] {
            let found = validate("IOChaos", &merged(spec, &change)).unwrap();
            assert_eq!(
                found.len(),
                usize::from(warning.is_some()),
                "{change}: {found:?}"
            );
            assert!(
                warning.is_none_or(|warning| found[0].contains(warning)),
                "{found:?}"
            );
        }
    }
}
