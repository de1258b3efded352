//! Tests that the CRDs and the parsers give one answer for one spec.
//!
//! If only the CRD accepts a spec, the object is stored and then fails. If only the parser does,
//! `faultline validate` passes a manifest that the cluster refuses.

mod specs;

use fastrand::Rng;
use kube_cel::{CompiledSchema, Validator, compile_schema};
use serde_json::{Value, json};

use crate::schema::properties;
use crate::schema_errors::find;
use crate::testing::merged;
use crate::validation::validate;
use crate::{catalog, workflow};

/// What the API server does with a new spec.
struct Server {
    schema: &'static Value,
    rules: CompiledSchema,
    validator: Validator,
}

impl Server {
    fn of(kind: &str) -> Self {
        let schema = catalog::spec_schema(kind);
        // kube-cel has no type(). Of an int and a string, only the int differs from its text.
        let mut text = schema.to_string();
        for value in ["self", "self.value"] {
            let is_int = format!("type({value}) == int");
            text = text.replace(&is_int, &format!("string({value}) != {value}"));
        }
        Self {
            schema,
            rules: compile_schema(&text.parse().unwrap()),
            validator: Validator::new(),
        }
    }

    fn admit(&self, spec: &Value) -> Result<(), String> {
        if let Some(error) = find(self.schema, spec).first() {
            return Err(error.to_string());
        }
        match_patterns(self.schema, spec)?;
        (self.validator.validate_compiled(&self.rules, spec, None))
            .map_err(|errors| errors.to_string())
    }
}

fn match_patterns(schema: &Value, value: &Value) -> Result<(), String> {
    if let (Some(pattern), Some(text)) = (schema["pattern"].as_str(), value.as_str())
        && !regex_lite::Regex::new(pattern).unwrap().is_match(text)
    {
        return Err(format!("{text:?} does not match {pattern}"));
    }
    let items = value.as_array().into_iter().flatten();
    properties(schema)
        .filter_map(|(name, schema)| Some((schema, value.get(name)?)))
        .chain(items.map(|item| (&schema["items"], item)))
        .try_for_each(|(schema, value)| match_patterns(schema, value))
}

#[test]
fn the_crds_and_the_parsers_agree_on_generated_specs() {
    const SEEDS: u64 = 3000;
    let mut disagreements = Vec::new();
    // A Workflow's steps are open in its CRD, and are parsed as the other kinds are.
    for kind in catalog::names().filter(|kind| *kind != workflow::KIND) {
        let server = Server::of(kind);
        let mut accepted = 0;
        for seed in 0..SEEDS {
            let spec = specs::generate(kind, &mut Rng::with_seed(seed));
            match (server.admit(&spec), validate(kind, &spec)) {
                (Ok(()), Ok(_)) => accepted += 1,
                (Err(_), Err(_)) => {}
                (crd, parser) => disagreements.push(format!(
                    "{kind}, seed {seed}: {spec}\n  CRD: {crd:?}\n  parser: {:?}",
                    parser.map(drop)
                )),
            }
        }
        let is_mixed = (SEEDS / 10..SEEDS * 9 / 10).contains(&accepted);
        assert!(is_mixed, "{accepted} specs of {kind} were valid");
    }
    disagreements.sort_by_key(String::len);
    let count = disagreements.len();
    disagreements.truncate(20);
    assert!(count == 0, "{count} in all:\n{}", disagreements.join("\n"));
}

#[test]
fn the_crds_and_the_parsers_give_the_right_answer() {
    let tls = |name| json!({"tls": {"secretName": name, "secretNamespace": "a", "certName": "c", "keyName": "k"}});
    let stress = |stressors| json!({"stressors": stressors});
    for (kind, change, is_valid) in [
        ("HTTPChaos", tls("my-cert"), true),
        ("HTTPChaos", tls("My-Cert"), false),
        ("NetworkChaos", json!({"rate": {"rate": ".5mbit"}}), true),
        ("NetworkChaos", json!({"rate": {"rate": ".5bit"}}), false),
        (
            "NetworkChaos",
            json!({"externalTargets": ["10.0.0.255"]}),
            true,
        ),
        (
            "NetworkChaos",
            json!({"externalTargets": ["10.0.0.256"]}),
            false,
        ),
        (
            "PodChaos",
            json!({"mode": "fixed", "value": "99999999999"}),
            true,
        ),
        (
            "PodChaos",
            json!({"mode": "fixed", "value": "9".repeat(20)}),
            false,
        ),
        ("PodChaos", json!({"duration": "-5s"}), true),
        (
            "PodChaos",
            json!({"selector": {"labelSelector": {"app": "db"}}}),
            false,
        ),
        ("StressChaos", stress(json!({"cpu": {"workers": 0}})), false),
        (
            "StressChaos",
            stress(json!({"memory": {"workers": 1}})),
            false,
        ),
        (
            "StressChaos",
            stress(json!({"memory": {"workers": 1, "options": ["-vm-bytes", "1g"]}})),
            true,
        ),
    ] {
        let spec = merged(&specs::minimal(kind), &change);
        let answers = (Server::of(kind).admit(&spec), validate(kind, &spec));
        assert!(
            answers.0.is_ok() == is_valid && answers.1.is_ok() == is_valid,
            "{change}: {answers:?}"
        );
    }
}

/// CEL cannot make these checks, or not within the API server's cost limit. The docs list them.
#[test]
fn only_the_parsers_check_embedded_formats() {
    let http = |change| json!({"http": change});
    for (kind, change) in [
        ("HTTPChaos", json!({"request_headers": {"two words": "a"}})),
        (
            "HTTPChaos",
            json!({"replace": {"headers": {"a": "two\nlines"}}}),
        ),
        ("HTTPChaos", json!({"replace": {"path": "/<a>"}})),
        (
            "HTTPChaos",
            json!({"patch": {"body": {"type": "JSON", "value": "{"}}}),
        ),
        (
            "NetworkChaos",
            json!({"externalTargets": ["1:2:3:4::5:6:7:8:a"]}),
        ),
        ("NetworkChaos", json!({"externalTargets": ["010.0.0.1"]})),
        ("Schedule", json!({"timeZone": "Europe/Atlantis"})),
        ("StatusCheck", http(json!({"url": "http://shop:99999"}))),
        (
            "StatusCheck",
            http(json!({"criteria": {"statusCode": "299-200"}})),
        ),
        (
            "StressChaos",
            json!({"stressngStressors": "--vm 1 --vm-bytes 99999999999t"}),
        ),
    ] {
        let spec = merged(&specs::minimal(kind), &change);
        assert_eq!(Server::of(kind).admit(&spec), Ok(()), "{change}");
        assert!(validate(kind, &spec).is_err(), "{change}");
    }
}
