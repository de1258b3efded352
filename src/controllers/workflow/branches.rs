//! Chooses a Task's branches. If that needs its log or a pattern, the work is done in the
//! background, so that nothing else about the Workflow waits for it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use faultline_api::expression;
use faultline_client::{Error, request};
use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::input::Workflow;
use crate::controllers::context::Context;
use crate::runtime::spawner;

/// The exit code of a Task that was evicted, or never started.
pub const NO_CODE: i32 = -1;
const MAX_OUTPUT_BYTES: i64 = 1 << 20;
const MAX_EVALUATION_TIME: Duration = Duration::from_secs(10);
const TOO_SLOW: &str =
    "its expressions took over 10 s on its log: simplify the patterns, or log less";

/// The child steps whose expressions are true, or why the Task fails.
pub type Choice = Result<Vec<usize>, String>;
/// The result of the background work. An error is that of reading the log.
type Slot = Mutex<Option<Result<Choice, Error>>>;

/// The work for each Task of one Workflow, by step. The work stops when its slot is dropped.
#[derive(Default)]
pub struct Branches(Mutex<BTreeMap<usize, Arc<Slot>>>);

impl Branches {
    /// Returns `None` while the choice is being made. The Workflow is woken when it has been.
    pub fn choose(
        &self,
        context: &Arc<Context>,
        workflow: &Workflow,
        index: usize,
        pod: &str,
        code: Option<i32>,
    ) -> Result<Option<Choice>, Error> {
        let mut slots = self.0.lock();
        if let Some(slot) = slots.get(&index).cloned() {
            let mut slot = slot.lock();
            let choice = slot
                .take()
                .transpose()
                .inspect_err(|_| drop(slots.remove(&index)))?;
            *slot = choice.clone().map(Ok);
            return Ok(choice);
        }
        let steps = &workflow.graph.steps;
        let with_expression = |branch: &usize| Some((*branch, steps[*branch].expression.clone()?));
        let expressions = Expressions {
            by_step: steps[index]
                .children
                .iter()
                .filter_map(with_expression)
                .collect(),
            exit_code: code.unwrap_or(NO_CODE),
        };
        let mentions = |word| {
            expressions
                .by_step
                .iter()
                .any(|(_, text)| text.contains(word))
        };
        let needs_log = code.is_some() && mentions("stdout");
        // A pattern can also be slow on a text in the expression itself.
        if !needs_log && !mentions("matches") {
            return Ok(Some(expressions.evaluate("", &|| false)));
        }
        let job = Job {
            context: context.clone(),
            namespace: workflow.namespace.into(),
            workflow_uid: workflow.uid.into(),
            pod: needs_log.then(|| pod.to_owned()),
            slot: Arc::downgrade(slots.entry(index).or_default()),
        };
        spawner::spawn(job.run(expressions));
        Ok(None)
    }

    pub fn cancel(&self, index: usize) {
        self.0.lock().remove(&index);
    }
}

struct Expressions {
    by_step: Vec<(usize, String)>,
    exit_code: i32,
}

impl Expressions {
    fn evaluate(&self, output: &str, should_stop: &dyn Fn() -> bool) -> Choice {
        let mut chosen = Vec::new();
        for (step, text) in &self.by_step {
            match expression::evaluate_until(text, self.exit_code, output, should_stop) {
                Ok(holds) => chosen.extend(holds.then_some(*step)),
                Err(_) if should_stop() => return Err(TOO_SLOW.into()),
                Err(error) => return Err(format!("an expression cannot be evaluated: {error}")),
            }
        }
        Ok(chosen)
    }
}

struct Job {
    context: Arc<Context>,
    namespace: String,
    workflow_uid: String,
    /// The pod whose log is needed.
    pod: Option<String>,
    slot: Weak<Slot>,
}

impl Job {
    async fn run(self, expressions: Expressions) {
        let _permit = self.context.task_logs.acquire(&self.namespace).await;
        if self.slot.strong_count() == 0 {
            return;
        }
        let result = match request(self.read_log()).await {
            Ok(output) => Ok(self.evaluate(expressions, output).await),
            Err(error) => Err(error),
        };
        if let Some(slot) = self.slot.upgrade() {
            *slot.lock() = Some(result);
            self.context.triggers.wake(&self.workflow_uid);
        }
    }

    async fn evaluate(&self, expressions: Expressions, output: Vec<u8>) -> Choice {
        let slot = self.slot.clone();
        let blocking = move || {
            let start = Instant::now();
            let should_stop = || slot.strong_count() == 0 || start.elapsed() > MAX_EVALUATION_TIME;
            expressions.evaluate(String::from_utf8_lossy(&output).trim(), &should_stop)
        };
        spawn_blocking(blocking)
            .await
            .map_err(|error| error.to_string())?
    }

    async fn read_log(&self) -> kube::Result<Vec<u8>> {
        let Some(pod) = &self.pod else {
            return Ok(Vec::new());
        };
        let api = Api::<Pod>::namespaced(self.context.client.clone(), &self.namespace);
        let options = LogParams {
            limit_bytes: Some(MAX_OUTPUT_BYTES),
            ..LogParams::default()
        };
        let mut log = pin!(api.log_stream(pod, &options).await?);
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)
            .await
            .map_err(kube::Error::ReadEvents)?;
        Ok(bytes)
    }
}
