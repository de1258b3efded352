//! The pods, the Service and the experiments of `faultline doctor --probe`.
//!
//! The pods and the experiments all have deadlines, so nothing runs on if this program is killed.

use std::time::Duration;

use anyhow::{Context, bail};
use faultline_plan::hash;
use k8s_openapi::api::core::v1::{Pod, PodSpec, Service};
use kube::api::{DeleteParams, DynamicObject, LogParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::echo::{PORT, Round, SERVICE_PORT};
use crate::shared::clock::{self, POLL_INTERVAL};
use crate::shared::cluster::{Cluster, call};
use crate::shared::installation::Installation;
use crate::shared::object::Object;

const TIMEOUT: Duration = Duration::from_mins(1);
/// This allows for a lookup that times out, and for a new Service to reach the nodes.
const ROUNDS_TIMEOUT: Duration = Duration::from_secs(15);
const LABEL: &str = "faultline/probe";
const ROLE_LABEL: &str = "faultline/probe-role";
pub const SENDER: &str = "sender";
pub const ECHO: &str = "echo";

pub struct Probe<'a> {
    cluster: &'a Cluster,
    pods: Api<Pod>,
    namespace: String,
    name: String,
    controller: PodSpec,
    /// The current experiment, which must be deleted when the probe ends.
    experiment: Option<Object>,
}

/// Retries `attempt` until it succeeds. Its inner error says what it still waits for, and is
/// reported on timeout. Its outer error ends the wait at once.
async fn await_ok<T>(
    mut attempt: impl AsyncFnMut() -> anyhow::Result<Result<T, String>>,
) -> anyhow::Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await? {
            Ok(value) => return Ok(value),
            Err(why) if start.elapsed() >= TIMEOUT => bail!("{why}"),
            Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}

impl<'a> Probe<'a> {
    pub async fn new(cluster: &'a Cluster, installation: &Installation) -> anyhow::Result<Self> {
        let served = installation.settings().await?.safety.target_namespace;
        let namespace = Some(cluster.namespace.clone())
            .filter(|_| cluster.is_namespace_given)
            .or(served)
            .unwrap_or_else(|| installation.namespace.clone());
        Ok(Self {
            cluster,
            pods: Api::namespaced(cluster.client.clone(), &namespace),
            namespace,
            name: format!(
                "faultline-probe-{:06x}",
                hash::of((clock::now(), std::process::id())) >> 40
            ),
            controller: installation.controller_pod().await?,
            experiment: None,
        })
    }

    /// Deletes all that the probe has made. The Service goes with the pod that owns it.
    pub async fn clean_up(mut self) -> anyhow::Result<()> {
        let recovered = self.recover().await;
        for role in [SENDER, ECHO] {
            // Ignore errors, because a pod that could not be created cannot be deleted either.
            let at_once = DeleteParams::default().grace_period(0);
            _ = call(self.pods.delete_opt(&self.name_of(role), &at_once)).await;
        }
        recovered
    }

    /// Returns the `mode` and `selector` that choose one of the two pods.
    pub fn group(&self, role: &str) -> Value {
        json!({"mode": "all", "selector": {"pods": {&self.namespace: [self.name_of(role)]}}})
    }

    /// Puts a Service in front of the echo, and returns its address.
    pub async fn expose(&self, echo: &Pod) -> anyhow::Result<String> {
        // A mesh takes the protocol from the port's name.
        let port = json!({"name": "http", "port": SERVICE_PORT, "targetPort": PORT});
        let service = serde_json::from_value(json!({
            "metadata": {"name": self.name, "ownerReferences": [echo.owner_ref(&())]},
            "spec": {"selector": {LABEL: self.name, ROLE_LABEL: ECHO}, "ports": [port]},
        }))?;
        let services = Api::<Service>::namespaced(self.cluster.client.clone(), &self.namespace);
        let created = call(services.create(&PostParams::default(), &service)).await?;
        created
            .spec
            .and_then(|spec| spec.cluster_ips?.into_iter().next())
            .context("the Service has no address")
    }

    fn name_of(&self, role: &str) -> String {
        format!("{}-{role}", self.name)
    }

    /// Creates a probe pod, preferably on another node than the other one, and waits until it is
    /// ready. That includes any sidecar that a mesh has added.
    pub async fn start(&self, role: &str, arguments: &[&str]) -> anyhow::Result<Pod> {
        let name = self.name_of(role);
        let own = self
            .controller
            .containers
            .first()
            .context("the controller has no container")?;
        let apart = json!({
            "weight": 100,
            "podAffinityTerm": {
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": {LABEL: self.name}},
            },
        });
        let container = json!({
            "name": role,
            "image": own.image,
            "imagePullPolicy": own.image_pull_policy,
            "command": ["/faultline", "echo"],
            "args": arguments,
            "securityContext": own.security_context,
            "resources": {
                "requests": {"cpu": "10m", "memory": "32Mi"},
                "limits": {"cpu": "1", "memory": "64Mi"},
            },
        });
        let spec = json!({
            "containers": [container],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": 600,
            "automountServiceAccountToken": false,
            "securityContext": self.controller.security_context,
            "imagePullSecrets": self.controller.image_pull_secrets,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "affinity": {
                "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]},
            },
        });
        let pod = serde_json::from_value(
            json!({"metadata": {"name": name, "labels": {LABEL: self.name, ROLE_LABEL: role}}, "spec": spec}),
        )?;
        call(self.pods.create(&PostParams::default(), &pod)).await?;
        await_ok(async || {
            let pod = call(self.pods.get(&name)).await?;
            let status = pod.status.clone().unwrap_or_default();
            let waiting = [status.init_container_statuses, status.container_statuses]
                .into_iter()
                .flatten()
                .flatten()
                .find_map(|container| container.state?.waiting?.reason);
            let mut conditions = status.conditions.iter().flatten();
            let is_ready = conditions.any(|is| is.type_ == "Ready" && is.status == "True");
            Ok(if is_ready && status.pod_ip.is_some() {
                Ok(pod)
            } else {
                Err(format!(
                    "the pod {name} did not start: {}",
                    waiting.or(status.phase).unwrap_or_default()
                ))
            })
        })
        .await
    }

    /// Returns the first round that begins after this call and passes the test. If none does in
    /// time, it returns the last.
    pub async fn round_where(&self, test: impl Fn(&Round) -> bool) -> anyhow::Result<Round> {
        let start = Instant::now();
        let name = self.name_of(SENDER);
        let last_line = LogParams {
            container: Some(SENDER.into()),
            tail_lines: Some(1),
            ..LogParams::default()
        };
        let latest = async || {
            anyhow::Ok(
                serde_json::from_str::<Round>(&call(self.pods.logs(&name, &last_line)).await?).ok(),
            )
        };
        let done = await_ok(async || {
            Ok(latest()
                .await?
                .ok_or_else(|| "the sender prints nothing".into()))
        })
        .await?
        .number;
        await_ok(async || {
            Ok(latest()
                .await?
                .filter(|round| round.number >= done + 2)
                .filter(|round| test(round) || start.elapsed() >= ROUNDS_TIMEOUT)
                .ok_or_else(|| "the sender has stopped".into()))
        })
        .await
    }

    /// Creates an experiment that `owner` owns, and waits until it is in force.
    pub async fn inject(
        &mut self,
        kind: &'static str,
        mut spec: Value,
        owner: &Pod,
    ) -> anyhow::Result<()> {
        spec["duration"] = "40s".into();
        let mut manifest = DynamicObject::new(&self.name, &faultline_api::resource(kind))
            .data(json!({"spec": spec}));
        manifest.owner_references_mut().extend(owner.owner_ref(&()));
        let api = self.cluster.api(kind, Some(&self.namespace));
        let stored = call(api.create(&PostParams::default(), &manifest)).await?;
        let experiment = self.experiment.insert(Object { kind, stored }).clone();
        await_ok(async || {
            let latest = experiment
                .reread(self.cluster)
                .await?
                .context("something deleted its experiment")?;
            let status = latest.status()?;
            anyhow::ensure!(status.ended_at().is_none(), "{}", status.message());
            Ok(if status.is_running_experiment() {
                Ok(())
            } else {
                Err(status.message().into())
            })
        })
        .await
    }

    pub async fn recover(&mut self) -> anyhow::Result<()> {
        if let Some(experiment) = &self.experiment {
            experiment.remove(self.cluster, 2 * TIMEOUT).await?;
        }
        self.experiment = None;
        Ok(())
    }
}
