//! `faultline status pod/NAME` and `deployment/NAME` say what is being done to a pod or a workload.
//! They need rights in its namespace alone.

mod findings;
mod notices;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use faultline_api::kinds::KINDS;
use faultline_api::values::Time;
use faultline_api::{SHIELD, schedule};
use faultline_client::request;
use faultline_plan::text::abbreviate;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::PartialObjectMeta;
use kube::{Api, ResourceExt};
use serde::Serialize;

use self::findings::{Evidence, FaultState, Finding};
pub use self::notices::foreign_causes;
use crate::shared::cluster::{Cluster, explain, list_map};
use crate::shared::object::Object;
use crate::shared::output::{self, Output, Table, format_duration, format_time};
use crate::shared::workload::Workload;
use crate::shared::{clock, shield};

#[derive(Serialize)]
struct VictimReport {
    subject: String,
    namespace: String,
    faults: Vec<Finding>,
    /// What could not be read, and so may be missing.
    notes: Vec<String>,
}

pub async fn run(cluster: &Cluster, subject: Workload, output: &Output) -> anyhow::Result<()> {
    let exists = match request(subject.api(cluster).get_metadata_opt(&subject.name)).await {
        Ok(found) => found.is_some(),
        Err(error) if error.refusal() == Some(403) => true,
        Err(error) => return Err(explain(error)),
    };
    let mut notes = Vec::new();
    let evidence = gather(cluster, subject, &mut notes).await?;
    let now = clock::now();
    let report = VictimReport {
        subject: evidence.subject.label(),
        namespace: cluster.namespace.clone(),
        faults: evidence.findings(now),
        notes,
    };
    // A pod that was killed no longer exists, and still has a story.
    ensure!(
        exists || !report.faults.is_empty(),
        "namespace {} has no {}",
        report.namespace,
        report.subject
    );
    output.show(&report, |report| report.text(now))
}

/// Says on standard error whether the user's namespace is shielded, or else what in other
/// namespaces affects it. Returns whether there was anything to say.
pub async fn note_surroundings(cluster: &Cluster) -> bool {
    let namespace = &cluster.namespace;
    if shield::is_on(cluster, namespace).await.unwrap_or(false) {
        output::note(&format!(
            "Namespace {namespace} is shielded. Deleting its ConfigMap {SHIELD} ends that."
        ));
        return true;
    }
    let foreign = foreign_causes(cluster, clock::now()).await;
    if !foreign.is_empty() {
        output::note(&format!(
            "warning: pods in {namespace} are disrupted from elsewhere, by {}. See faultline status \
             pod/NAME. To stop all chaos here: kubectl -n {namespace} create configmap {SHIELD}",
            abbreviate(&foreign)
        ));
    }
    !foreign.is_empty()
}

async fn gather(
    cluster: &Cluster,
    subject: Workload,
    notes: &mut Vec<String>,
) -> anyhow::Result<Evidence> {
    let api = Api::<PartialObjectMeta<Pod>>::namespaced(cluster.client.clone(), &cluster.namespace);
    let if_ours = |pod: PartialObjectMeta<Pod>| {
        let workload = Workload::of_pod(&pod.metadata);
        let is_ours = workload == subject || (subject.is_pod() && pod.name_any() == subject.name);
        is_ours.then_some((pod.uid()?, pod.name_any(), workload))
    };
    let pods = list_map(&api, "", if_ours).await.map_err(explain)?;
    let mut evidence = Evidence {
        workload: pods
            .first()
            .map_or(&subject, |(.., workload)| workload)
            .clone(),
        subject,
        pods: pods
            .into_iter()
            .map(|(uid, name, _)| (uid, name))
            .collect::<BTreeMap<_, _>>(),
        experiments: Vec::new(),
        listed: Vec::new(),
        unreadable: BTreeSet::new(),
        notices: Vec::new(),
    };

    let kinds = || {
        KINDS
            .iter()
            .map(|kind| kind.name)
            .filter(|kind| cluster.has_kind(kind))
    };
    for listing in try_join_all(kinds().map(|kind| list_widest(cluster, kind)))
        .await?
        .into_iter()
        .flatten()
    {
        evidence.listed.push((listing.kind, listing.namespace));
        for object in listing.objects {
            match object.status() {
                Ok(_) => evidence.experiments.push(object),
                Err(error) => {
                    notes.push(error.to_string());
                    evidence.unreadable.extend(object.stored.uid());
                }
            }
        }
    }
    let sees_all = evidence
        .listed
        .iter()
        .filter(|(_, namespace)| namespace.is_none())
        .count()
        == kinds().count();
    match notices::latest(cluster).await {
        Ok(notices) => evidence.notices = notices,
        Err(error) if evidence.listed.is_empty() => bail!(error),
        Err(error) => notes.push(format!("Events are left out: {error}")),
    }
    if !sees_all {
        notes.push(
            "experiments that you may not list are known only from their Events, which lag by a few \
             seconds and can be turned off"
                .into(),
        );
    }
    Ok(evidence)
}

struct Listing {
    kind: &'static str,
    namespace: Option<String>,
    objects: Vec<Object>,
}

/// Lists a kind in the whole cluster, or else in the user's namespace, as far as the user may.
async fn list_widest(cluster: &Cluster, kind: &'static str) -> anyhow::Result<Option<Listing>> {
    for namespace in [None, Some(cluster.namespace.clone())] {
        let api = cluster.api(kind, namespace.as_deref());
        let unfinished =
            |stored| Some(Object { kind, stored }).filter(|object| !object.has_ended());
        match list_map(&api, "", unfinished).await {
            Ok(objects) => {
                return Ok(Some(Listing {
                    kind,
                    namespace,
                    objects,
                }));
            }
            Err(error) if error.refusal() == Some(403) => {}
            Err(error) => return Err(explain(error)),
        }
    }
    Ok(None)
}

impl VictimReport {
    fn text(&self, now: Time) -> String {
        let mut table = Table::default();
        let headline = match self.faults.first().map(|finding| finding.state) {
            Some(FaultState::InForce) => "is being disrupted on purpose",
            Some(FaultState::Unconfirmed | FaultState::Recovering) => "may have a fault in force",
            _ => "has no known fault in force",
        };
        table.line(&format!(
            "{} in {} {headline}.",
            self.subject, self.namespace
        ));
        for finding in &self.faults {
            table.gap();
            self.describe(&mut table, finding, now);
        }
        for note in &self.notes {
            table.gap();
            table.line(&format!("Note: {note}."));
        }
        table.finish()
    }

    fn describe(&self, table: &mut Table, finding: &Finding, now: Time) {
        let cause = &finding.cause;
        let is_past = matches!(
            finding.state,
            FaultState::Recovering | FaultState::Killed | FaultState::Recovered
        );
        let state = match finding.state {
            FaultState::InForce => "In force",
            FaultState::Unconfirmed => "May be in force",
            FaultState::Recovering => "Still recovering from",
            FaultState::Paused => "Paused, and may resume",
            FaultState::Killed => "Killed by",
            FaultState::Recovered => "Recovered from",
        };
        table.line(&format!(
            "{state}: {} {}/{}",
            cause.kind, cause.namespace, cause.name
        ));
        let until = match cause.until {
            Some(until) if until < now => format!("{}, which has passed", format_time(until)),
            Some(until) => format!(
                "{}, in {}",
                format_time(until),
                format_duration(until.since(now))
            ),
            None => "it has no end time".into(),
        };
        let reported = finding
            .reported_at
            .map(|time| format!("{} ago", format_duration(now.since(time))));
        let parent = cause
            .parent
            .as_ref()
            .map(|(kind, name)| format!("{kind} {name}"));
        for (heading, text) in [
            ("it", Some(cause.effect.clone())),
            (
                "pods",
                Some(abbreviate(&finding.pods)).filter(|pods| !pods.is_empty()),
            ),
            ("until", Some(until).filter(|_| !is_past)),
            ("started by", cause.author.clone()),
            ("part of", parent),
            ("reported", reported),
        ] {
            if let Some(text) = text {
                table.row(&["", heading, &text]);
            }
        }
        let repeats = cause
            .parent
            .as_ref()
            .is_some_and(|(kind, _)| kind == schedule::KIND);
        if !is_past || repeats {
            table.line(&format!("  {}", cause.how_to_stop(&self.namespace)));
        }
    }
}
