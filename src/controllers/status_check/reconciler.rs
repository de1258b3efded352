//! The I/O around one StatusCheck: it runs the probes and writes the status.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::check::Check;
use faultline_api::status_check::{CheckStatus, PROBE_AT};
use faultline_api::{UNTIL, object};
use faultline_client::Error;
use kube::api::DynamicObject;

use super::decide::{Input, decide};
use crate::controllers::context::Context;
use crate::probes::RunningChecks;
use crate::runtime::events::Event;
use crate::runtime::reconcile::{Outcome, Reconciler, Requeue};
use crate::runtime::tracked::Tracked;
use crate::runtime::{clock, ownership};

pub struct StatusCheckReconciler {
    context: Arc<Context>,
    running_checks: RunningChecks<()>,
}

impl StatusCheckReconciler {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            running_checks: RunningChecks::default(),
        }
    }
}

impl Reconciler for StatusCheckReconciler {
    type Status = CheckStatus;

    const RESYNC_PERIOD: Duration = Duration::from_mins(5);

    async fn reconcile(
        &mut self,
        tracked: &mut Tracked,
        object: &Arc<DynamicObject>,
        stored: CheckStatus,
    ) -> Outcome {
        if !ownership::may_start(object, &self.context.cache.read()) {
            return Outcome::idle();
        }
        let check = object::spec(object).and_then(Check::parse);
        let abort = ownership::requested_abort(object, &self.context.cache.read());
        let input = Input {
            abort: abort.as_deref(),
            check: check.as_ref(),
            stored: &stored,
            probes: &self.running_checks.probes(&()),
            until: object::annotated_time(object, UNTIL),
            now: clock::now(),
        };
        let status = decide(&input);

        // The probes go on until the end is stored, or a failed write would lose them.
        let running = input
            .check
            .ok()
            .filter(|_| stored.completion_time.is_none());
        self.running_checks.set_desired(
            running.map(|check| ((), check)).as_slice(),
            &self.context.prober,
            &tracked.namespace,
            &tracked.uid,
        );
        self.running_checks
            .probe_since(&(), object::annotated_time(object, PROBE_AT));
        // Every probe is stored at once, so a leader that is stopping has nothing to wait for.
        self.running_checks.confirm_handover();
        let written = write(tracked, object, &stored, &status).await;
        Outcome::new(written).by(input
            .end()
            .filter(|end| running.is_some() && *end > input.now))
    }

    async fn stop(&mut self, _: &mut Tracked, _: &Arc<DynamicObject>) -> Result<(), Error> {
        self.running_checks = RunningChecks::default();
        Ok(())
    }
}

async fn write(
    tracked: &mut Tracked,
    object: &DynamicObject,
    stored: &CheckStatus,
    status: &CheckStatus,
) -> Result<Requeue, Error> {
    if status != stored {
        tracked.write_status(object, status).await?;
    }
    if status.completion_time != stored.completion_time {
        tracked.publish(
            object,
            Event::normal("StatusCheckCompleted", &status.message),
        );
    }
    Ok(Requeue::OnChange)
}
