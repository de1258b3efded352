//! The kinds of experiment. The CRDs, the controllers and Schedule all follow from this list.

use kube::api::ApiResource;
use serde_json::Value;

use crate::{
    api::{
        self, Invalid,
        dns_chaos::DnsChaos,
        experiment::{Common, KindSpec, split},
        http_chaos::HttpChaos,
        network_chaos::NetworkChaos,
        pod_chaos::PodChaos,
        schedule, schema,
        selector::Group,
        status_check,
        stress_chaos::StressChaos,
        workflow,
    },
    faults::{Fault, SOURCE},
};

pub static KINDS: [Kind; 5] = [
    Kind::of::<PodChaos>(),
    Kind::of::<NetworkChaos>(),
    Kind::of::<StressChaos>(),
    Kind::of::<DnsChaos>(),
    Kind::of::<HttpChaos>(),
];

/// Every kind that users create.
pub fn names() -> impl Iterator<Item = &'static str> {
    KINDS
        .iter()
        .map(|kind| kind.name)
        .chain([schedule::KIND, workflow::KIND, status_check::KIND])
}

/// Of the experiments and of every other kind.
pub fn crds() -> impl Iterator<Item = Value> {
    KINDS
        .iter()
        .map(|kind| kind.crd)
        .chain([
            status_check::crd,
            workflow::crd,
            workflow::node_crd,
            schedule::crd,
        ])
        .map(|crd| crd())
}

pub struct Kind {
    pub name: &'static str,
    /// The field of a Schedule that holds a spec of this kind.
    pub template_field: &'static str,
    pub spec_schema: fn() -> Value,
    pub crd: fn() -> Value,
    pub parse: fn(&Value) -> Result<Spec, Invalid>,
}

/// What a Schedule can create: an experiment or a Workflow.
#[derive(Clone, Copy)]
pub struct Runnable {
    pub name: &'static str,
    pub template_field: &'static str,
    pub spec_schema: fn() -> Value,
}

impl Runnable {
    pub fn all() -> impl Iterator<Item = Self> {
        let experiments = KINDS.iter().map(|kind| Self {
            name: kind.name,
            template_field: kind.template_field,
            spec_schema: kind.spec_schema,
        });
        experiments.chain([Self {
            name: workflow::KIND,
            template_field: "workflow",
            spec_schema: schema::of::<workflow::WorkflowSpec>,
        }])
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name == name)
    }

    pub fn validate(self, spec: &Value) -> Result<(), Invalid> {
        Kind::named(self.name).map_or_else(
            || workflow::Graph::parse(spec).map(drop),
            |kind| (kind.parse)(spec).map(drop),
        )
    }
}

/// A valid spec of any kind.
pub struct Spec {
    pub common: Common,
    pub fault: Box<dyn Fault>,
}

impl Spec {
    /// The parts that have no effect.
    pub fn warnings(&self) -> Vec<String> {
        [
            self.common.group.warnings("spec"),
            self.fault.warnings(),
            self.common.life.warnings(),
        ]
        .concat()
    }

    /// Each with its `selectorKey`.
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &Group)> {
        [(SOURCE, &self.common.group)]
            .into_iter()
            .chain(self.fault.second_group())
    }
}

impl Kind {
    const fn of<K: KindSpec + Fault + 'static>() -> Self {
        Self {
            name: K::KIND,
            template_field: K::TEMPLATE_FIELD,
            spec_schema: schema::spec::<K>,
            crd: schema::experiment_crd::<K>,
            parse: |spec| {
                split::<K>(spec).map(|(common, fault)| Spec {
                    common,
                    fault: Box::new(fault),
                })
            },
        }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    pub fn resource(&self) -> ApiResource {
        api::resource(self.name)
    }
}
