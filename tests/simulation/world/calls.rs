//! Answers the controllers' calls, and injects the failures that the strategy chooses.

use anyhow::Result;
use bytes::Bytes;
use futures::stream;
use http::Method;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::{Event, World, after};
use crate::api_server::Request;
use crate::cluster::{text, uid};
use crate::replica::{ApiResponse, Call, CallRequest, CallResponse};
use crate::strategy::CallFailure;

pub struct Watch {
    resource: String,
    /// The watched namespace, which is empty for all namespaces.
    namespace: String,
    /// The resource version up to which changes have been delivered.
    version: usize,
    /// The sender of the response's lines, or `None` once the watch has ended.
    lines: Option<UnboundedSender<Bytes>>,
    is_queued: bool,
    stalled_until: Instant,
}

fn error_status(code: u16) -> Value {
    let reason = match code {
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        _ => "Unknown",
    };
    json!({
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": reason,
    })
}

fn respond(result: &Result<Value, u16>) -> ApiResponse {
    let (code, body) = match result {
        Ok(body) => (200, serde_json::to_vec(body)),
        Err(code) => (*code, serde_json::to_vec(&error_status(*code))),
    };
    http::Response::builder()
        .status(code)
        .body(Full::from(body.unwrap()).boxed_unsync())
        .unwrap()
}

fn describe(request: &CallRequest) -> String {
    match request {
        CallRequest::Api(Request {
            method,
            key,
            is_status: false,
            query,
            ..
        }) => {
            format!(
                "{} {} {}",
                if query.contains_key("watch") {
                    "WATCH"
                } else {
                    method.as_str()
                },
                key.resource,
                key.name
            )
        }
        CallRequest::Api(Request { key, body, .. }) => {
            format!(
                "PUT {} {} status {} {}",
                key.resource, key.name, body["status"]["phase"], body["status"]["message"]
            )
        }
        CallRequest::Sync(node, request) => {
            format!(
                "Sync {node} #{} {:?}",
                request.sequence,
                request
                    .faults
                    .iter()
                    .map(|fault| &fault.id)
                    .collect::<Vec<_>>()
            )
        }
    }
}

impl World {
    pub(super) fn answer(&mut self, call: Call, failure: Option<CallFailure>) -> Result<()> {
        if let CallRequest::Sync(address, _) = call.request
            && let until = self.cluster.node_at(address).hangs_until
            && until > Instant::now()
        {
            self.queue.push((until, Event::Call(call.into())));
            return Ok(());
        }
        let Call {
            replica,
            request,
            mut reply,
        } = call;
        self.log(|| {
            format!(
                "{replica}: {} {}",
                describe(&request),
                failure
                    .map(|failure| format!("<- {failure:?}"))
                    .unwrap_or_default()
            )
        });
        if let Some(CallFailure::Late(delay) | CallFailure::LateDuplicate(delay)) = failure {
            self.queue.push((
                after(delay),
                Event::Call(
                    Call {
                        replica,
                        request: request.clone(),
                        reply: None,
                    }
                    .into(),
                ),
            ));
        }
        if matches!(
            failure,
            Some(CallFailure::CrashBefore | CallFailure::CrashAfter)
        ) {
            self.crash(replica, 300);
        }
        // An HTTP request is repeated only by a caller that got no reply, so its duplicate loses
        // the reply. A gRPC call may be replayed even after it was answered.
        let is_api = matches!(request, CallRequest::Api(_));
        reply.take_if(|_| {
            failure == Some(CallFailure::LostReply)
                || (is_api && matches!(failure, Some(CallFailure::LateDuplicate(_))))
        });

        let answer = match (request, failure) {
            (CallRequest::Api(_), Some(CallFailure::Error)) => {
                Some(CallResponse::Api(respond(&Err(500))))
            }
            (_, Some(CallFailure::Error | CallFailure::CrashBefore | CallFailure::Late(_))) => None,
            (CallRequest::Api(request), _) => Some(CallResponse::Api(
                self.serve(&request, failure == Some(CallFailure::Conflict))?,
            )),
            (CallRequest::Sync(address, request), _) => {
                let node = self.cluster.node_at(address);
                if failure == Some(CallFailure::Conflict) {
                    node.start_daemon();
                }
                node.sync(request).map(CallResponse::Sync)
            }
        };
        if let Some((reply, answer)) = reply.zip(answer) {
            _ = reply.send(answer);
        }
        Ok(())
    }

    fn serve(&mut self, request: &Request, has_conflict: bool) -> Result<ApiResponse> {
        if request.query.contains_key("watch") {
            return Ok(self.watch(request, has_conflict));
        }
        if has_conflict {
            let version = self.cluster.api.log.len().to_string();
            let touch = json!({"metadata": {"annotations": {"touched": version}}});
            if self
                .cluster
                .write(Method::PATCH, request.key.clone(), touch)
                .is_err()
            {
                return Ok(respond(&Err(429)));
            }
        }
        if request.method != Method::GET && request.key.resource != "leases" {
            self.last_write = Instant::now();
        }
        let now = self.cluster.now();
        let result = self.cluster.api.handle(request, now);
        match &result {
            Ok(pod) if request.method == Method::DELETE && request.key.resource == "pods" => {
                self.invariants.on_kill(uid(pod))?
            }
            Ok(object) if request.key.resource == "events" => {
                self.log(|| format!("   {}", text(&object["reason"])))
            }
            Ok(_) => {}
            Err(code) => self.log(|| format!("   refused with {code}")),
        }
        Ok(respond(&result))
    }

    fn watch(&mut self, request: &Request, has_expired: bool) -> ApiResponse {
        let version = request.query["resourceVersion"].parse().unwrap();
        if has_expired || version < self.cluster.api.compacted {
            return respond(&Ok(json!({"type": "ERROR", "object": error_status(410)})));
        }
        let (lines, mut receiver) = unbounded_channel();
        let resource = request.key.resource.clone();
        let stalled_until = Instant::now();
        self.watches.push(Watch {
            resource,
            namespace: request.key.namespace.clone(),
            version,
            lines: Some(lines),
            is_queued: false,
            stalled_until,
        });
        let frames = stream::poll_fn(move |context| {
            receiver
                .poll_recv(context)
                .map(|line| Some(Ok(Frame::data(line?))))
        });
        http::Response::new(StreamBody::new(frames).boxed_unsync())
    }

    pub(super) fn queue_notifications(&mut self) {
        let log = &self.cluster.api.log;
        for (index, watch) in self
            .watches
            .iter_mut()
            .enumerate()
            .filter(|(_, watch)| watch.lines.is_some() && !watch.is_queued)
        {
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

    pub(super) fn compact(&mut self) {
        self.cluster.api.compacted = self.cluster.api.log.len();
        self.watches.iter_mut().for_each(|watch| watch.lines = None);
    }
}
