//! Opens the controllers' watches, and delivers changes to them one at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::json;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep};

use super::responses::{error_status, respond};
use super::state::{Event, Watch, World};
use crate::api_server::Request;
use crate::replica::ApiResponse;

impl World {
    pub(super) fn watch(&mut self, request: &Request, has_expired: bool) -> ApiResponse {
        let version = request.query["resourceVersion"].parse().unwrap();
        if has_expired || version < self.cluster.api.compacted {
            return respond(&Ok(json!({"type": "ERROR", "object": error_status(410)})));
        }
        let (lines, mut receiver) = unbounded_channel();
        let resource = request.key.resource.clone();
        let stalled_until = Instant::now();
        let is_silent = Arc::<AtomicBool>::default();
        self.watches.push(Watch {
            is_silent: is_silent.clone(),
            resource,
            namespace: request.key.namespace.clone(),
            version,
            lines: Some(lines),
            is_queued: false,
            stalled_until,
        });
        let seconds = request.query["timeoutSeconds"].parse().unwrap();
        let mut end = Box::pin(sleep(Duration::from_secs(seconds)));
        let frames = stream::poll_fn(move |context| {
            if is_silent.load(Relaxed) {
                return Poll::Pending;
            }
            if end.as_mut().poll(context).is_ready() {
                return Poll::Ready(None);
            }
            receiver
                .poll_recv(context)
                .map(|line| Some(Ok(Frame::data(line?))))
        });
        http::Response::new(StreamBody::new(frames).boxed_unsync())
    }

    pub(super) fn queue_notifications(&mut self) {
        let log = &self.cluster.api.log;
        for (index, watch) in self.watches.iter_mut().enumerate().filter(|(_, watch)| {
            watch.lines.as_ref().is_some_and(|lines| !lines.is_closed()) && !watch.is_queued
        }) {
            watch.version += log[watch.version..]
                .iter()
                .take_while(|change| {
                    change.key.resource != watch.resource
                        || !change.key.namespace.starts_with(&watch.namespace)
                })
                .count();
            if watch.version < log.len() {
                watch.is_queued = true;
                self.queue.push((
                    watch.stalled_until.max(Instant::now()),
                    Event::Notify(index),
                ));
            }
        }
    }

    pub(super) fn notify(&mut self, index: usize) {
        let watch = &mut self.watches[index];
        let change = &self.cluster.api.log[watch.version];
        watch
            .lines
            .take_if(|lines| lines.send(change.line()).is_err());
        watch.version += 1;
        watch.is_queued = false;
        if self.trace.is_some() && watch.lines.is_some() && change.key.resource != "leases" {
            let line = format!(
                "   watch {index} sees {} {} {}",
                change.kind, change.key.resource, change.key.name
            );
            self.log(|| line);
        }
    }

    pub(super) fn stall_watches(&mut self, resource: &str, until: Instant) {
        self.watches
            .iter_mut()
            .filter(|watch| watch.resource == resource)
            .for_each(|watch| watch.stalled_until = until);
    }

    pub(super) fn silence_watches(&self, resource: &str) {
        for watch in self
            .watches
            .iter()
            .filter(|watch| watch.resource == resource)
        {
            watch.is_silent.store(true, Relaxed);
        }
    }

    pub(super) fn compact(&mut self) {
        self.cluster.api.compacted = self.cluster.api.log.len();
        self.watches.iter_mut().for_each(|watch| watch.lines = None);
    }
}
