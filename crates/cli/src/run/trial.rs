//! The objects of one run, from their creation to their end.

use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use faultline_api::status::Status;
use faultline_api::status_parts::Verdict;
use faultline_client::request;
use futures::future::join_all;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::entrant::Entrant;
use super::preflight::{self, RECOVERY};
use super::progress::Progress;
use crate::shared::clock::POLL;
use crate::shared::cluster::{Cluster, call, explain};
use crate::shared::installation::Installation;
use crate::shared::manifest::Manifest;
use crate::shared::object::Object;
use crate::shared::output::{self, span};

/// The fault may itself be what keeps the API server from answering.
const OUTAGE: Duration = Duration::from_mins(2);

pub struct Trial<'a> {
    cluster: &'a Cluster,
    planned: Vec<Object>,
    pub entrants: Vec<Entrant>,
    start_timeout: Duration,
    /// Just after the last creation.
    began: Instant,
    last_checking: Instant,
    last_answer: Instant,
    progress: Progress,
}

impl<'a> Trial<'a> {
    /// Sees that the API server would take them all, and deletes the finished objects of an earlier run.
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
            entrants: Vec::new(),
            start_timeout,
            began: now,
            last_checking: now,
            last_answer: now,
            progress: Progress::new(),
        })
    }

    pub async fn create(&mut self) -> anyhow::Result<()> {
        for object in std::mem::take(&mut self.planned) {
            let entrant = |object| Entrant {
                object,
                overruled: None,
                time: Duration::ZERO,
                is_gone: false,
            };
            match request(
                object
                    .api(self.cluster)
                    .create(&PostParams::default(), &object.stored),
            )
            .await
            {
                Ok(stored) => self.entrants.push(entrant(Object { stored, ..object })),
                Err(error) if error.refusal().is_some() => return Err(explain(error)),
                Err(error) => {
                    let doubt = format!("{} may have been created all the same", object.label());
                    self.entrants.extend(
                        object
                            .stored
                            .metadata
                            .name
                            .is_some()
                            .then(|| entrant(object)),
                    );
                    return Err(explain(error).context(doubt));
                }
            }
        }
        self.began = Instant::now();
        Ok(())
    }

    async fn look(&mut self) -> anyhow::Result<()> {
        for entrant in self
            .entrants
            .iter_mut()
            .filter(|entrant| !entrant.is_over())
        {
            match entrant.object.reread(self.cluster).await {
                Ok(Some(latest)) => entrant.object = latest,
                Ok(None) => entrant.is_gone = true,
                Err(_) if self.last_answer.elapsed() < OUTAGE => return Ok(()),
                Err(error) => return Err(error),
            }
            if entrant.is_gone || entrant.object.stored.metadata.deletion_timestamp.is_some() {
                entrant
                    .overruled
                    .get_or_insert((Verdict::Aborted, "something else deleted it".into()));
            }
            if entrant.is_paused() {
                entrant
                    .overruled
                    .get_or_insert((Verdict::Aborted, entrant.object.message().into()));
            }
            entrant.time = self.began.elapsed();
            self.progress.tell(&entrant.object);
        }
        self.last_answer = Instant::now();
        if self.entrants.iter().any(Entrant::is_checking) {
            self.last_checking = Instant::now();
        }
        Ok(())
    }

    /// Fails those that should have started by now. Returns whether there are any.
    fn fail_late(&mut self, has_started: impl Fn(&Entrant) -> bool) -> bool {
        let is_late = self.last_checking.max(self.began).elapsed() >= self.start_timeout;
        let late = self
            .entrants
            .iter_mut()
            .filter(|entrant| is_late && !entrant.is_over() && !has_started(entrant));
        let fail = |entrant: &mut Entrant| {
            entrant.overruled = Some((
                Verdict::Failed,
                format!(
                    "it had not taken effect after {}: {}",
                    span(self.start_timeout),
                    entrant.object.message()
                ),
            ))
        };
        late.map(fail).count() > 0
    }

    fn has_pause(&self) -> bool {
        self.entrants.iter().any(Entrant::is_paused)
    }

    async fn wait_a_moment(&self) {
        Progress::show_waiting(
            self.entrants
                .iter()
                .filter(|entrant| !entrant.is_over())
                .map(|entrant| &entrant.object),
        );
        sleep(POLL).await;
    }

    /// Returns whether every fault is in force. If not, one never will be.
    pub async fn await_effect(&mut self) -> anyhow::Result<bool> {
        loop {
            self.look().await?;
            if self.entrants.iter().all(Entrant::is_in_force) {
                output::transient("");
                return Ok(true);
            }
            let ended = self
                .entrants
                .iter_mut()
                .filter(|entrant| entrant.is_over() && !entrant.is_in_force());
            let fail = |entrant: &mut Entrant| {
                _ = entrant.overruled.get_or_insert((
                    Verdict::Failed,
                    format!(
                        "it ended before the command could start: {}",
                        entrant.object.message()
                    ),
                ))
            };
            if ended.map(fail).count() > 0
                || self.has_pause()
                || self.fail_late(Entrant::is_in_force)
            {
                return Ok(false);
            }
            self.wait_a_moment().await;
        }
    }

    /// A command that passes without its fault has shown nothing, so a lapse fails the run.
    pub async fn hold_while<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let mut work = pin!(work);
        let at_start: Vec<Status> = self
            .entrants
            .iter()
            .map(|entrant| entrant.object.status())
            .collect();
        loop {
            let done = tokio::time::timeout(POLL, &mut work).await;
            self.look().await?;
            let is_unled = done.is_ok() && Installation::is_known_to_be_unled(self.cluster).await;
            for (entrant, earlier) in self.entrants.iter_mut().zip(&at_start) {
                let lapse = match entrant.reinjected_since(earlier) {
                    _ if entrant.object.text("verdict") == "Aborted" => None,
                    _ if !entrant.is_in_force() => Some(entrant.object.message().into()),
                    None if is_unled && !entrant.is_over() => {
                        Some("no controller is at work to renew its lease".into())
                    }
                    gap => gap,
                };
                if let Some(why) = lapse {
                    let cause = format!("it was not in force for all of the command: {why}");
                    entrant.overruled.get_or_insert((Verdict::Failed, cause));
                }
            }
            if let Ok(result) = done {
                return Ok(result);
            }
        }
    }

    /// Ends each experiment by cutting its duration to the time that it has had.
    pub async fn expire(&self) -> anyhow::Result<()> {
        for Entrant { object, .. } in self.entrants.iter().filter(|entrant| !entrant.is_over()) {
            let patch = json!({"metadata": {"uid": object.stored.uid()}, "spec": {"duration": format!("{}s", self.began.elapsed().as_secs())}});
            call(object.api(self.cluster).patch(
                &object.stored.name_any(),
                &PatchParams::default(),
                &Patch::Merge(patch),
            ))
            .await?;
        }
        Ok(())
    }

    /// Returns early if one does not start, or is paused.
    pub async fn await_end(&mut self) -> anyhow::Result<()> {
        let has_started = |Entrant { object, .. }: &Entrant| {
            !object
                .text(if object.is_experiment() {
                    "injectedAt"
                } else {
                    "phase"
                })
                .is_empty()
        };
        loop {
            self.look().await?;
            if self.entrants.iter().all(Entrant::is_over)
                || self.has_pause()
                || self.fail_late(has_started)
            {
                output::transient("");
                return Ok(());
            }
            self.wait_a_moment().await;
        }
    }

    /// Deletes whatever has not ended, and waits until it has gone. `impatience` ends only the waiting.
    pub async fn withdraw(&mut self, why: &str, impatience: impl Future) -> anyhow::Result<()> {
        let mut objects = Vec::new();
        for entrant in self
            .entrants
            .iter_mut()
            .filter(|entrant| !entrant.is_over())
        {
            entrant
                .overruled
                .get_or_insert((Verdict::Aborted, why.into()));
            output::note(&format!(
                "deleting {}, which recovers it first",
                entrant.object.label()
            ));
            objects.push(&entrant.object);
        }
        let remove = async |object: &Object, patience| {
            let removed = object.remove(self.cluster, patience).await;
            removed.with_context(|| format!("{} may still be in force", object.label()))
        };
        // Each is asked once before impatience can cut in. The second round reports any error.
        join_all(objects.iter().map(|object| remove(object, Duration::ZERO))).await;
        tokio::select! {
            results = join_all(objects.iter().map(|object| remove(object, RECOVERY))) => results.into_iter().collect(),
            _ = impatience => {
                output::note("no longer waiting: see faultline status");
                Ok(())
            }
        }
    }
}
