//! The I/O around one StatusCheck: it runs the probes and writes the status.

use std::sync::Arc;
use std::time::Duration;

use faultline_api::check::Check;
use faultline_api::object;
use faultline_api::status_check::CheckStatus;
use faultline_client::Error;
use kube::api::DynamicObject;

use super::decide::{decide, end};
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
        let results = self.running_checks.probe_results(&());
        let status = decide(check.as_ref(), &stored, &results, clock::now());

        let running = check
            .as_ref()
            .ok()
            .filter(|_| status.completion_time.is_none());
        self.running_checks.set_desired(
            running.map(|check| ((), check)).as_slice(),
            &self.context.prober,
            &tracked.namespace,
            &tracked.uid,
        );
        let written = write(tracked, object, &stored, &status).await;
        Outcome::new(written).by(running.and_then(|check| end(check, &status)))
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
