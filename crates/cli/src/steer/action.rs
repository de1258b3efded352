//! What `pause`, `resume` and `abort` write, and how they see that it has worked.

use faultline_api::object::{abort_request, is_annotated};
use faultline_api::schedule::{self, IGNORES_PAUSE};
use faultline_api::{ABORT, PAUSE, status_check};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::shared::cluster::Cluster;
use crate::shared::object::Object;

pub enum Action {
    Pause,
    Resume,
    /// Ends it for good, with an optional reason.
    Abort(Option<String>),
}

impl Action {
    /// Whether `--all` or a selector includes the object. An abort is undone only by name.
    pub fn concerns(&self, object: &Object) -> bool {
        let stored = &object.stored;
        match self {
            Self::Resume => is_annotated(stored, PAUSE, "true") && abort_request(stored).is_none(),
            Self::Pause | Self::Abort(_) => true,
        }
    }

    /// Whether acting on the object's Schedule or Workflow acts on the object too.
    pub fn is_inherited_by(&self, child: &Object) -> bool {
        match self {
            Self::Pause => !is_annotated(&child.stored, IGNORES_PAUSE, "true"),
            Self::Resume => false,
            Self::Abort(_) => true,
        }
    }

    pub fn patch(&self, object: &Object, is_by_name: bool) -> Value {
        let stored = &object.stored;
        let is_schedule = object.kind == schedule::KIND;
        let mut patch = json!({"metadata": {"uid": stored.uid()}});
        let annotations = &mut patch["metadata"]["annotations"];
        match self {
            Self::Pause => annotations[PAUSE] = "true".into(),
            Self::Abort(reason) => {
                // The controller would take the reason "false" for no abort.
                let reason = reason.as_deref().filter(|reason| *reason != "false");
                annotations[ABORT] = reason.unwrap_or("true").into();
                if is_schedule {
                    patch["spec"] = json!({"suspend": true});
                }
            }
            Self::Resume => {
                annotations[PAUSE] = Value::Null;
                // A failure or an abort suspended it, so no choice of the user's is being undone.
                let was_stopped = stored.data["status"]["suspendedBy"].is_string()
                    || abort_request(stored).is_some();
                if is_schedule && is_by_name && was_stopped {
                    annotations[ABORT] = Value::Null;
                    patch["spec"] = json!({"suspend": false});
                }
            }
        }
        patch
    }

    /// Whether the action has had its effect, on all of the object's descendants too.
    pub async fn has_taken_effect(
        &self,
        cluster: &Cluster,
        object: &Object,
    ) -> anyhow::Result<bool> {
        let mut left = vec![object.clone()];
        while let Some(object) = left.pop() {
            let status = object.status()?;
            let is_idle = status.is_at_rest() || status.is_failed();
            let is_done = match self {
                Self::Resume => return Ok(!status.is_paused()),
                Self::Pause => is_idle || object.kind == status_check::KIND,
                Self::Abort(_) if object.kind == schedule::KIND => is_idle,
                Self::Abort(_) => status.ended_at().is_some(),
            };
            if !is_done {
                return Ok(false);
            }
            left.extend(object.children(cluster).await?);
        }
        Ok(true)
    }

    /// Says what came of the action, beyond the object's phase.
    pub fn remark(&self, object: &Object, is_done: bool) -> String {
        let message = object
            .status()
            .map(|status| status.recovery_message().to_owned());
        match self {
            Self::Resume if !is_done => {
                "something else holds it: spec.suspend, its Schedule or Workflow, or the emergency stop".into()
            }
            _ if !is_done => format!("not yet recovered: {}", message.unwrap_or_default()),
            Self::Abort(_) if object.kind == schedule::KIND => "suspended, and its runs are aborted".into(),
            Self::Abort(_) if !object.has_ended() => "it has been deleted meanwhile".into(),
            Self::Abort(_) => message.unwrap_or_default(),
            Self::Resume if object.has_ended() => "it is over for good: create it again to repeat it".into(),
            Self::Pause | Self::Resume => String::new(),
        }
    }
}
