//! The selector and mode that say which pods an experiment targets.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::schema::{nested, refused, rule, text};
use crate::values::Count;
use crate::{Invalid, ensure};

/// The `selectorKey` of the pods that a spec's own selector chose.
pub const SOURCE: &str = ".";

/// The `selectorKey` of the pods that `spec.target` chose.
pub const TARGET: &str = ".Target";

const FIELDS: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "spec.nodeName",
    "spec.restartPolicy",
    "spec.schedulerName",
    "spec.serviceAccountName",
    "status.phase",
    "status.podIP",
    "status.nominatedNodeName",
];
const PHASES: [&str; 5] = ["Pending", "Running", "Succeeded", "Failed", "Unknown"];

pub const NO_WILDCARD: &str = "* is not a namespace, and matches none: list each one by name";

const FIXED_ADVICE: &str = "mode fixed needs a value of at least 1, such as \"2\"";
const PERCENT_ADVICE: &str =
    "this mode needs a whole percentage from 1 to 100 with no % sign, such as \"50\"";
const VALUES_ADVICE: &str = "In and NotIn need values; Exists and DoesNotExist take none";
const PHASE_ADVICE: &str =
    "each must be Pending, Running, Succeeded, Failed or Unknown, with an optional ! before it";

fn field_advice() -> String {
    format!("the usable fields are {}", FIELDS.join(", "))
}

/// A set of pods, and how many of them to select.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = PodSelection::rules()))]
pub struct PodSelection {
    pub selector: Selector,
    /// How many of the matching pods to select. They are selected at random.
    pub mode: Mode,
    /// The number of pods for mode fixed, or the percentage for modes fixed-percent and
    /// random-max-percent.
    #[serde(default)]
    pub value: Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    One,
    All,
    Fixed,
    FixedPercent,
    RandomMaxPercent,
}

/// The pods that may be selected. A pod must match every field that is given. Completed and
/// terminating pods never match.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(transform = refuse_slips)]
pub struct Selector {
    /// The pod must be in one of these namespaces. The default is the experiment's namespace.
    #[schemars(length(max = 256), inner(length(max = 63)))]
    pub namespaces: Vec<String>,
    /// Labels that the pod must have.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(63)))]
    pub label_selectors: BTreeMap<String, String>,
    /// Requirements on the pod's labels.
    #[schemars(length(max = 64))]
    pub expression_selectors: Vec<Requirement>,
    /// Annotations that the pod must have.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(4096)))]
    pub annotation_selectors: BTreeMap<String, String>,
    /// Values that the pod's fields must have, such as spec.nodeName.
    #[schemars(extend(
        "maxProperties" = 16,
        "additionalProperties" = text(253),
        "x-kubernetes-validations" = [
            rule(format!("self.all(field, field in {FIELDS:?})"), &field_advice()),
        ],
    ))]
    pub field_selectors: BTreeMap<String, String>,
    /// The pod must be in one of these phases. A ! before a phase excludes that phase.
    #[schemars(length(max = 16), inner(length(max = 16)), extend("x-kubernetes-validations" = [
        rule(format!("self.all(phase, phase.matches('^!?({})$'))", PHASES.join("|")), PHASE_ADVICE)
    ]))]
    pub pod_phase_selectors: Vec<String>,
    /// The pod must be on one of these nodes, or on a node that matches nodeSelectors.
    #[schemars(length(max = 2000), inner(length(max = 253)))]
    pub nodes: Vec<String>,
    /// The pod must be on a node with these labels, or on a node that is listed in nodes.
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(63)))]
    pub node_selectors: BTreeMap<String, String>,
    /// The names of the pods to select, by namespace. If this is set, the selector's other fields
    /// have no effect.
    #[schemars(extend(
        "maxProperties" = 256,
        "additionalProperties" = {"type": "array", "maxItems": 10_000, "items": text(253)},
    ))]
    pub pods: BTreeMap<String, Vec<String>>,
}

/// Declares the usual misspellings. If one were dropped, the fault would hit the whole namespace.
fn refuse_slips(schema: &mut Schema) {
    let Some(properties) = schema.get_mut("properties") else {
        return;
    };
    let map = nested("");
    let list = |items| json!({"type": "array", "maxItems": 64, "items": items});
    let (requirements, names) = (list(nested("A requirement.")), list(text(253)));
    let labels = "labelSelectors, as in labelSelectors: {app: db}";
    for (slip, schema, field) in [
        ("labelSelector", &map, labels),
        ("matchLabels", &map, labels),
        ("labels", &map, labels),
        ("matchExpressions", &requirements, "expressionSelectors"),
        ("expressionSelector", &requirements, "expressionSelectors"),
        ("annotationSelector", &map, "annotationSelectors"),
        ("fieldSelector", &map, "fieldSelectors"),
        ("nodeSelector", &map, "nodeSelectors"),
        ("podPhaseSelector", &names, "podPhaseSelectors"),
        ("node", &names, "nodes"),
        ("pod", &map, "pods"),
    ] {
        properties[slip] = refused(schema.clone(), &format!("write {field}"));
    }
    properties["namespace"] = refused(text(253), "write namespaces, as in namespaces: [shop]");
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        VALUES_ADVICE,
    )
]))]
pub struct Requirement {
    /// The key of the label.
    #[schemars(length(max = 317))]
    pub key: String,
    /// How the label relates to the values.
    pub operator: Operator,
    /// The values that the operators In and NotIn compare the label with.
    #[serde(default)]
    #[schemars(length(max = 2000), inner(length(max = 63)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl PodSelection {
    fn rules() -> Value {
        let needs_value = |modes: &str, max: &str, pattern: &str, advice| {
            let number = format!(
                r"type(self.value) == int ? self.value >= 1{max} : self.value.matches(r'^\+?0*{pattern}$')"
            );
            let mut rule = rule(
                format!("!(self.mode in {modes}) || has(self.value) && ({number})"),
                advice,
            );
            rule["fieldPath"] = ".value".into();
            rule
        };
        json!([
            needs_value("['fixed']", "", r"[1-9]\d{0,18}", FIXED_ADVICE),
            needs_value(
                "['fixed-percent', 'random-max-percent']",
                " && self.value <= 100",
                r"(100|[1-9]\d?)",
                PERCENT_ADVICE
            ),
        ])
    }

    /// Returns the number in `value`, or 0 if there is none. `validate` allows that only for the
    /// modes that ignore the value.
    pub fn number(&self) -> usize {
        self.value.0.parse().unwrap_or(0)
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        match self.mode {
            Mode::One | Mode::All => Ok(()),
            Mode::Fixed => ensure(
                (1..10_usize.pow(19)).contains(&self.number()),
                "value",
                FIXED_ADVICE,
            ),
            Mode::FixedPercent | Mode::RandomMaxPercent => {
                ensure((1..=100).contains(&self.number()), "value", PERCENT_ADVICE)
            }
        }?;
        self.selector
            .validate()
            .map_err(|invalid| invalid.under("selector"))
    }

    /// Returns a warning for each field that has no effect. `path` is the selection's path in the
    /// spec.
    pub(crate) fn warnings(&self, path: &str) -> Vec<String> {
        let Selector {
            namespaces, pods, ..
        } = self.selector.clone();
        let only_pods = Selector {
            namespaces,
            pods,
            ..Selector::default()
        };
        let mut warnings = Vec::new();
        if !only_pods.pods.is_empty() && only_pods != self.selector {
            warnings.push(format!(
                "{path}.selector names pods, so its other fields have no effect"
            ));
        }
        if self
            .selector
            .scope("")
            .iter()
            .any(|name| name.contains('*'))
        {
            warnings.push(format!("{path}.selector: {NO_WILDCARD}"));
        }
        if matches!(self.mode, Mode::One | Mode::All) && !self.value.0.is_empty() {
            warnings.push(format!("{path}.value has no effect with mode one or all"));
        }
        warnings
    }
}

impl Selector {
    fn validate(&self) -> Result<(), Invalid> {
        let takes_values = |requirement: &Requirement| {
            matches!(requirement.operator, Operator::In | Operator::NotIn)
        };
        let fits =
            |requirement: &Requirement| takes_values(requirement) != requirement.values.is_empty();
        let is_phase = |phase: &String| PHASES.contains(&phase.strip_prefix('!').unwrap_or(phase));
        ensure(
            self.expression_selectors.iter().all(fits),
            "expressionSelectors",
            VALUES_ADVICE,
        )?;
        ensure(
            self.field_selectors
                .keys()
                .all(|field| FIELDS.contains(&field.as_str())),
            "fieldSelectors",
            &field_advice(),
        )?;
        ensure(
            self.pod_phase_selectors.iter().all(is_phase),
            "podPhaseSelectors",
            PHASE_ADVICE,
        )
    }

    /// Returns the namespaces that the selector searches, sorted and without duplicates. `own` is
    /// the experiment's namespace.
    pub fn scope<'a>(&'a self, own: &'a str) -> Vec<&'a str> {
        let mut scope: Vec<&str> = match (self.pods.is_empty(), self.namespaces.is_empty()) {
            (false, _) => self.pods.keys().map(String::as_str).collect(),
            (true, false) => self.namespaces.iter().map(String::as_str).collect(),
            (true, true) => vec![own],
        };
        scope.sort_unstable();
        scope.dedup();
        scope
    }
}
