//! `faultline doctor --probe`: measures a delay and a partition between two pods of its own.
//!
//! The pods and the experiments all have deadlines, so nothing runs on if this program is killed.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use faultline_api::experiment::KindSpec;
use faultline_api::network_chaos::NetworkChaos;
use faultline_plan::hash;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::{DeleteParams, DynamicObject, LogParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::echo::Round;
use super::finding::{Finding, Level};
use crate::shared::clock::{self, POLL_INTERVAL};
use crate::shared::cluster::{Cluster, call};
use crate::shared::installation::Installation;
use crate::shared::object::Object;
use crate::shared::output;
use crate::shared::signals::Signals;

const TIMEOUT: Duration = Duration::from_mins(1);
const DELAY_MS: f64 = 100.0;
const TOLERANCE_MS: f64 = 25.0;
const LABEL: &str = "faultline/probe";
const FIX: &str = "see the lines above, and the daemons' logs; a CNI that bypasses the pod's own \
    interfaces cannot be served";

struct Probe<'a> {
    cluster: &'a Cluster,
    pods: Api<Pod>,
    namespace: String,
    name: String,
    controller: PodSpec,
    /// The current experiment, which must be deleted when the probe ends.
    experiment: Option<Object>,
}

pub async fn check(cluster: &Cluster, installation: &Installation) -> anyhow::Result<Vec<Finding>> {
    let served = installation.settings().await?.safety.target_namespace;
    let namespace = Some(cluster.namespace.clone())
        .filter(|_| cluster.is_namespace_given)
        .or(served)
        .unwrap_or_else(|| installation.namespace.clone());
    let name = format!(
        "faultline-probe-{:06x}",
        hash::of((clock::now(), std::process::id())) >> 40
    );
    let pods = Api::namespaced(cluster.client.clone(), &namespace);
    let controller = installation.controller_pod().await?;
    let mut probe = Probe {
        cluster,
        pods,
        namespace,
        name,
        controller,
        experiment: None,
    };

    let mut findings = Vec::new();
    let mut signals = Signals::catch()?;
    let result = tokio::select! {
        result = probe.measure(&mut findings) => result,
        _ = signals.next() => Err(anyhow!("it was interrupted")),
    };
    output::transient("");
    let fix = "with --namespace, choose one where you may create pods and experiments, and that \
        can pull Faultline's image";
    findings.extend(
        result
            .err()
            .map(|error| Level::Problem.of("Probe", format!("{error:#}"), fix)),
    );
    let recovered = probe.recover().await;
    for role in ["sender", "echo"] {
        // Ignore errors, because a pod that could not be created cannot be deleted either.
        _ = call(probe.pods.delete_opt(
            &probe.name_of(role),
            &DeleteParams::default().grace_period(0),
        ))
        .await;
    }
    recovered.map(|()| findings)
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

impl Probe<'_> {
    fn name_of(&self, role: &str) -> String {
        format!("{}-{role}", self.name)
    }

    async fn measure(&mut self, findings: &mut Vec<Finding>) -> anyhow::Result<()> {
        output::transient("starting two pods");
        let echo = self.start("echo", &[]).await?;
        let address = echo
            .status
            .as_ref()
            .and_then(|status| status.pod_ip.clone())
            .context("a pod has no address")?;
        let sender = self.start("sender", &["--to", &address]).await?;
        let node = |pod: &Pod| {
            pod.spec
                .as_ref()
                .and_then(|spec| spec.node_name.clone())
                .unwrap_or_default()
        };
        let before = self.next_round().await?.median_ms.context(
            "the pods cannot reach each other with no fault: a NetworkPolicy may block \
                UDP port 7007",
        )?;

        let delayed = self
            .measure_with_fault(
                json!({"action": "delay", "delay": {"latency": format!("{DELAY_MS}ms")}}),
                &sender,
            )
            .await?
            .median_ms;
        let is_exact =
            delayed.is_some_and(|during| (during - before - DELAY_MS).abs() < TOLERANCE_MS);
        let during = delayed.map_or_else(|| "no reply".into(), |during| format!("{during:.1} ms"));
        findings.push(Level::Problem.unless(is_exact).of(
            "Delay",
            format!(
                "{DELAY_MS} ms took the round trip from {} to {} from {before:.1} ms to {during}",
                node(&sender),
                node(&echo)
            ),
            FIX,
        ));

        let is_cut = self
            .measure_with_fault(json!({"action": "partition"}), &sender)
            .await?
            .median_ms
            .is_none();
        findings.push(Level::Problem.unless(is_cut).of(
            "Partition",
            if is_cut {
                "no packet came back"
            } else {
                "packets still came back"
            },
            FIX,
        ));

        let after = self.next_round().await?.median_ms;
        let detail = after.map_or_else(
            || "no packet comes back".into(),
            |after| format!("the round trip is {after:.1} ms again"),
        );
        findings.push(
            Level::Problem
                .unless(after.is_some_and(|after| after - before < TOLERANCE_MS))
                .of("Recovery", detail, FIX),
        );
        Ok(())
    }

    /// Creates a probe pod, preferably on another node than the other one, and waits until it runs.
    async fn start(&self, role: &str, arguments: &[&str]) -> anyhow::Result<Pod> {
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
            json!({"metadata": {"name": name, "labels": {LABEL: self.name}}, "spec": spec}),
        )?;
        call(self.pods.create(&PostParams::default(), &pod)).await?;
        await_ok(async || {
            let pod = call(self.pods.get(&name)).await?;
            let status = pod.status.clone().unwrap_or_default();
            let waiting = status
                .container_statuses
                .into_iter()
                .flatten()
                .find_map(|container| container.state?.waiting?.reason);
            let is_running = status.phase.as_deref() == Some("Running") && status.pod_ip.is_some();
            Ok(if is_running {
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

    /// Waits for the result of a round of packets that began after this call.
    async fn next_round(&self) -> anyhow::Result<Round> {
        let name = self.name_of("sender");
        let last_line = LogParams {
            container: Some("sender".into()),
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
                .ok_or_else(|| "the sender has stopped".into()))
        })
        .await
    }

    async fn measure_with_fault(&mut self, mut spec: Value, sender: &Pod) -> anyhow::Result<Round> {
        output::transient(&format!(
            "measuring a {}",
            spec["action"].as_str().unwrap_or_default()
        ));
        let group = |role| {
            json!({
                "mode": "all",
                "selector": {"pods": {&self.namespace: [self.name_of(role)]}},
            })
        };
        spec["mode"] = "all".into();
        spec["selector"] = group("sender")["selector"].take();
        spec["target"] = group("echo");
        spec["duration"] = "30s".into();
        let mut manifest =
            DynamicObject::new(&self.name, &faultline_api::resource(NetworkChaos::KIND))
                .data(json!({"spec": spec}));
        manifest
            .owner_references_mut()
            .extend(sender.owner_ref(&()));
        let stored = call(
            self.cluster
                .api(NetworkChaos::KIND, Some(&self.namespace))
                .create(&PostParams::default(), &manifest),
        )
        .await?;
        let experiment = self
            .experiment
            .insert(Object {
                kind: NetworkChaos::KIND,
                stored,
            })
            .clone();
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
        .await?;
        let round = self.next_round().await?;
        self.recover().await.map(|()| round)
    }

    async fn recover(&mut self) -> anyhow::Result<()> {
        if let Some(experiment) = &self.experiment {
            experiment.remove(self.cluster, 2 * TIMEOUT).await?;
        }
        self.experiment = None;
        Ok(())
    }
}
