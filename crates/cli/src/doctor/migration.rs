//! `faultline doctor --migration`: what Chaos Mesh has stored that would not carry over.

use faultline_api::status::{RecordPhase, Status};
use faultline_api::{GROUP, VERSION, validation, workflow};
use faultline_plan::text::abbreviate;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};

use super::finding::{Finding, Level};
use crate::shared::cluster::{Cluster, call, list};
use crate::shared::object::{Object, kind_named};
use crate::shared::object_status::ObjectStatus;

/// The kinds that Chaos Mesh creates for its own bookkeeping, which need no migration.
const INTERNAL: [&str; 4] = [
    "PodHttpChaos",
    "PodIOChaos",
    "PodNetworkChaos",
    workflow::NODE_KIND,
];

pub async fn check(cluster: &Cluster) -> anyhow::Result<Vec<Finding>> {
    if cluster.served.is_empty() {
        return Ok(vec![Level::Ok.of(
            "Chaos Mesh",
            "this cluster has none of its definitions, so there is nothing to move",
            "",
        )]);
    }
    let mut findings = Vec::new();
    let mut carried = 0;
    let resources = call(
        cluster
            .client
            .list_api_group_resources(&format!("{GROUP}/{VERSION}")),
    )
    .await?
    .resources;
    for resource in resources
        .iter()
        .filter(|resource| !resource.name.contains('/') && !INTERNAL.contains(&&*resource.kind))
    {
        let api = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(GROUP, VERSION, &resource.kind),
            &resource.name,
        );
        let objects = list(
            &Api::<DynamicObject>::all_with(cluster.client.clone(), &api),
            "",
        )
        .await?;
        let Some(kind) = kind_named(&resource.kind) else {
            let names = abbreviate(objects.iter().map(|object| {
                [object.namespace().unwrap_or_default(), object.name_any()].join("/")
            }));
            let detail = format!("Faultline has no such kind, so these would do nothing: {names}");
            findings.extend((!objects.is_empty()).then(|| {
                Level::Problem.of(
                    &resource.kind,
                    detail,
                    "delete them while Chaos Mesh can still recover them",
                )
            }));
            continue;
        };
        for stored in objects {
            let found = check_object(&Object { kind, stored });
            carried += usize::from(found.iter().all(|finding| finding.level != Level::Problem));
            findings.extend(found);
        }
    }
    findings.push(Level::Ok.of(
        "The rest",
        format!("objects that carry over: {carried}"),
        "",
    ));
    Ok(findings)
}

fn check_object(object: &Object) -> Vec<Finding> {
    let subject = &format!("{} in {}", object.label(), object.namespace());
    let mut findings: Vec<Finding> = match validation::validate(object.kind, object.spec()) {
        Ok(warnings) => warnings
            .into_iter()
            .map(|warning| Level::Warning.of(subject, warning, ""))
            .collect(),
        Err(all) => all
            .iter()
            .map(|invalid| {
                Level::Problem.of(subject, invalid.to_string(), "change it, or delete it")
            })
            .collect(),
    };
    let status = match object.status() {
        Ok(status) => status,
        Err(error) => {
            let fix = "make sure that it is not in force, and then delete it";
            findings.push(Level::Problem.of(subject, error.to_string(), fix));
            return findings;
        }
    };
    // Only Faultline writes a phase, so a status without one is Chaos Mesh's.
    let is_theirs = !status.has_phase();
    let is_in_force = !object.is_one_shot()
        && status
            .experiment()
            .into_iter()
            .flat_map(Status::records)
            .any(|record| record.phase != RecordPhase::NotInjected);
    if is_theirs && is_in_force {
        findings.push(Level::Problem.of(
            subject,
            "it is in force, and only Chaos Mesh can undo that",
            "pause it, and wait until it shows AllRecovered",
        ));
    }
    if is_theirs && matches!(&status, ObjectStatus::Workflow(status) if status.end_time.is_none()) {
        findings.push(Level::Problem.of(
            subject,
            "it has not ended, and would not be resumed",
            "wait for it, or delete it",
        ));
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shared::testing::{UNREADABLE, unreadable};

    #[test]
    fn what_is_in_force_unfinished_or_not_supported_would_not_carry_over() {
        let pods = |action: &str| json!({"action": action, "mode": "one", "selector": {}});
        let injected =
            json!({"experiment": {"containerRecords": [{"id": "a/b", "phase": "Injected"}]}});
        let workflow = json!({
            "entry": "a",
            "templates": [{"name": "a", "templateType": "Suspend", "deadline": "1s"}],
        });
        for (kind, spec, status, detail) in [
            ("PodChaos", pods("pod-kill"), injected.clone(), ""),
            ("PodChaos", pods("pod-failure"), json!({}), ""),
            ("PodChaos", pods("pod-failure"), injected, "it is in force"),
            (
                "Schedule",
                json!({"schedule": "@daily", "type": "JVMChaos", "jvmChaos": {}}),
                json!({}),
                "spec.type: Faultline has no JVMChaos",
            ),
            (
                "Workflow",
                workflow.clone(),
                json!({"entryNode": "a"}),
                "it has not ended",
            ),
            (
                "Workflow",
                workflow,
                json!({"endTime": "2027-01-01T00:00:00Z"}),
                "",
            ),
        ] {
            let found = check_object(&Object {
                kind,
                stored: serde_json::from_value(
                    json!({"metadata": {"name": "x"}, "spec": spec, "status": status}),
                )
                .unwrap(),
            });
            assert!(
                found
                    .first()
                    .map_or(detail.is_empty(), |found| !detail.is_empty()
                        && found.detail.starts_with(detail)),
                "{spec}: {found:?}"
            );
        }
    }

    #[test]
    fn an_unreadable_status_is_a_problem() {
        let found = check_object(&unreadable());
        let is_named = |finding: &Finding| {
            finding.level == Level::Problem && finding.detail.starts_with(UNREADABLE)
        };
        assert!(found.iter().any(is_named), "{found:?}");
    }
}
