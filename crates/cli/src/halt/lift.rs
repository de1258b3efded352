//! `faultline halt --lift` says what it brings back, since that may be what caused the incident.

use std::process::ExitCode;

use faultline_api::object::{abort_request, author, is_paused};
use faultline_api::values::Time;
use faultline_api::{HALT, catalog, schedule, status_check};
use faultline_plan::effect;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde::Serialize;

use super::report::HaltReport;
use crate::shared::cluster::{Cluster, call};
use crate::shared::installation::Installation;
use crate::shared::object::Object;
use crate::shared::output::{self, Output, Table};
use crate::shared::{clock, lookup};
use crate::status::time_left;

#[derive(Default, Serialize)]
struct LiftReport {
    #[serde(flatten)]
    stop: HaltReport,
    resumes: Vec<Resumed>,
}

#[derive(Serialize)]
pub struct Resumed {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub detail: String,
}

pub async fn run(
    cluster: &Cluster,
    installation: &Installation,
    is_confirmed: bool,
    output: &Output,
) -> anyhow::Result<ExitCode> {
    // The right to delete the ConfigMap is all that lifting needs.
    let mut report = LiftReport::default();
    if installation.is_halted().await.unwrap_or(true) {
        let is_harmless = match resumed(cluster, installation).await {
            Ok(resumes) => {
                report.resumes = resumes;
                output::note(&describe(&report.resumes));
                report.resumes.is_empty()
            }
            Err(error) => {
                output::note(&format!(
                    "warning: cannot list what this brings back: {error:#}"
                ));
                false
            }
        };
        if !is_harmless && !is_confirmed && !output::confirm("Lift the emergency stop?")? {
            output::note("The emergency stop stays on.");
            return Ok(ExitCode::FAILURE);
        }
    }
    let text = if turn_off(installation).await? {
        "The emergency stop is lifted. Whatever has not expired resumes.\n"
    } else {
        "The emergency stop was not on.\n"
    };
    output.show(&report, |_| text.into())?;
    Ok(ExitCode::SUCCESS)
}

/// Returns whether the stop was on.
pub async fn turn_off(installation: &Installation) -> anyhow::Result<bool> {
    let config_maps = installation.api::<ConfigMap>();
    let deleted = call(config_maps.delete_opt(HALT, &DeleteParams::default())).await?;
    Ok(deleted.is_some())
}

/// Lists what lifting the stop would bring back.
pub async fn resumed(
    cluster: &Cluster,
    installation: &Installation,
) -> anyhow::Result<Vec<Resumed>> {
    let only = installation.settings().await?.safety.target_namespace;
    let objects = lookup::list_all(cluster, catalog::names(), only.as_deref()).await?;
    let now = clock::now();
    Ok(objects
        .iter()
        .filter_map(|object| resumption(object, now))
        .collect())
}

/// Returns `None` if the stop is not all that holds the object back.
fn resumption(object: &Object, now: Time) -> Option<Resumed> {
    let stored = &object.stored;
    // An unreadable status may hide anything, so its object is listed.
    let status = object.status().ok();
    let is_over = status.as_ref().is_some_and(|status| {
        let expiry = status.experiment().and_then(|status| status.expires_at);
        status.ended_at().is_some() || expiry.is_some_and(|expiry| expiry <= now)
    });
    let is_held = is_paused(stored)
        || abort_request(stored).is_some()
        || object.spec()["suspend"] == true
        || stored.metadata.deletion_timestamp.is_some();
    if is_over || is_held || object.kind == status_check::KIND {
        return None;
    }
    let what = if object.is_experiment() {
        effect::of(object.kind, object.spec(), object.namespace())
    } else if object.kind == schedule::KIND {
        format!("starts runs at {}", object.spec()["schedule"])
    } else {
        "goes on with its steps".into()
    };
    let left = status.map(|status| time_left(object, &status, now));
    let parts = [
        Some(what),
        left.filter(|left| !left.is_empty())
            .map(|left| format!("time left: {left}")),
        author(stored).map(|name| format!("started by {name}")),
    ];
    Some(Resumed {
        kind: object.kind,
        namespace: object.namespace().into(),
        name: stored.name_any(),
        detail: parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
    })
}

fn describe(resumes: &[Resumed]) -> String {
    if resumes.is_empty() {
        return "Lifting the stop brings nothing back.".into();
    }
    let mut table = Table::default();
    table.line("Lifting the stop brings these back:");
    for Resumed {
        kind,
        namespace,
        name,
        detail,
    } in resumes
    {
        table.row(&[
            "",
            &format!("{}/{name} in {namespace}", kind.to_lowercase()),
            detail,
        ]);
    }
    table.line(
        "To end them for good: faultline abort NAME -n NAMESPACE, or faultline abort --all -A",
    );
    table.finish()
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::{at, merged};
    use faultline_api::{ABORT, PAUSE};
    use serde_json::json;

    use super::*;
    use crate::shared::testing::object;

    #[test]
    fn only_what_the_stop_alone_holds_back_is_listed() {
        let annotated = |key: &str| json!({"metadata": {"annotations": {key: "true"}}});
        for (kind, change, is_listed) in [
            ("PodChaos", json!({}), true),
            ("PodChaos", json!({"status": {"phase": "Melting"}}), true),
            ("PodChaos", json!({"status": {"expiresAt": at(11)}}), true),
            ("PodChaos", json!({"status": {"expiresAt": at(9)}}), false),
            ("PodChaos", json!({"status": {"finishedAt": at(0)}}), false),
            ("PodChaos", annotated(PAUSE), false),
            ("Workflow", annotated(ABORT), false),
            ("Workflow", json!({}), true),
            ("Schedule", json!({}), true),
            ("Schedule", json!({"spec": {"suspend": true}}), false),
        ] {
            let mut object = object(kind, "a", &json!({"phase": "Paused"}));
            object.stored = serde_json::from_value(merged(&json!(object.stored), &change)).unwrap();
            assert_eq!(
                resumption(&object, at(10)).is_some(),
                is_listed,
                "{kind} {change}"
            );
        }
    }
}
