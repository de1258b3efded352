//! Freezes, clock skews and IO faults. A thread can have only one tracer, so all such faults on a
//! container are rules of one worker.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use faultline_ledger::{ActiveFault, DesiredFault, Error};
use faultline_proto::definition::Effect;
use faultline_proto::{Counts, Definition};
use parking_lot::Mutex;

use super::container::{Container, ContainerShare};
use crate::clock;
use crate::worker::{RuleReport, RuleRequest, TracerRequest, Worker, WorkerRequest, tracer};

/// The tracer of each container, by the container's ID.
#[derive(Clone, Default)]
pub struct Tracers(Arc<Mutex<HashMap<String, Weak<Mutex<Tracer>>>>>);

struct Tracer {
    container: Container,
    /// It is started by the first request.
    worker: Option<Worker>,
    /// A tracer whose worker has failed is never used again, so that each of its faults shows the gap.
    has_failed: bool,
    /// These are in the order of their injection.
    rules: Vec<RuleRequest>,
}

impl Tracers {
    fn of(&self, container: &Container) -> Arc<Mutex<Tracer>> {
        let known = self.0.lock().get(container.id()).and_then(Weak::upgrade);
        known
            .filter(|tracer| !tracer.lock().has_failed)
            .unwrap_or_else(|| {
                let tracer = Arc::new(Mutex::new(Tracer {
                    container: container.clone(),
                    worker: None,
                    has_failed: false,
                    rules: Vec::new(),
                }));
                let mut all = self.0.lock();
                all.retain(|_, tracer| tracer.strong_count() > 0);
                all.insert(container.id().into(), Arc::downgrade(&tracer));
                tracer
            })
    }

    /// Removes the inert clock stubs that a killed worker has left in a container.
    pub fn sweep(&self, container: &Container) {
        match self.of(container).lock().call(true) {
            Ok(_) | Err(Error::ContainerStopped) => {}
            Err(error) => {
                tracing::warn!(container = container.id(), %error, "cannot sweep a container")
            }
        }
    }
}

impl Tracer {
    fn call(&mut self, sweeps: bool) -> Result<Vec<RuleReport>, Error> {
        let result = self.exchange(sweeps);
        if result.is_err() {
            self.has_failed = true;
            self.worker = None;
        }
        result
    }

    fn exchange(&mut self, sweeps: bool) -> Result<Vec<RuleReport>, Error> {
        self.container.check(self.container.id())?;
        if self.has_failed {
            return Err(Error::Unsupported(
                "the container's tracer has stopped".into(),
            ));
        }
        let last_end = self
            .rules
            .iter()
            .map(RuleRequest::until)
            .fold(clock::now(), Ord::max);
        let request = WorkerRequest {
            tracer: Some(TracerRequest {
                container_id: self.container.id().into(),
                rules: self.rules.clone(),
                sweeps,
            }),
            ..WorkerRequest::new(None, clock::plus(last_end, tracer::LINGER))
        };
        let report = match &self.worker {
            Some(worker) => worker.call(&request),
            None => self
                .worker
                .insert(self.container.start_worker(request)?)
                .receive(),
        };
        report.map(|report| report.rules)
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            worker.finish();
        }
    }
}

pub struct Fault {
    tracers: Tracers,
    tracer: Arc<Mutex<Tracer>>,
    report: RuleReport,
    _share: ContainerShare,
}

/// Returns the container of an effect that needs a tracer.
pub fn container_id(effect: &Effect) -> Result<&str, Error> {
    match effect {
        Effect::Freeze(freeze) => Ok(&freeze.container_id),
        Effect::Time(skew) => Ok(&skew.container_id),
        Effect::Io(fault) => Ok(&fault.container_id),
        _ => Err(Error::Malformed("change of kind")),
    }
}

pub fn inject(
    tracers: &Tracers,
    container: &Container,
    share: ContainerShare,
    desired: &DesiredFault,
) -> Result<Fault, Error> {
    let mut fault = Fault {
        tracers: tracers.clone(),
        tracer: tracers.of(container),
        report: RuleReport {
            id: fastrand::u64(..),
            ..RuleReport::default()
        },
        _share: share,
    };
    fault.converge(desired)?;
    Ok(fault)
}

impl Fault {
    fn keep_report(&mut self, reports: Vec<RuleReport>) {
        if let Some(report) = reports
            .into_iter()
            .find(|report| report.id == self.report.id)
        {
            self.report = report;
        }
    }

    fn withdraw(&mut self) {
        let id = self.report.id;
        let mut tracer = self.tracer.lock();
        let Some(rule) = tracer.rules.extract_if(.., |rule| rule.id == id).next() else {
            return;
        };
        let result = tracer.call(false);
        let container = tracer.container.clone();
        drop(tracer);
        match result {
            Ok(reports) => self.keep_report(reports),
            Err(_) if matches!(rule.effect(), Some(Effect::Time(_))) => {
                self.tracers.sweep(&container)
            }
            Err(_) => {}
        }
    }
}

impl ActiveFault for Fault {
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error> {
        let rule = RuleRequest {
            id: self.report.id,
            definition: Some(Definition {
                effect: Some(desired.effect.clone()),
                deadline: Some(desired.until.0),
                ..Definition::default()
            }),
        };
        let mut tracer = self.tracer.lock();
        tracer.container.check(container_id(desired.effect)?)?;
        match tracer.rules.iter_mut().find(|known| known.id == rule.id) {
            Some(known) => *known = rule,
            None => tracer.rules.push(rule),
        }
        let reports = tracer.call(false)?;
        drop(tracer);
        self.keep_report(reports);
        match &*self.report.error {
            "" => Ok(()),
            error => Err(Error::Unsupported(error.into())),
        }
    }

    fn counts(&self) -> Counts {
        Counts {
            hit_operations: self.report.hits,
            ..Counts::default()
        }
    }

    fn caveat(&self) -> String {
        self.report.caveats.join("\n")
    }

    fn recover(mut self: Box<Self>) -> Counts {
        self.withdraw();
        self.counts()
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.withdraw();
    }
}
