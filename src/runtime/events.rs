//! Publishes Kubernetes Events. They are best effort, so nothing waits for one or fails with it.
//!
//! kube's `Recorder` is not used, because it merges Events that have the same reason and loses
//! their messages.

use faultline_client::request;
use k8s_openapi::api::core::v1::{self, EventSource};
use kube::api::{ApiResource, DynamicObject, ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};

use super::metrics::METRICS;
use super::{clock, spawner};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            is_warning: false,
            reason,
            message: message.into(),
        }
    }

    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            is_warning: true,
            reason,
            message: message.into(),
        }
    }

    /// Logs and counts the Event, and creates it in the background.
    pub(super) fn publish(self, client: &Client, resource: &ApiResource, object: &DynamicObject) {
        let namespace = object.namespace().unwrap_or_default();
        let name = object.name_any();
        tracing::info!(
            kind = resource.kind,
            namespace,
            name,
            reason = self.reason,
            "{}",
            self.message
        );
        let severity = if self.is_warning { "Warning" } else { "Normal" };
        let labels = [
            ("type", severity.into()),
            ("reason", self.reason.into()),
            ("namespace", namespace.clone()),
        ];
        METRICS.events.get_or_create(&labels).inc();
        let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(clock::now().0);
        let event = v1::Event {
            // Names that rise with time keep the Events of one second in order.
            metadata: ObjectMeta {
                name: Some(format!(
                    "{}.{:x}",
                    object.uid().unwrap_or_default(),
                    clock::timestamp().as_nanosecond()
                )),
                ..ObjectMeta::default()
            },
            involved_object: object.object_ref(resource),
            type_: Some(severity.into()),
            reason: Some(self.reason.into()),
            message: Some(self.message),
            source: Some(EventSource {
                component: Some("faultline".into()),
                host: None,
            }),
            count: Some(1),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            ..v1::Event::default()
        };
        let api = Api::<v1::Event>::namespaced(client.clone(), &namespace);
        spawner::spawn(async move {
            if let Err(error) = request(api.create(&PostParams::default(), &event)).await {
                tracing::debug!(%error, "cannot record an Event");
            }
        });
    }
}
