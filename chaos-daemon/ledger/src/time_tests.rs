//! Checks how the ledger divides its time, on a node where work is slow.

use faultline_proto::definition::Effect;
use faultline_proto::fault_report::State;
use faultline_proto::{Counts, Definition, Fault, FaultReport, NetworkFault};
use parking_lot::Mutex;

use super::*;

const MILLISECOND: u64 = 1_000_000;

/// A clock in milliseconds. Each call to the kernel takes 100, and each drain 1,500.
#[derive(Clone, Default)]
struct SlowNode(Arc<Mutex<u64>>);

struct SlowFault {
    node: SlowNode,
    drained_at: Option<u64>,
}

impl SlowNode {
    fn spend(&self, milliseconds: u64) -> u64 {
        let mut now = self.0.lock();
        *now += milliseconds;
        *now
    }
}

impl Injector for SlowNode {
    fn now(&self) -> Option<BootTime> {
        Some(BootTime(self.spend(0) * MILLISECOND))
    }

    fn round(&self) -> impl Batch {
        self.clone()
    }
}

impl Batch for SlowNode {
    fn inject(&self, _: &DesiredFault) -> Result<Option<Box<dyn ActiveFault>>, Error> {
        self.spend(100);
        Ok(Some(Box::new(SlowFault {
            node: self.clone(),
            drained_at: None,
        })))
    }
}

impl ActiveFault for SlowFault {
    fn converge(&mut self, _: &DesiredFault) -> Result<(), Error> {
        self.node.spend(100);
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts::default()
    }

    fn drain(&mut self, wait: Duration) -> bool {
        let now = self.node.spend(0);
        let left = self
            .drained_at
            .get_or_insert(now + 1500)
            .saturating_sub(now);
        let wait = wait.as_millis().try_into().unwrap();
        self.node.spend(left.min(wait));
        left <= wait
    }

    fn recover(mut self: Box<Self>) -> Counts {
        self.drain(Duration::from_secs(2));
        Counts::default()
    }
}

/// Lists `stacked` faults of tenant a on one pod, and one of tenant b on another.
/// Returns the reports, with b's last, and how many milliseconds the request took.
fn sync(
    ledger: &mut Ledger<SlowNode>,
    stacked: usize,
    budget: u64,
    lease_end: u64,
) -> (Vec<FaultReport>, u64) {
    let fault = |tenant: &str, number| Fault {
        id: format!("{tenant}{number}"),
        revision: 1,
        definition: (!ledger.entries.contains_key(&format!("{tenant}{number}"))).then(|| {
            Definition {
                tenant: tenant.into(),
                pod_uid: tenant.into(),
                effect: Some(Effect::Network(NetworkFault::default())),
                ..Definition::default()
            }
        }),
    };
    let request = SyncRequest {
        incarnation: 1,
        sequence: ledger.fence.1 + 1,
        lease_end: lease_end * MILLISECOND,
        time_budget: budget * MILLISECOND,
        faults: (0..stacked)
            .map(|number| fault("a", number))
            .chain([fault("b", 0)])
            .collect(),
        ..SyncRequest::default()
    };
    let node = ledger.injector.clone();
    let start = node.spend(0);
    let mut reports = ledger.sync(request, || node.now().unwrap()).faults;
    reports.sort_by(|a, b| a.id.cmp(&b.id));
    (reports, node.spend(0) - start)
}

fn count(reports: &[FaultReport], state: State) -> usize {
    reports
        .iter()
        .filter(|report| report.state() == state)
        .count()
}

#[test]
fn one_tenants_backlog_delays_neither_the_reply_nor_another_tenant() {
    let mut ledger = Ledger::new(SlowNode::default(), 1);
    let (reports, took) = sync(&mut ledger, 64, 250, 100_000);
    assert_eq!(
        (reports[64].state(), count(&reports, State::Pending), took),
        (State::Held, 62, 300)
    );
    assert_eq!(count(&sync(&mut ledger, 64, 0, 100_000).0, State::Held), 65);

    let (reports, took) = sync(&mut ledger, 0, 250, 200_000);
    assert_eq!(
        (reports[64].state(), count(&reports, State::Ending), took),
        (State::Held, 64, 200)
    );
    ledger.injector.spend(1500);
    assert_eq!(
        count(&sync(&mut ledger, 0, 250, 200_000).0, State::Ended),
        64
    );
}

#[test]
fn with_no_budget_stacked_faults_drain_together_before_the_reply() {
    let mut ledger = Ledger::new(SlowNode::default(), 1);
    sync(&mut ledger, 64, 0, 100_000);
    let (reports, took) = sync(&mut ledger, 0, 0, 100_000);
    assert!(
        count(&reports, State::Ended) == 64 && took <= 1600,
        "{took} ms"
    );
}

#[test]
fn a_fault_that_lapses_while_it_waits_for_its_renewal_shows_the_gap() {
    let mut ledger = Ledger::new(SlowNode::default(), 1);
    sync(&mut ledger, 4, 0, 750);
    let (reports, _) = sync(&mut ledger, 4, 300, 100_000);
    let found: Vec<_> = reports
        .iter()
        .map(|report| (report.state(), report.counts.unwrap().injections))
        .collect();
    let held = |injections| (State::Held, injections);
    assert_eq!(
        found,
        [
            held(1),
            held(2),
            (State::Lapsed, 1),
            (State::Lapsed, 1),
            held(1)
        ]
    );
}
