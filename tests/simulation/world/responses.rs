//! Builds the API server's HTTP responses.

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use crate::replica::ApiResponse;

pub fn error_status(code: u16) -> Value {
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

pub fn respond(result: &Result<Value, u16>) -> ApiResponse {
    let (code, body) = match result {
        Ok(body) => (200, serde_json::to_vec(body)),
        Err(code) => (*code, serde_json::to_vec(&error_status(*code))),
    };
    http::Response::builder()
        .status(code)
        .body(Full::from(body.unwrap()).boxed_unsync())
        .unwrap()
}
