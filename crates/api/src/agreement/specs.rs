//! Generates specs from a kind's schema, so that a new field is covered without a change here.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::catalog;
use crate::schema::properties;
use crate::testing::merged;

/// Returns a valid spec with only the fields that it needs.
pub fn minimal(kind: &str) -> Value {
    let own = match kind {
        "Schedule" => {
            return json!({"schedule": "@hourly", "type": "PodChaos", "podChaos": minimal("PodChaos")});
        }
        "StatusCheck" => {
            return json!({"http": {"url": "http://shop", "criteria": {"statusCode": 200}}});
        }
        "PodChaos" => json!({"action": "pod-kill"}),
        "NetworkChaos" => json!({"action": "partition"}),
        "StressChaos" => json!({"stressors": {"cpu": {"workers": 1}}}),
        "DNSChaos" => json!({"action": "error"}),
        "HTTPChaos" => json!({"target": "Request", "port": 80}),
        "IOChaos" => json!({"action": "fault", "errno": 5, "volumePath": "/data"}),
        "TimeChaos" => json!({"timeOffset": "-1h"}),
        _ => panic!("add a minimal spec for {kind}"),
    };
    merged(&json!({"mode": "one", "selector": {}}), &own)
}

/// Returns a minimal spec in which a few fields have random values.
pub fn generate(kind: &str, random: &mut Rng) -> Value {
    // A Schedule's templates have the schemas of the other kinds. Its CRD checks the unused ones too.
    let is_template = |name: &str| name == "workflow" || name.ends_with("Chaos");
    let fields: Vec<_> = properties(catalog::spec_schema(kind))
        .filter(|(name, _)| !is_template(name))
        .collect();
    let mut spec = minimal(kind);
    for _ in 0..random.u8(1..=3) {
        let (name, schema) = random.choice(&fields).unwrap();
        spec[name.as_str()] = value(name, schema, random);
    }
    spec
}

fn value(name: &str, schema: &Value, random: &mut Rng) -> Value {
    if let Some(allowed) = schema["enum"].as_array() {
        return random.choice(allowed).unwrap().clone();
    }
    let integer = |random: &mut Rng| {
        let edges = [
            0,
            1,
            1,
            2,
            50,
            100,
            101,
            200,
            999,
            1000,
            65_536,
            -1,
            1_i64 << 40,
        ];
        json!(random.choice(edges))
    };
    match schema["type"].as_str() {
        Some("boolean") => random.bool().into(),
        Some("integer") if random.bool() => schema["minimum"].as_i64().unwrap_or(0).max(1).into(),
        Some("integer") => integer(random),
        None if random.u8(..4) == 0 => integer(random),
        Some("array") => {
            let least = schema["minItems"].as_u64().unwrap_or(0);
            (0..random.u64(least..=2))
                .map(|_| value(name, &schema["items"], random))
                .collect()
        }
        Some("object") if schema.get("additionalProperties").is_some() => {
            let key = *random.choice(&["app", "spec.nodeName"]).unwrap();
            json!({key: value("", &schema["additionalProperties"], random)})
        }
        Some("object") => {
            let required = schema["required"].as_array().cloned().unwrap_or_default();
            let mut object = json!({});
            for (name, inner) in properties(schema) {
                let one_in = properties(schema).count().max(2);
                if required.contains(&json!(name)) || random.usize(..one_in) == 0 {
                    object[name] = value(name, inner, random);
                }
            }
            object
        }
        _ => text(name, schema, random).into(),
    }
}

/// Joins one choice from each part. Choices are separated by `|`, and the first is the likeliest.
fn text(name: &str, schema: &Value, random: &mut Rng) -> String {
    const GLOB: &str = "/|a|*|**|?|[|]|!|[!|[a]|";
    const SIGN: &str = "|||+|-";
    const NUMBER: &str = "5|0|1|.5|5.|0.25|050|100|101|1e2|1e-100|99999999999|.|1.2.3|";
    let parts: &[&str] = match name {
        "duration" | "recoverWithin" | "latency" | "jitter" | "delay" | "maxLatency"
        | "timeOffset" => {
            // kube-cel differs from Go in that it refuses µs and lets a duration overflow.
            &[
                SIGN,
                "5|0|1|.5|5.|0.25|24|25|1e2|.|1.2.3|",
                "s|ms|h|us|m30s|d|S|",
            ]
        }
        "rate" => &["| ", NUMBER, "| |\t", "m|k|T|G|mi|", "bit|bps|Bps|b|"],
        "size" => &[
            SIGN,
            "5|0|.5|5.|050|100|101|4096|.|",
            "| ",
            "MB|%|Gi|kib|b|ib|P|",
        ],
        "value" if schema["type"] == "string" => &["{}|[1]|null"],
        "value" | "loss" | "duplicate" | "corrupt" | "reorder" | "correlation" | "percent"
        | "threshold" => &[SIGN, NUMBER, "|||%|000000000"],
        "statusCode" => &["200|0|+20|1000|2xx|", "|-299|-1000|-"],
        "externalTargets" => &[
            "10.0.0.1|10.0.0.256|10.0.0|10.0.0.0/8|10.0.0.0/33|db|DB.example.com.|a..b|1a.2b|a.1|\
             [::1]|[2001:db8::/32]|2001:db8::/129|[1::2::3]|[::ffff:10.0.0.1]|[1:2:3:4:5:6:7:8]|\
             [1:2:3]|[12345::]|[db]|[10.0.0.1]|http://db|",
            "||:80|:0|:65535|:65536|:+80|:",
        ],
        "options" | "stressngStressors" => &[
            "--cpu|-cpu|--vm|--hdd|--vm-bytes|-time|--timeout|--io|",
            " |=|  ",
            "2|0|64|65|8192|8193|1g|50%|10s|-1s|",
            "|| --vm 1| -time| ",
        ],
        "url" => &[
            "http://|https://|HTTP://|ftp://|",
            "shop|shop:80|[::1]|me@shop|a b|",
            "|/a@b|?a",
        ],
        "secretName" | "name" => &["cert|my-cert.1|My-Cert|-a|a/b|"],
        "patterns" => &["*.example.com|a?|a b|é|"],
        "podPhaseSelectors" => &["|!|!!", "Running|running|"],
        "device" | "targetDevice" => &["eth0|a/b|a:1|sixteen-letters-|", "|@if5"],
        "method" => &["GET|get|M-SEARCH|"],
        "methods" => &["read|WRITE|bmap|sync|"],
        "volumePath" => &["/|", "data|"],
        "path" if schema["description"].to_string().contains("glob") => &[GLOB, GLOB, GLOB, GLOB],
        "path" => &["/|", "a|a?b|a#b|a b|*|"],
        "body" => &["aGk=|aGk|aGkh|é|"],
        "schedule" => &[
            "|CRON_TZ=UTC |TZ=Asia/Tokyo |TZ= ",
            "@hourly|@often|@every 1m|@every 1d|* * * * *|0 0 * * MON|*/5 * * * * *|60 * * * *|* * *|",
        ],
        "timeZone" => &["UTC|Europe/Paris|+02:00|"],
        "remoteCluster" => &["|other"],
        _ => &["a|b"],
    };
    let mut choose = |part: &&str| {
        let choices: Vec<&str> = part.split('|').collect();
        let index = if random.bool() {
            0
        } else {
            random.usize(..choices.len())
        };
        choices[index].to_owned()
    };
    parts.iter().map(&mut choose).collect()
}
