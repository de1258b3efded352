//! `faultline pre-delete`: takes the controller's place, and recovers everything.
//!
//! It does the work itself, so an uninstall is clean even when the controller is broken.

use std::time::Duration;

use anyhow::{Context, ensure};
use faultline_api::installation::DEPLOYMENT;
use faultline_api::kinds::{KINDS, Kind};
use faultline_api::object;
use faultline_api::status::Phase;
use faultline_api::workflow::{self, WorkflowPhase, WorkflowStatus};
use faultline_client::request;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep};

use crate::manager::run_as_leader;
use crate::options::Options;
use crate::runtime::cache::Cache;
use crate::runtime::connect::connect;
use crate::runtime::health::PODS;
use crate::runtime::partial_status;
use crate::runtime::tracked::has_finalizer;

/// How long recovery may take, on top of the lease that a silent node needs to end its faults.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(45);

/// The chart's hooks that say whether the release is being removed. See `pre-delete.yaml`.
const REMOVAL: &str = "faultline-removal";
const PLAIN_APPLY: &str = "faultline-plain-apply";

#[derive(clap::Args)]
pub struct PreDeleteOptions {
    /// Do nothing unless Helm is removing the release
    #[arg(long, env = "CHECK_REMOVAL")]
    check_removal: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(
    PreDeleteOptions {
        check_removal,
        options,
    }: PreDeleteOptions,
) -> anyhow::Result<()> {
    let namespace = options.namespace.clone();
    if check_removal {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        if let Some(why) = runtime.block_on(why_not_removing(&namespace))? {
            options.logging.start();
            tracing::info!("nothing to do: {why}");
            return Ok(());
        }
    }
    let timeout = options.lease + RECOVERY_TIMEOUT;
    run_as_leader(
        options,
        true,
        stop_controller(namespace),
        async move |context| {
            let deadline = Instant::now() + timeout;
            loop {
                let mut remaining = unrecovered(&context.cache.read());
                // What has not been listed may have a fault in force.
                let kinds = KINDS.iter().map(|kind| kind.resource().plural);
                let unlisted = kinds
                    .chain([PODS.into()])
                    .filter(|resource| !context.health.was_listed(resource));
                remaining.extend(
                    unlisted.map(|resource| format!("any {resource}, which cannot be listed,")),
                );
                let Some(first) = remaining.first() else {
                    return Ok(());
                };
                ensure!(
                    Instant::now() < deadline,
                    "{first} and {} more are not recovered: see the experiments' status, \
                     then uninstall again",
                    remaining.len() - 1
                );
                sleep(Duration::from_millis(100)).await;
            }
        },
    )
}

async fn why_not_removing(namespace: &str) -> anyhow::Result<Option<&'static str>> {
    let markers = Api::<ConfigMap>::namespaced(connect().await?, namespace);
    let exists = async |name| {
        let found = request(markers.get_opt(name)).await;
        found
            .map(|found| found.is_some())
            .context("cannot tell whether the release is being removed")
    };
    Ok(if exists(PLAIN_APPLY).await? {
        Some("this Job was applied as an ordinary object, and not run as a hook")
    } else if exists(REMOVAL).await? {
        None
    } else {
        Some("the uninstall that created this Job has been given up")
    })
}

/// Scales the controller to zero, or it would inject again between our exit and its own deletion.
async fn stop_controller(namespace: String) -> anyhow::Result<()> {
    let deployments = Api::<Deployment>::namespaced(connect().await?, &namespace);
    let no_replicas = Patch::Merge(json!({"spec": {"replicas": 0}}));
    match request(deployments.patch_scale(DEPLOYMENT, &PatchParams::default(), &no_replicas)).await
    {
        Err(error) if error.refusal() == Some(404) => Ok(()),
        result => result.map(drop).context("cannot stop the controller"),
    }
}

/// Names every pod and object on which a fault may still be in force.
fn unrecovered(cache: &Cache) -> Vec<String> {
    let pods = cache.cluster.pods.all().filter(|pod| {
        pod.failure
            .as_ref()
            .is_some_and(|failure| !failure.holders.is_empty())
    });
    let is_held = |kind: &str, object: &DynamicObject| {
        // While Chaos Mesh runs, the finalizer is left for it to remove, so only the phase shows
        // whether the object has recovered.
        has_finalizer(object)
            && (cache.chaos_mesh_controllers.is_empty() || is_active(kind, object))
    };
    let experiments = cache.objects.iter().flat_map(|(kind, objects)| {
        let held = objects.all().filter(move |object| is_held(kind, object));
        held.map(move |object| {
            format!(
                "{kind} {}/{}",
                object.namespace().unwrap_or_default(),
                object.name_any()
            )
        })
    });
    pods.map(|pod| format!("pod {}/{}", pod.namespace, pod.name))
        .chain(experiments)
        .collect()
}

/// An object whose status cannot be read counts as active, until its reconciler has stopped it and
/// removed the finalizer.
fn is_active(kind: &str, object: &DynamicObject) -> bool {
    if kind == workflow::KIND {
        return object::status::<WorkflowStatus>(object)
            .map_or(true, |status| status.phase == Some(WorkflowPhase::Running));
    }
    Kind::named(kind).is_some()
        && matches!(
            partial_status::phase(object),
            Ok(Some(Phase::Injecting | Phase::Running | Phase::Recovering)) | Err(_)
        )
}
