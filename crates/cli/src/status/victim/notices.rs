//! Reads the Events that Faultline has recorded on the victims in one namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use faultline_api::values::Time;
use faultline_api::victim_notice::{ANNOTATION, Cause, LABEL, REFRESH_PERIOD, State, VictimNotice};
use faultline_api::{catalog, is_object_name};
use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt};

use crate::shared::cluster::{Cluster, explain, list_map};
use crate::shared::workload::Workload;

/// An Event may wait this long in the controller's queue.
const MAX_LATENESS: Duration = Duration::from_mins(5);

pub struct Told {
    /// What the Event is on.
    pub about: Workload,
    pub notice: VictimNotice,
}

impl Told {
    /// Whether the fault should have ended or been told of again by now. Then no controller may
    /// have been there to say that it is over.
    pub fn is_overdue(&self, now: Time) -> bool {
        let notice = &self.notice;
        notice.cause.until.is_some_and(|until| until < now)
            || now.since(notice.time) > REFRESH_PERIOD + MAX_LATENESS
    }
}

/// Returns each kill, and the last word on each other fault.
pub async fn latest(cluster: &Cluster) -> anyhow::Result<Vec<Told>> {
    let api = Api::<Event>::namespaced(cluster.client.clone(), &cluster.namespace);
    let listed = list_map(&api, &format!("{LABEL}=true"), |event| read(&event)).await;
    Ok(last_words(listed.map_err(explain)?))
}

fn read(event: &Event) -> Option<Told> {
    let notice: VictimNotice = serde_json::from_str(event.annotations().get(ANNOTATION)?).ok()?;
    let about = Workload {
        kind: event.involved_object.kind.clone()?,
        name: event.involved_object.name.clone()?,
    };
    is_plausible(&notice.cause).then_some(Told { about, notice })
}

/// Others may write Events too, and these names go into a command that someone will paste.
fn is_plausible(cause: &Cause) -> bool {
    let mut objects = cause
        .parent
        .iter()
        .map(|(kind, name)| (kind, name))
        .chain([(&cause.kind, &cause.name)]);
    is_object_name(&cause.namespace)
        && objects
            .all(|(kind, name)| catalog::names().any(|known| known == kind) && is_object_name(name))
}

/// `all` is in the order of the Events' names, which is the order in which they were sent.
fn last_words(all: Vec<Told>) -> Vec<Told> {
    let (mut kept, lasting): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|told| told.notice.state == State::Killed);
    let key = |told: &Told| (told.notice.cause.uid.clone(), told.notice.subject.clone());
    let last: BTreeMap<_, _> = lasting.into_iter().map(|told| (key(&told), told)).collect();
    kept.extend(last.into_values());
    kept
}

/// Returns the experiments in other namespaces that have a fault in force in the user's.
pub async fn foreign_causes(cluster: &Cluster, now: Time) -> BTreeSet<String> {
    let all = latest(cluster).await.unwrap_or_default();
    all.iter()
        .filter(|told| told.notice.state.is_in_force() && !told.is_overdue(now))
        .map(|told| &told.notice.cause)
        .filter(|cause| cause.namespace != cluster.namespace)
        .map(|cause| format!("{} {}/{}", cause.kind, cause.namespace, cause.name))
        .collect()
}
