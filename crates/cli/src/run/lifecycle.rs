//! The objects of one run, from their creation to their end.

use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use faultline_api::status_parts::Verdict;
use faultline_client::request;
use futures::future::join_all;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::preflight::{self, RECOVERY_TIMEOUT};
use super::progress::Progress;
use super::run_object::RunObject;
use crate::shared::clock::POLL_INTERVAL;
use crate::shared::cluster::{Cluster, call, explain};
use crate::shared::installation::Installation;
use crate::shared::manifest::Manifest;
use crate::shared::object::Object;
use crate::shared::output::{self, format_duration};

/// How long failed reads are tolerated, since the fault itself may keep the API server from
/// answering.
const MAX_OUTAGE: Duration = Duration::from_mins(2);

/// How long the faults may outlast the command, for the sake of a check's first probe.
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// How the time beside the command ended.
pub enum Monitored {
    /// The command has exited. A command that ran partly without its fault has shown nothing, and
    /// `lapse` then says why it did.
    Ended { lapse: Option<String> },
    /// The run can no longer pass, for this reason.
    Doomed(String),
}

pub struct Run<'a> {
    cluster: &'a Cluster,
    planned: Vec<Object>,
    pub objects: Vec<RunObject>,
    start_timeout: Duration,
    /// When the last object was created.
    pub began: Instant,
    last_checking: Instant,
    last_answer: Instant,
    progress: Progress,
}

impl<'a> Run<'a> {
    /// Runs the preflight checks, and creates nothing yet.
    pub async fn prepare(
        cluster: &'a Cluster,
        manifests: &[Manifest],
        start_timeout: Duration,
    ) -> anyhow::Result<Self> {
        let planned = preflight::run(cluster, manifests).await?;
        let now = Instant::now();
        Ok(Self {
            cluster,
            planned,
            objects: Vec::new(),
            start_timeout,
            began: now,
            last_checking: now,
            last_answer: now,
            progress: Progress::new(),
        })
    }

    pub async fn create(&mut self) -> anyhow::Result<()> {
        for object in std::mem::take(&mut self.planned) {
            match request(
                object
                    .api(self.cluster)
                    .create(&PostParams::default(), &object.stored),
            )
            .await
            {
                Ok(stored) => self
                    .objects
                    .push(RunObject::new(Object { stored, ..object })),
                Err(error) if error.refusal().is_some() => return Err(explain(error)),
                Err(error) => {
                    let context = format!("{} may have been created all the same", object.label());
                    self.objects.extend(
                        object
                            .stored
                            .metadata
                            .name
                            .is_some()
                            .then(|| RunObject::new(object)),
                    );
                    return Err(explain(error).context(context));
                }
            }
        }
        self.began = Instant::now();
        Ok(())
    }

    async fn poll(&mut self) -> anyhow::Result<()> {
        for tracked in self.objects.iter_mut().filter(|tracked| !tracked.is_over()) {
            match tracked.object.reread(self.cluster).await {
                Ok(Some(latest)) => tracked.update(latest)?,
                Ok(None) => tracked.is_gone = true,
                Err(_) if self.last_answer.elapsed() < MAX_OUTAGE => return Ok(()),
                Err(error) => return Err(error),
            }
            if tracked.is_gone || tracked.object.stored.metadata.deletion_timestamp.is_some() {
                tracked
                    .verdict_override
                    .get_or_insert((Verdict::Aborted, "something else deleted it".into()));
            }
            if tracked.is_paused() {
                tracked
                    .verdict_override
                    .get_or_insert((Verdict::Aborted, tracked.status.message().into()));
            }
            tracked.time = self.began.elapsed();
            self.progress.print_changes(tracked);
        }
        self.last_answer = Instant::now();
        if self.objects.iter().any(RunObject::is_checking) {
            self.last_checking = Instant::now();
        }
        Ok(())
    }

    /// Fails the objects that have not started within the start timeout. Returns whether there are
    /// any.
    fn fail_late(&mut self, has_started: impl Fn(&RunObject) -> bool) -> bool {
        let is_late = self.last_checking.max(self.began).elapsed() >= self.start_timeout;
        let late = self
            .objects
            .iter_mut()
            .filter(|tracked| is_late && !tracked.is_over() && !has_started(tracked));
        let fail = |tracked: &mut RunObject| {
            tracked.verdict_override = Some((
                Verdict::Failed,
                format!(
                    "it had not taken effect after {}: {}",
                    format_duration(self.start_timeout),
                    tracked.status.message()
                ),
            ))
        };
        late.map(fail).count() > 0
    }

    fn has_pause(&self) -> bool {
        self.objects.iter().any(RunObject::is_paused)
    }

    async fn wait_for_next_poll(&self) {
        Progress::show_waiting(self.objects.iter().filter(|tracked| !tracked.is_over()));
        sleep(POLL_INTERVAL).await;
    }

    /// Waits until every fault is in force. Returns false as soon as one of them never will be.
    pub async fn await_effect(&mut self) -> anyhow::Result<bool> {
        loop {
            self.poll().await?;
            if self.objects.iter().all(RunObject::is_in_force) {
                output::transient("");
                return Ok(true);
            }
            let ended = self
                .objects
                .iter_mut()
                .filter(|tracked| tracked.is_over() && !tracked.is_in_force());
            let fail = |tracked: &mut RunObject| {
                // A verdict other than Passed already says why the command did not run.
                if tracked.bad_verdict().is_none() {
                    let why = format!(
                        "it ended before the command could start: {}",
                        tracked.status.message()
                    );
                    tracked.verdict_override = Some((Verdict::Failed, why));
                }
            };
            if ended.map(fail).count() > 0
                || self.has_pause()
                || self
                    .fail_late(|tracked| tracked.is_in_force() || tracked.is_workflow_under_way())
            {
                return Ok(false);
            }
            self.wait_for_next_poll().await;
        }
    }

    /// Watches the objects until `command` completes, or until one of them can no longer pass.
    pub async fn monitor_while(
        &mut self,
        command: impl Future<Output = io::Result<()>>,
    ) -> anyhow::Result<Monitored> {
        let mut command = pin!(command);
        let mut lapse = None;
        let mut has_told_of_end = false;
        loop {
            // The command's end is noticed even during a slow read, so that its time is true.
            let next_poll = async {
                sleep(POLL_INTERVAL).await;
                self.poll().await
            };
            let has_ended = tokio::select! {
                biased;
                ended = &mut command => ended.map(|()| true)?,
                polled = next_poll => polled.map(|()| false)?,
            };
            if has_ended {
                self.poll().await?;
            }
            for tracked in &self.objects {
                if let Some(verdict) = tracked.bad_verdict() {
                    let why = format!("{} was {verdict:?}", tracked.object.label());
                    return Ok(if has_ended {
                        Monitored::Ended { lapse }
                    } else {
                        Monitored::Doomed(why)
                    });
                }
                if tracked.is_workflow_under_way()
                    && tracked.is_over()
                    && !has_ended
                    && !has_told_of_end
                {
                    has_told_of_end = true;
                    let label = tracked.object.label();
                    output::note(&format!(
                        "{label} has ended, so the command goes on without its faults"
                    ));
                }
                let why = if tracked.has_expired() {
                    Some("its duration ran out; lengthen it".into())
                } else if has_ended && !tracked.is_over() {
                    Installation::why_unattended(self.cluster, tracked.object.kind).await
                } else {
                    None
                };
                let label = tracked.object.label();
                lapse = lapse.or(why.map(|why| {
                    format!("for {label}, it was not in force for all of the command: {why}")
                }));
            }
            if has_ended {
                return Ok(Monitored::Ended { lapse });
            }
        }
    }

    /// Keeps the faults in force until each check has probed under them, however short the command
    /// was.
    pub async fn await_probes(&mut self) -> anyhow::Result<()> {
        let deadline = Instant::now() + FIRST_PROBE_TIMEOUT;
        while self.objects.iter().any(RunObject::awaits_first_probe) && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
            self.poll().await?;
        }
        Ok(())
    }

    /// Ends each experiment by cutting its duration to the time that has already passed.
    pub async fn expire(&self) -> anyhow::Result<()> {
        for tracked in &self.objects {
            let Some(duration) = tracked.duration_to_end(self.began.elapsed()) else {
                continue;
            };
            let object = &tracked.object;
            let patch = json!({
                "metadata": {"uid": object.stored.uid()},
                "spec": {"duration": format!("{:.3}s", duration.as_secs_f64())},
            });
            call(object.api(self.cluster).patch(
                &object.stored.name_any(),
                &PatchParams::default(),
                &Patch::Merge(patch),
            ))
            .await?;
        }
        Ok(())
    }

    /// Waits until every object has ended. Returns early if one does not start in time, or is
    /// paused.
    pub async fn await_end(&mut self) -> anyhow::Result<()> {
        let has_started = |RunObject { object, status, .. }: &RunObject| {
            if object.is_experiment() {
                status.injected_at().is_some()
            } else {
                status.has_phase()
            }
        };
        loop {
            self.poll().await?;
            if self.objects.iter().all(RunObject::is_over)
                || self.has_pause()
                || self.fail_late(has_started)
            {
                output::transient("");
                return Ok(());
            }
            self.wait_for_next_poll().await;
        }
    }

    /// Deletes the objects that have not ended, and waits until they are gone. `interrupt` ends the
    /// waiting, but not the deletion.
    pub async fn delete_unfinished(
        &mut self,
        why: &str,
        interrupt: impl Future,
    ) -> anyhow::Result<()> {
        let mut objects = Vec::new();
        for tracked in self.objects.iter_mut().filter(|tracked| !tracked.is_over()) {
            tracked.time = self.began.elapsed();
            if tracked.bad_verdict().is_none() {
                tracked.verdict_override = Some((Verdict::Aborted, why.into()));
            }
            output::note(&format!(
                "deleting {}, which recovers it first",
                tracked.object.label()
            ));
            objects.push(&tracked.object);
        }
        let remove = async |object: &Object, timeout| {
            let removed = object.remove(self.cluster, timeout).await;
            removed.with_context(|| format!("{} may still be in force", object.label()))
        };
        // Request every deletion once before an interrupt can cut in. The second round reports any
        // error.
        join_all(objects.iter().map(|object| remove(object, Duration::ZERO))).await;
        tokio::select! {
            results = join_all(objects.iter().map(|object| remove(object, RECOVERY_TIMEOUT))) => {
                results.into_iter().collect()
            }
            _ = interrupt => {
                output::note("no longer waiting: see faultline status");
                Ok(())
            }
        }
    }
}
