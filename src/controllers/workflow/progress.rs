//! What the status of a step's object means for the step.

use serde_json::Value;

use super::Seen;

fn message(status: &Value) -> String {
    status["message"].as_str().unwrap_or("it had not started").into()
}

pub fn of_check(uid: String, status: &Value) -> Seen {
    let is_success = |record: &Value| record["outcome"] == "Success";
    // Its records may not go back far enough, but a change of outcome shows in the streak.
    let has_succeeded =
        status["records"].as_array().into_iter().flatten().any(is_success) || status["count"] != status["streak"];
    match status["phase"].as_str() {
        Some("Failed") => Seen::Done { uid, error: Some(message(status)) },
        Some("Passed") => Seen::Done { uid, error: None },
        _ => Seen::Working { uid, is_injected: has_succeeded, lacks: (!has_succeeded).then(|| message(status)) },
    }
}

pub fn of_experiment(uid: String, status: &Value) -> Seen {
    let records = status["experiment"]["containerRecords"].as_array().map_or(&[][..], Vec::as_slice);
    let all_gone = !records.is_empty() && records.iter().all(|record| record["gone"] == true);
    let lacks = status["injectedAt"].is_null().then(|| format!("nothing was injected: {}", message(status)));
    match status["phase"].as_str() {
        _ if status["verdict"] == "Aborted" => Seen::Done { uid, error: status["cause"].as_str().map(Into::into) },
        Some("Failed") => Seen::Done { uid, error: Some(message(status)) },
        Some("Finished") => Seen::Done { uid, error: lacks },
        _ if all_gone && lacks.is_some() => Seen::Done { uid, error: lacks },
        // A dependent may well have killed every victim.
        phase => Seen::Working { uid, is_injected: phase == Some("Running") || all_gone, lacks },
    }
}
