//! The list of experiment kinds. The CRDs, the controllers and Schedule's templates are all derived
//! from it.

use kube_core::ApiResource;
use serde_json::Value;

use crate::dns_chaos::DnsChaos;
use crate::experiment::{CommonSpec, KindSpec, SharedFields, split};
use crate::http_chaos::HttpChaos;
use crate::io_chaos::IoChaos;
use crate::network_chaos::NetworkChaos;
use crate::pod_chaos::PodChaos;
use crate::selector::{PodSelection, SOURCE, TARGET};
use crate::stress_chaos::StressChaos;
use crate::time_chaos::TimeChaos;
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

kinds!(
    PodChaos,
    NetworkChaos,
    StressChaos,
    DnsChaos,
    HttpChaos,
    IoChaos,
    TimeChaos
);

/// The template field of every kind of experiment that Chaos Mesh has.
const CHAOS_MESH_TEMPLATES: [&str; 14] = [
    "awsChaos",
    "azureChaos",
    "blockChaos",
    "dnsChaos",
    "gcpChaos",
    "httpChaos",
    "ioChaos",
    "jvmChaos",
    "kernelChaos",
    "networkChaos",
    "physicalmachineChaos",
    "podChaos",
    "stressChaos",
    "timeChaos",
];

/// Returns Chaos Mesh's template fields for the kinds that are not in `kinds`.
///
/// The schemas must still name these fields, or the API server would erase them from a stored
/// Schedule or Workflow.
pub(crate) fn unsupported_templates(kinds: &[Kind]) -> impl Iterator<Item = &'static str> {
    CHAOS_MESH_TEMPLATES
        .into_iter()
        .filter(|field| kinds.iter().all(|kind| kind.template_field != *field))
}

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::spec_schema;

    #[test]
    fn a_kind_stops_being_unsupported_when_it_is_added() {
        let jvm_chaos = Kind {
            name: "JVMChaos",
            template_field: "jvmChaos",
            ..KINDS[0]
        };
        let before: Vec<_> = unsupported_templates(&[]).collect();
        let kinds = [jvm_chaos];
        let after: Vec<_> = unsupported_templates(&kinds).collect();
        assert!(before.contains(&"jvmChaos"));
        assert!(!after.contains(&"jvmChaos"));
        assert_eq!(after.len(), before.len() - 1);
    }

    #[test]
    fn only_the_kinds_that_are_lacking_get_the_unsupported_schema() {
        let schedule = &spec_schema("Schedule")["properties"];
        let workflow = &spec_schema("Workflow")["properties"]["templates"]["items"]["properties"];
        for kind in KINDS {
            assert_eq!(schedule[kind.template_field], (kind.spec_schema)());
        }
        for field in CHAOS_MESH_TEMPLATES {
            let is_lacking = KINDS.iter().all(|kind| kind.template_field != field);
            for templates in [schedule, workflow] {
                let description = templates[field]["description"].as_str().expect(field);
                assert_eq!(description == UNSUPPORTED_TEMPLATE, is_lacking, "{field}");
            }
        }
    }
}
