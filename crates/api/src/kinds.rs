//! The list of experiment kinds. The CRDs, the controllers and Schedule's templates are all derived
//! from it.

use kube_core::ApiResource;
use serde_json::Value;

use crate::dns_chaos::DnsChaos;
use crate::experiment::{CommonSpec, KindSpec, SharedFields, split};
use crate::http_chaos::HttpChaos;
use crate::network_chaos::NetworkChaos;
use crate::pod_chaos::PodChaos;
use crate::selector::{PodSelection, SOURCE, TARGET};
use crate::stress_chaos::StressChaos;
use crate::{Invalid, experiment_crd};

/// Defines `KINDS` and `FaultSpec` from one list of types, so that the two cannot disagree.
macro_rules! kinds {
    ($($kind:ident),+) => {
        pub static KINDS: &[Kind] = &[$(Kind {
            name: $kind::KIND,
            template_field: $kind::TEMPLATE_FIELD,
            spec_schema: experiment_crd::spec::<$kind>,
            crd: experiment_crd::experiment_crd::<$kind>,
            parse: |spec| {
                let (shared, own) = split(spec)?;
                let fault = FaultSpec::$kind(Box::new(own));
                Ok(Spec::new(shared, fault))
            },
        }),+];

        /// The fields of a spec that belong to its kind.
        pub enum FaultSpec {
            $($kind(Box<$kind>)),+
        }

        impl FaultSpec {
            fn target(&self) -> Option<&PodSelection> {
                match self {
                    $(Self::$kind(spec) => spec.target()),+
                }
            }

            /// Returns a warning for each of the kind's own fields that has no effect.
            pub fn warnings(&self) -> Vec<String> {
                match self {
                    $(Self::$kind(spec) => spec.warnings()),+
                }
            }
        }
    };
}

kinds!(PodChaos, NetworkChaos, StressChaos, DnsChaos, HttpChaos);

/// Chaos Mesh's templates for the kinds that we lack. The API server would erase them from a stored
/// Schedule if the schema did not name them.
pub const ABSENT_TEMPLATES: [&str; 9] = [
    "awsChaos",
    "azureChaos",
    "blockChaos",
    "gcpChaos",
    "ioChaos",
    "jvmChaos",
    "kernelChaos",
    "physicalmachineChaos",
    "timeChaos",
];

/// The description of a template field for a kind that Faultline lacks.
pub(crate) const UNSUPPORTED_TEMPLATE: &str =
    "Faultline does not support this kind. A spec that Chaos Mesh stored here is kept.";

pub struct Kind {
    pub name: &'static str,
    /// The field of a Schedule that holds a spec of this kind.
    pub template_field: &'static str,
    pub spec_schema: fn() -> Value,
    pub crd: fn() -> Value,
    pub parse: fn(&Value) -> Result<Spec, Invalid>,
}

impl Kind {
    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    pub fn resource(&self) -> ApiResource {
        crate::resource(self.name)
    }
}

/// A valid spec of any kind.
pub struct Spec {
    pub selection: PodSelection,
    pub common: CommonSpec,
    /// Whether the fault happens once, as a kill does, and leaves nothing to recover.
    pub one_shot: bool,
    pub fault: FaultSpec,
}

impl Spec {
    fn new(shared: SharedFields, fault: FaultSpec) -> Self {
        Self {
            selection: shared.selection,
            common: shared.common,
            one_shot: shared.one_shot,
            fault,
        }
    }

    /// Returns a warning for each part of the spec that has no effect.
    pub fn warnings(&self) -> Vec<String> {
        [
            self.selection.warnings("spec"),
            self.fault.warnings(),
            self.common.warnings(),
        ]
        .concat()
    }

    /// Returns each of the spec's pod selections, with the `selectorKey` of its records.
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &PodSelection)> {
        [(SOURCE, &self.selection)]
            .into_iter()
            .chain(self.fault.target().map(|target| (TARGET, target)))
    }
}
