//! Carries out the steps of a scenario.

use std::time::Duration;

use faultline_api::{HALT, SHIELD};
use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::state::{Event, World, after};
use crate::api_server::key;
use crate::cluster::NAMESPACE;
use crate::invariants::MAX_CLOCK_SKEW;
use crate::objects::uid;
use crate::process::Process;
use crate::replica::Replica;
use crate::script::{Name, Step};

impl World {
    pub(super) fn run_step(&mut self, step: Step) {
        self.log(|| format!("{step:?}").chars().take(160).collect());
        let process = |replica: usize| {
            self.replicas[replica]
                .as_ref()
                .map(|running| running.process.clone())
        };
        match step {
            Step::Create(name, spec) => self.create(name, spec),
            Step::Patch(name, patch) => self.patch(name, patch),
            Step::StripFinalizer(name) => {
                self.patch(name, json!({"metadata": {"finalizers": null}}))
            }
            Step::Delete((resource, name)) => {
                _ = self
                    .cluster
                    .write(Method::DELETE, key(resource, NAMESPACE, name), Value::Null)
            }
            Step::DeleteLease => {
                _ = self.cluster.write(
                    Method::DELETE,
                    key("leases", "faultline", "faultline"),
                    Value::Null,
                )
            }
            Step::Halt(on) => {
                self.halted_at = on.then(Instant::now);
                let method = if on { Method::POST } else { Method::DELETE };
                _ = self.cluster.write(
                    method,
                    key("configmaps", "faultline", HALT),
                    json!({"metadata": {"name": HALT}}),
                );
            }
            Step::Shield => {
                let shield = json!({"metadata": {"name": SHIELD}});
                _ = self
                    .cluster
                    .write(Method::POST, key("configmaps", NAMESPACE, SHIELD), shield);
            }
            Step::DeleteNamespace => {
                self.cluster.api.terminating = Some(NAMESPACE.into());
                self.cluster.run_kube_controllers();
            }
            Step::Crash(replica, down) => self.crash(replica, down),
            Step::Terminate(replica) => self.replicas[replica]
                .iter()
                .for_each(|running| running.terminate.notify_one()),
            Step::Freeze(replica, time) => {
                process(replica).inspect(Process::freeze);
                self.schedule(time, Step::Thaw(replica));
            }
            Step::Thaw(replica) => _ = process(replica).inspect(Process::thaw),
            Step::Start(replica) => {
                let skew = self.strategy.draw(2 * MAX_CLOCK_SKEW.as_secs() * 1000);
                let now = self.cluster.now().0;
                let clock = if skew == 0 {
                    now
                } else {
                    now - MAX_CLOCK_SKEW + Duration::from_millis(skew)
                };
                self.replicas[replica] = Some(Replica::start(
                    replica,
                    clock,
                    self.call_sender.clone(),
                    self.service.clone(),
                ));
            }
            Step::KillDaemon(node, down) => {
                self.cluster.nodes[node].kill_daemon();
                self.schedule(down, Step::StartDaemon(node));
            }
            Step::StartDaemon(node) => self.cluster.nodes[node].start_daemon(),
            Step::HangDaemon(node, time) => {
                self.cluster.nodes[node].hangs_until = after(time);
                self.schedule(time, Step::RunKubeControllers);
            }
            Step::StallWatches(resource, time) => self.stall_watches(resource, after(time)),
            Step::SilenceWatches(resource) => self.silence_watches(resource),
            Step::BreakListings(resource, code) => {
                self.cluster.unlistable.insert(resource.into(), code);
                // A leader goes on with what it has for a minute.
                self.schedule(85_000, Step::RunKubeControllers);
            }
            Step::CreateUndecodable => self.cluster.create_undecodable(),
            Step::FailService(time, symptom) => {
                self.service.fail_for(Duration::from_millis(time), symptom)
            }
            Step::MakeServiceFragile(symptom) => self.service.make_fragile(symptom),
            Step::Compact => self.compact(),
            Step::RunKubeControllers => self.cluster.run_kube_controllers(),
        }
    }

    pub(super) fn crash(&mut self, replica: usize, down: u64) {
        if let Some(running) = self.replicas[replica].take() {
            running.process.kill();
            self.schedule(down, Step::Start(replica));
        }
    }

    fn create(&mut self, (resource, name): Name, spec: Value) {
        let kind = match resource {
            "podchaos" => "PodChaos",
            "networkchaos" => "NetworkChaos",
            "workflows" => "Workflow",
            "statuschecks" => "StatusCheck",
            _ => "Schedule",
        };
        let object = json!({
            "apiVersion": "chaos-mesh.org/v1alpha1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        });
        let key = key(resource, NAMESPACE, name);
        if self.cluster.write(Method::POST, key.clone(), object) == Err(409)
            && !self.cluster.api.objects[&key]["metadata"]["deletionTimestamp"].is_null()
        {
            self.queue.push((
                after(300),
                Event::Script(Step::Create((resource, name), spec)),
            ));
        }
    }

    fn patch(&mut self, (resource, name): Name, patch: Value) {
        let skips_recovery = ["finalizers", "cleanFinalizer"]
            .iter()
            .any(|word| patch.to_string().contains(word));
        if let Ok(object) = self
            .cluster
            .write(Method::PATCH, key(resource, NAMESPACE, name), patch)
        {
            self.invariants
                .abandoned
                .extend(skips_recovery.then(|| uid(&object).to_owned()));
        }
    }
}
