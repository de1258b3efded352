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
        schema,
        selector::Group,
        stress_chaos::StressChaos,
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

pub struct Kind {
    pub name: &'static str,
    /// The field of a Schedule that holds a spec of this kind.
    pub template_field: &'static str,
    pub spec_schema: fn() -> Value,
    pub crd: fn() -> Value,
    pub parse: fn(&Value) -> Result<Spec, Invalid>,
}

/// A valid spec of any kind.
pub struct Spec {
    pub common: Common,
    pub fault: Box<dyn Fault>,
}

impl Spec {
    /// Each with its `selectorKey`.
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &Group)> {
        [(SOURCE, &self.common.group)].into_iter().chain(self.fault.second_group())
    }
}

impl Kind {
    const fn of<K: KindSpec + Fault + 'static>() -> Self {
        Self {
            name: K::KIND,
            template_field: K::TEMPLATE_FIELD,
            spec_schema: schema::spec::<K>,
            crd: schema::experiment_crd::<K>,
            parse: |spec| split::<K>(spec).map(|(common, fault)| Spec { common, fault: Box::new(fault) }),
        }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    pub fn resource(&self) -> ApiResource {
        api::resource(self.name, &self.name.to_lowercase())
    }
}
