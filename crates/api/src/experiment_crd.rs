//! The CustomResourceDefinition of a kind of experiment.

use serde_json::{Value, json};

use crate::crd::{column, crd};
use crate::experiment::{CommonSpec, KindSpec, follow_rule};
use crate::immutability;
use crate::schema::{RULES, merge, of};
use crate::selector::PodSelection;
use crate::status::Status;

pub fn spec<K: KindSpec>() -> Value {
    let mut spec = of::<K>();
    merge(&mut spec, of::<PodSelection>());
    merge(&mut spec, of::<CommonSpec>());
    merge(
        &mut spec,
        json!({RULES: Vec::from_iter(follow_rule::<K>())}),
    );
    spec
}

pub fn experiment_crd<K: KindSpec>() -> Value {
    let spec = spec::<K>();
    let mutable = [K::PARAMETERS, &["duration", "remoteCluster", "scheduler"]].concat();
    let advice = "what an experiment aims at cannot change: delete it and create a new one";
    let immutable = [immutability::rule(&spec, &mutable, advice)];
    let columns = [
        column("Action", "string", ".spec.action", 0),
        column("Phase", "string", ".status.phase", 0),
        column("Injected", "string", ".status.progress", 0),
        column("Duration", "string", ".spec.duration", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Verdict", "string", ".status.verdict", 1),
        column(K::EFFECT_COLUMN.0, "integer", K::EFFECT_COLUMN.1, 1),
        column("Message", "string", ".status.message", 1),
    ];
    let mut crd = crd(K::KIND, &spec, &of::<Status>(), &immutable, &columns);
    let fields = immutability::fields(&spec, &mutable).into_iter();
    let names: Value = fields.map(|(name, _)| name.as_str()).collect();
    crd["metadata"]["annotations"][immutability::FIELDS_ANNOTATION] = names.to_string().into();
    crd
}
