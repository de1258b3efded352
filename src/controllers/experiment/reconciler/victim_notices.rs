//! Hands an experiment's notices to the sender of Events.

use std::sync::Arc;

use faultline_api::kinds::FaultSpec;
use faultline_api::pod_chaos::Action;
use faultline_api::status::Status;
use faultline_api::values::Time;
use faultline_api::victim_notice::{Cause, MAX_PODS, VictimNotice};
use faultline_plan::cause;
use kube::api::DynamicObject;

use crate::controllers::experiment::input::Experiment;
use crate::controllers::experiment::victims::{Announcement, VictimInput, Victims};
use crate::runtime::cache::Cache;
use crate::runtime::victim_events::VictimEvents;
use crate::runtime::{clock, ownership};

/// Dropping it tells the victims that the fault is over, as it is when its experiment has vanished.
/// A controller that is exiting sends nothing more, so its victims are not told that.
pub struct VictimNotices {
    events: Arc<VictimEvents>,
    kind: &'static str,
    victims: Victims,
    /// The experiment as it was at the last notice.
    cause: Cause,
}

impl VictimNotices {
    pub fn new(events: Arc<VictimEvents>, kind: &'static str) -> Self {
        Self {
            events,
            kind,
            victims: Victims::default(),
            cause: Cause::default(),
        }
    }

    /// Returns when the next notice is due.
    pub fn update(
        &mut self,
        object: &DynamicObject,
        experiment: &Experiment,
        status: &Status,
        cache: &Cache,
    ) -> Option<Time> {
        let deletes_pods = experiment.spec.is_ok_and(
            |spec| matches!(&spec.fault, FaultSpec::PodChaos(pod) if pod.action == Action::PodKill),
        );
        let announcements = self.victims.update(&VictimInput {
            stored: experiment.stored,
            status,
            generation: experiment.generation,
            one_shot: experiment.is_one_shot(),
            deletes_pods,
            may_resume: (experiment.paused || experiment.halt.is_some())
                && !(experiment.deleting || status.expired || status.verdict.is_some()),
            cluster: &cache.cluster,
            now: clock::now(),
        });
        let next_due = self.victims.next_due();
        if !announcements.is_empty() || (self.victims.awaits_end() && self.cause.uid.is_empty()) {
            let family = std::iter::once(object).chain(ownership::ancestors(object, cache));
            let outermost = family.filter_map(ownership::parent).last();
            self.cause = cause::of(self.kind, object, status.expires_at, outermost);
        }
        self.send(announcements);
        next_due
    }

    pub fn end(&mut self) {
        let announcements = self.victims.end();
        self.send(announcements);
    }

    fn send(&self, announcements: Vec<Announcement>) {
        for Announcement {
            subject,
            state,
            pods,
        } in announcements
        {
            let notice = VictimNotice {
                cause: self.cause.clone(),
                state,
                time: clock::now(),
                subject: subject.object.uid.clone(),
                pod_count: pods.len(),
                pods: pods.iter().take(MAX_PODS).cloned().collect(),
            };
            self.events.push(subject, notice);
        }
    }
}

impl Drop for VictimNotices {
    fn drop(&mut self) {
        self.end();
    }
}
