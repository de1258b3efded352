//! `faultline new` prints a commented manifest to start from.

mod aim;

use anyhow::Context;
use faultline_api::{GROUP, VERSION, catalog, truncate_name};
use serde_json::{Value, json};

pub use self::aim::Aim;
use crate::shared::cluster::Flags;
use crate::shared::object::kind_named;
use crate::shared::output;
use crate::shared::workload::Workload;

/// The spec of each kind. A line may end in one `$NAME`, which `fill` replaces.
const TEMPLATES: [(&str, &str); 10] = [
    ("PodChaos", include_str!("templates/podchaos.yaml")),
    ("NetworkChaos", include_str!("templates/networkchaos.yaml")),
    ("StressChaos", include_str!("templates/stresschaos.yaml")),
    ("DNSChaos", include_str!("templates/dnschaos.yaml")),
    ("HTTPChaos", include_str!("templates/httpchaos.yaml")),
    ("IOChaos", include_str!("templates/iochaos.yaml")),
    ("TimeChaos", include_str!("templates/timechaos.yaml")),
    ("Schedule", include_str!("templates/schedule.yaml")),
    ("Workflow", include_str!("templates/workflow.yaml")),
    ("StatusCheck", include_str!("templates/statuscheck.yaml")),
];
const SELECTION: &str = include_str!("templates/selection.yaml");

#[derive(clap::Args)]
pub struct Options {
    /// The kind, such as NetworkChaos, Schedule or Workflow
    #[arg(value_parser = kind)]
    kind: &'static str,
    /// The workload or pod to aim at, such as deployment/web. Without it, no cluster is needed
    #[arg(value_parser = workload)]
    workload: Option<Workload>,
}

fn kind(word: &str) -> Result<&'static str, String> {
    let known = || catalog::names().collect::<Vec<_>>().join(", ");
    let found = kind_named(word).or_else(|| kind_named(&format!("{word}chaos")));
    found.ok_or_else(|| format!("must be one of {}", known()))
}

fn workload(text: &str) -> anyhow::Result<Workload> {
    Workload::parse(text)
        .context("write deployment/NAME, statefulset/NAME, daemonset/NAME, job/NAME or pod/NAME")?
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<()> {
    let aim = match &options.workload {
        Some(workload) => Aim::at(&flags.connect_to_any().await?, workload).await?,
        None => Aim::placeholder(flags.namespace.clone()),
    };
    output::print(&manifest(options.kind, &aim)?)
}

pub fn name(kind: &str, stem: &str) -> String {
    format!("{}-{}", truncate_name(stem, 40), kind.to_lowercase())
}

pub fn manifest(kind: &str, aim: &Aim) -> anyhow::Result<String> {
    let template = TEMPLATES.iter().find(|(known, _)| *known == kind);
    let (_, template) = template.with_context(|| format!("there is no template for {kind}"))?;
    let mut metadata = json!({"name": name(kind, &aim.name)});
    if let Some(namespace) = &aim.namespace {
        metadata["namespace"] = namespace.as_str().into();
    }
    Ok(format!(
        "# See what this would hit with: faultline preview -f FILE\n\
         # Read about a field with: kubectl explain {}.spec\n\
         apiVersion: {GROUP}/{VERSION}\nkind: {kind}\nmetadata:\n{}spec:\n{}",
        faultline_api::resource(kind).plural,
        indented("  ", &yaml(&metadata)?),
        indented("  ", &fill(template, aim)?),
    ))
}

fn fill(template: &str, aim: &Aim) -> anyhow::Result<String> {
    let fill_line = |line: &str| {
        Ok(match line.split_once('$') {
            Some((indent, "SELECTION")) => indented(indent, &fill(SELECTION, aim)?),
            Some((indent, "SELECTOR")) => indented(indent, &yaml(&aim.selector)?),
            Some((indent, "LABELS")) => indented(indent, &yaml(&aim.labels)?),
            // JSON is YAML too, and keeps any path on one line.
            Some((start, "PORT")) => format!("{start}{}\n", aim.port),
            Some((start, "VOLUME")) => format!("{start}{}\n", aim.volume),
            _ => format!("{line}\n"),
        })
    };
    template.lines().map(fill_line).collect()
}

fn yaml(value: &Value) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

fn indented(indent: &str, text: &str) -> String {
    text.lines().flat_map(|line| [indent, line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::manifest::parse;
    use crate::shared::problems::check;

    /// Its texts would change their type or their meaning if they were not quoted.
    fn odd_deployment() -> Aim {
        let selector = json!({
            "matchLabels": {"canary": "no", "version": "1.10", "on": "010"},
            "matchExpressions": [{"key": "tier", "operator": "In", "values": ["true"]}],
        });
        let mounts = json!([{"mountPath": "/etc", "readOnly": true}, {"mountPath": "/a: #b$PORT"}]);
        let container = json!({"ports": [{"containerPort": 9000}], "volumeMounts": mounts});
        let spec = json!({"selector": selector, "template": {"spec": {"containers": [container]}}});
        Aim::of(
            &workload("deploy/web").unwrap(),
            "123",
            &json!({"spec": spec}),
        )
    }

    fn read_back(kind: &str, aim: &Aim) -> Value {
        let text = manifest(kind, aim).unwrap();
        let manifest = parse("new.yaml", text.as_bytes()).unwrap().remove(0);
        let warnings = check(&manifest).map_err(|problems| problems[0].to_string());
        assert_eq!(warnings, Ok(Vec::new()), "{text}");
        manifest.value
    }

    #[test]
    fn every_kind_is_valid_with_no_warning_whatever_it_aims_at() {
        let pod = Aim::of(&workload("pod/a").unwrap(), "shop", &json!({}));
        for aim in [Aim::placeholder(None), odd_deployment(), pod] {
            for kind in catalog::names() {
                assert_eq!(read_back(kind, &aim)["kind"], kind);
            }
        }
    }

    #[test]
    fn a_workloads_selector_port_and_volume_arrive_unchanged() {
        let aim = odd_deployment();
        let io = read_back("IOChaos", &aim);
        assert_eq!(
            io["metadata"],
            json!({"name": "web-iochaos", "namespace": "123"})
        );
        assert_eq!(io["spec"]["selector"], aim.selector);
        assert_eq!(io["spec"]["selector"]["labelSelectors"]["version"], "1.10");
        assert_eq!(io["spec"]["volumePath"], "/a: #b$PORT");
        assert_eq!(read_back("HTTPChaos", &aim)["spec"]["port"], 9000);
    }
}
