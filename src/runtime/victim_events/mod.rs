//! Sends the Events on victims, in the background and at a bounded rate.
//!
//! They are best effort. Nothing that injects or recovers ever waits for one.

mod queue;

use std::sync::Arc;
use std::time::Duration;

use faultline_api::victim_notice::{ANNOTATION, LABEL, State, VictimNotice};
use faultline_client::{Error, request};
use faultline_plan::cluster::owner::Owner;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::queue::Queue;
use super::clock;
use super::metrics::METRICS;

/// The wait before the first Event of a burst, in which the experiment's own writes go first.
const HEAD_START: Duration = Duration::from_millis(500);
/// The wait after each Event, which allows at most 20 a second.
const INTERVAL: Duration = Duration::from_millis(50);
/// The wait before each further try, when the API server has failed.
const RETRY_WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

/// What an Event is about: a pod, a workload, or else a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub namespace: String,
    pub object: Owner,
}

pub struct VictimEvents {
    /// Notices are boxed, since the queue's spare room would otherwise take a megabyte.
    queue: Mutex<Queue<(Arc<Subject>, Box<VictimNotice>)>>,
    /// Whether any Event is waiting or being sent. It changes only while `queue` is locked.
    is_busy: watch::Sender<bool>,
}

impl Default for VictimEvents {
    fn default() -> Self {
        Self {
            queue: Mutex::default(),
            is_busy: watch::Sender::new(false),
        }
    }
}

impl VictimEvents {
    pub fn push(&self, subject: Arc<Subject>, notice: VictimNotice) {
        let tenant = notice.cause.namespace.clone();
        let weight = notice.pods.len().max(1);
        let mut queue = self.queue.lock();
        let dropped = queue.push(&tenant, weight, (subject, Box::new(notice)));
        self.is_busy.send_replace(true);
        count("dropped", dropped);
    }

    fn pop(&self) -> Option<(Arc<Subject>, Box<VictimNotice>)> {
        let mut queue = self.queue.lock();
        let next = queue.pop();
        self.is_busy.send_replace(next.is_some());
        next
    }

    /// Waits until nothing is left to send, for at most `limit`.
    pub async fn flush(&self, limit: Duration) {
        _ = timeout(limit, self.is_busy.subscribe().wait_for(|is_busy| !is_busy)).await;
    }

    pub async fn run(self: Arc<Self>, client: Client) {
        loop {
            _ = self.is_busy.subscribe().wait_for(|is_busy| *is_busy).await;
            sleep(HEAD_START).await;
            while let Some((subject, notice)) = self.pop() {
                match send(&client, &subject, &notice).await {
                    Ok(()) => count("sent", 1),
                    Err(error) => {
                        tracing::debug!(%error, "cannot record an Event on a victim");
                        count("failed", 1);
                    }
                }
                sleep(INTERVAL).await;
            }
        }
    }
}

fn count(result: &str, events: u64) {
    METRICS
        .victim_events
        .get_or_create(&[("result", result.into())])
        .inc_by(events);
}

async fn send(client: &Client, subject: &Subject, notice: &VictimNotice) -> Result<(), Error> {
    let namespace = &subject.namespace;
    let above = above_replica_set(client, subject).await;
    let event = event(namespace, above.as_ref().unwrap_or(&subject.object), notice);
    let api = Api::<Event>::namespaced(client.clone(), namespace);
    let mut waits = RETRY_WAITS.into_iter();
    loop {
        match request(api.create(&PostParams::default(), &event)).await {
            Ok(_) => return Ok(()),
            // An earlier try got through.
            Err(error) if error.refusal() == Some(409) => return Ok(()),
            Err(error) if error.refusal().is_some_and(|code| code != 429) => return Err(error),
            Err(error) => sleep(waits.next().ok_or(error)?).await,
        }
    }
}

/// Returns a ReplicaSet's Deployment. `kubectl describe` finds Events by UID, which no pod has.
async fn above_replica_set(client: &Client, subject: &Subject) -> Option<Owner> {
    let owner = Some(&subject.object).filter(|owner| owner.is_replica_set())?;
    let api = Api::<ReplicaSet>::namespaced(client.clone(), &subject.namespace);
    let found = request(api.get_metadata(&owner.name)).await.ok()?;
    Owner::of(&found.metadata).filter(|_| found.metadata.uid.as_ref() == Some(&owner.uid))
}

fn event(namespace: &str, about: &Owner, notice: &VictimNotice) -> Event {
    let severity = if matches!(notice.state, State::Paused | State::Recovered) {
        "Normal"
    } else {
        "Warning"
    };
    Event {
        metadata: ObjectMeta {
            // Names that rise with time keep the Events of one second in order.
            name: Some(format!(
                "faultline.{:x}",
                clock::timestamp().as_nanosecond()
            )),
            labels: Some([(LABEL.into(), "true".into())].into()),
            annotations: Some([(ANNOTATION.into(), serde_json::json!(notice).to_string())].into()),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some(about.api_version.clone()),
            kind: Some(about.kind.clone()),
            namespace: Some(namespace.into()),
            name: Some(about.name.clone()),
            uid: Some(about.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some(severity.into()),
        reason: Some(format!("Chaos{:?}", notice.state)),
        message: Some(notice.message(namespace)),
        source: Some(EventSource {
            component: Some("faultline".into()),
            host: None,
        }),
        count: Some(1),
        first_timestamp: Some(Time(notice.time.0)),
        last_timestamp: Some(Time(notice.time.0)),
        ..Event::default()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use faultline_api::victim_notice::Cause;
    use kube::client::Body;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn events_leave_late_and_spaced_and_only_a_failure_of_the_server_is_retried() {
        let start = Instant::now();
        let times = Arc::<Mutex<Vec<u128>>>::default();
        let seen = times.clone();
        let answer = move |_| {
            seen.lock().push(start.elapsed().as_millis());
            let code = [201, 403, 500, 500, 500, 201][seen.lock().len() - 1];
            let body = format!(r#"{{"metadata": {{}}, "involvedObject": {{}}, "code": {code}}}"#);
            let response = http::Response::builder().status(code);
            std::future::ready(Ok::<_, Infallible>(
                response.body(Body::from(body.into_bytes())).unwrap(),
            ))
        };
        let events = Arc::<VictimEvents>::default();
        tokio::spawn(
            events
                .clone()
                .run(Client::new(tower::service_fn(answer), "default")),
        );
        for name in ["sent", "refused", "failing", "last"] {
            let object = Owner {
                api_version: "v1".into(),
                kind: "Pod".into(),
                name: name.into(),
                uid: name.into(),
            };
            let notice = VictimNotice {
                cause: Cause::default(),
                state: State::Killed,
                time: clock::now(),
                subject: name.into(),
                pods: vec![name.into()],
                pod_count: 1,
            };
            let namespace = "shop".into();
            events.push(Arc::new(Subject { namespace, object }), notice);
        }
        events.flush(Duration::from_mins(1)).await;
        assert_eq!(*times.lock(), [500, 550, 600, 1600, 6600, 6650]);
    }
}
