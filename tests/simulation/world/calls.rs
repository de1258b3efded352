//! Answers the controllers' calls, and injects the failures that the strategy chooses.

use anyhow::Result;
use http::Method;
use serde_json::json;
use tokio::time::Instant;

use super::responses::respond;
use super::state::{Event, World, after};
use crate::api_server::Request;
use crate::objects::{text, uid};
use crate::replica::{ApiResponse, Call, CallRequest, CallResponse};
use crate::strategy::CallFailure;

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
        if let CallRequest::Api(Request {
            method: Method::GET,
            key,
            ..
        }) = &call.request
            && key.name.is_empty()
            && key.namespace.is_empty()
            && let Some(code) = self.cluster.unlistable.get(&key.resource)
        {
            match code {
                Some(code) => {
                    _ = call
                        .reply
                        .map(|reply| reply.send(CallResponse::Api(respond(&Err(*code)))))
                }
                None => self.unanswered.push(call),
            }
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
            Ok(pod)
                if request.method == Method::DELETE && pod["spec"]["restartPolicy"] == "Always" =>
            {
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
}
