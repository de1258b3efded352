//! Times an experiment as a client with a watch sees it.

use std::fmt;
use std::time::Instant;

use faultline_probe::quantile;
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{DynamicObject, ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};

use crate::harness::{Namespace, Object, RUNTIME, condition, eventually, merged};

/// The unit W: the median seconds of one write of a custom resource that has no schema.
#[derive(Clone, Copy)]
pub struct WriteUnit(f64);

impl WriteUnit {
    pub fn measure(namespace: &Namespace) -> Self {
        let schema = json!({
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        });
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let spec = json!({
            "group": "faultline.test",
            "scope": "Namespaced",
            "names": {"kind": "Bare", "plural": "bares"},
            "versions": versions,
        });
        let definition = Object::new("", "CustomResourceDefinition", "bares.faultline.test");
        // An interrupted run may have left it. If it is missing, the next step fails.
        _ = definition.try_create(json!({"spec": spec}));
        let bare = namespace.object("Bare", "bare");
        eventually("the CRD", || bare.try_create(json!({})));
        let write = |number| {
            let start = Instant::now();
            bare.patch(&json!({"spec": {"number": number}}));
            start.elapsed().as_secs_f64()
        };
        let unit = quantile((0..500).map(write), 0.5);
        definition.remove();
        Self(unit)
    }

    pub fn show(self, seconds: f64) -> String {
        format!("{:.0} ms ({:.1} W)", seconds * 1000.0, seconds / self.0)
    }
}

impl fmt::Display for WriteUnit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "W is {:.2} ms", self.0 * 1000.0)
    }
}

pub fn partition(selection: Value) -> Value {
    merged(
        json!({"action": "partition", "mode": "all", "selector": {}}),
        selection,
    )
}

pub struct WatchedExperiment {
    pub object: Object,
    events: BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>,
}

impl WatchedExperiment {
    pub fn new(namespace: &Namespace) -> Self {
        Self::named(namespace, "timed")
    }

    pub fn named(namespace: &Namespace, name: &str) -> Self {
        let object = namespace.object("NetworkChaos", name);
        let events = RUNTIME.block_on(async {
            let version = object
                .api
                .list(&ListParams::default().limit(1))
                .await
                .unwrap()
                .metadata
                .resource_version
                .unwrap();
            object
                .api
                .watch(
                    &WatchParams::default().fields(&format!("metadata.name={name}")),
                    &version,
                )
                .await
                .unwrap()
                .boxed()
        });
        Self { object, events }
    }

    fn time(
        &mut self,
        act: impl FnOnce(&Object),
        is_done: impl Fn(&WatchEvent<DynamicObject>) -> bool,
    ) -> f64 {
        let start = Instant::now();
        act(&self.object);
        while !is_done(
            &RUNTIME
                .block_on(self.events.next())
                .expect("it took minutes")
                .unwrap(),
        ) {}
        start.elapsed().as_secs_f64()
    }

    /// Creates the experiment, and returns the seconds from the request to `AllInjected`.
    pub fn create(&mut self, spec: &Value) -> f64 {
        self.time(
            |object| object.try_create(json!({"spec": spec})).unwrap(),
            |event| match event {
                // An operator may count all of no pods as injected.
                WatchEvent::Modified(object) => ["Selected", "AllInjected"]
                    .iter()
                    .all(|kind| condition(&object.data["status"], kind).0),
                _ => false,
            },
        )
    }

    /// Deletes the experiment, and returns the seconds from the request until the object is gone.
    pub fn delete(&mut self) -> f64 {
        self.time(Object::delete, |event| {
            matches!(event, WatchEvent::Deleted(_))
        })
    }

    /// Creates and deletes the experiment repeatedly, and returns the seconds of each creation and
    /// of each deletion. A short sleep lets the controller go idle before each request.
    pub fn repeat(&mut self, spec: &Value, times: usize) -> (Vec<f64>, Vec<f64>) {
        let then_sleep = |seconds| {
            std::thread::sleep(std::time::Duration::from_millis(30));
            seconds
        };
        (0..times)
            .map(|_| (then_sleep(self.create(spec)), then_sleep(self.delete())))
            .unzip()
    }
}
