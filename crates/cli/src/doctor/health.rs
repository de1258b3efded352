//! Checks the CRDs, controllers and admission policies, and looks for a running Chaos Mesh.

use faultline_api::catalog;
use faultline_api::kinds::KINDS;
use faultline_plan::cluster::pod::Pod;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::core::v1;
use kube::{Api, ResourceExt};

use super::finding::{Finding, Level};
use crate::shared::cluster::{Cluster, call, list};
use crate::shared::installation::Installation;

const REINSTALL: &str = "run helm upgrade with this version's chart";

pub async fn check(cluster: &Cluster, installation: &Installation) -> anyhow::Result<Vec<Finding>> {
    let namespace = &installation.namespace;
    let version = call(cluster.client.apiserver_version()).await?.git_version;
    let missing: Vec<&str> = catalog::names()
        .filter(|kind| !cluster.has_kind(kind))
        .collect();
    let definitions = if missing.is_empty() {
        format!("all are served, by Kubernetes {version}")
    } else {
        format!("{} are missing", missing.join(", "))
    };

    let deployment = installation.deployment().await?;
    let wanted = deployment.spec.and_then(|spec| spec.replicas).unwrap_or(1);
    let ready = deployment
        .status
        .and_then(|status| status.ready_replicas)
        .unwrap_or(0);
    let leader = installation.leader().await?;
    let level = if leader.is_some() {
        Level::Warning.unless(ready >= wanted)
    } else {
        Level::Problem
    };
    let controller = format!(
        "{ready} of {wanted} are ready in namespace {namespace}, and {} leads",
        leader.as_deref().unwrap_or("none")
    );
    let fix = if wanted == 0 {
        REINSTALL.into()
    } else {
        format!(
            "see kubectl -n {namespace} describe pods -l app.kubernetes.io/component=controller"
        )
    };

    let mut findings = vec![
        Level::Problem
            .unless(missing.is_empty())
            .of("Definitions", definitions, REINSTALL),
        level.of("Controllers", controller, &fix),
        policies(cluster).await?,
    ];
    if leader.is_some() {
        for problem in installation.problems().await? {
            let level = if problem.is_warning {
                Level::Warning
            } else {
                Level::Problem
            };
            findings.push(level.of(&problem.subject, problem.detail, &problem.fix));
        }
    }
    if installation.is_halted().await? {
        findings.push(Level::Warning.of(
            "Emergency stop",
            "it is on, so nothing is injected",
            "faultline halt --lift",
        ));
    }
    for namespace in installation
        .settings()
        .await?
        .chaos_mesh_namespaces
        .iter()
        .chain([namespace])
    {
        let pods = list(
            &Api::<v1::Pod>::namespaced(cluster.client.clone(), namespace),
            "app.kubernetes.io/name=chaos-mesh",
        )
        .await?;
        if pods
            .into_iter()
            .any(|pod| Pod::from(pod).is_chaos_mesh_controller())
        {
            findings.push(Level::Problem.of(
                "Chaos Mesh",
                format!("its controller runs in {namespace}, so Faultline stands by"),
                "uninstall it, after faultline doctor --migration",
            ));
        }
    }
    Ok(findings)
}

async fn policies(cluster: &Cluster) -> anyhow::Result<Finding> {
    let client = &cluster.client;
    let ours = "app.kubernetes.io/name=faultline";
    let policies = list(&Api::<ValidatingAdmissionPolicy>::all(client.clone()), ours).await?;
    let bindings = list(
        &Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()),
        ours,
    )
    .await?;
    let tenancy = KINDS
        .iter()
        .map(|kind| kind.name.to_lowercase())
        .chain(["pods".into()])
        .map(|resource| format!("faultline-tenancy-{resource}"));
    let is_there = |name: &String| {
        policies.iter().any(|policy| policy.name_any() == *name)
            && bindings.iter().any(|binding| binding.name_any() == *name)
    };
    let missing: Vec<String> = tenancy
        .chain(["faultline-immutability".into(), "faultline-status".into()])
        .filter(|name| !is_there(name))
        .collect();
    let detail = if missing.is_empty() {
        "the policies are in place".into()
    } else {
        format!(
            "teams can reach beyond their rights, without {}",
            missing.join(", ")
        )
    };
    Ok(Level::Problem
        .unless(missing.is_empty())
        .of("Tenancy", detail, REINSTALL))
}
