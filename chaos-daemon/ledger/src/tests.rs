//! Checks the ledger's decisions against a fake kernel.

use faultline_proto::definition::Effect;
use faultline_proto::fault_report::State;
use faultline_proto::{ContainerKill, Counts, Definition, Fault, NetworkFault};

use parking_lot::Mutex;

use super::*;

const SECOND: u64 = 1_000_000_000;

/// Stands in for the kernel, and logs what is asked of it.
#[derive(Clone, Default)]
struct FakeKernel(Arc<Mutex<Vec<String>>>);

impl FakeKernel {
    fn log(&self, what: &str, desired: &DesiredFault) {
        self.0
            .lock()
            .push(format!("{what} until {}", desired.until.0 / SECOND));
    }
}

impl Injector for FakeKernel {
    fn round(&self) -> impl Batch {
        self.clone()
    }
}

impl Batch for FakeKernel {
    fn inject(&self, desired: &DesiredFault) -> Result<Option<Box<dyn ActiveFault>>, Error> {
        self.log("inject", desired);
        match (desired.pod_uid, desired.effect) {
            ("broken", _) => Err(Error::UnknownEffect),
            (_, Effect::ContainerKill(_)) => Ok(None),
            _ => Ok(Some(Box::new(self.clone()))),
        }
    }
}

impl ActiveFault for FakeKernel {
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error> {
        self.log("converge", desired);
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts {
            matched_packets: 1,
            ..Counts::default()
        }
    }

    fn recover(self: Box<Self>) -> Counts {
        self.0.lock().push("recover".into());
        Counts {
            matched_packets: 2,
            ..Counts::default()
        }
    }
}

struct Node {
    ledger: Ledger<FakeKernel>,
    sequence: u64,
}

impl Node {
    fn new() -> Self {
        Self {
            ledger: Ledger::new(FakeKernel::default(), 7),
            sequence: 0,
        }
    }

    fn request(&mut self, lease_end: u64, faults: Vec<Fault>) -> SyncRequest {
        self.sequence += 1;
        SyncRequest {
            incarnation: self.ledger.incarnation,
            epoch: 5,
            sequence: self.sequence,
            lease_end: lease_end * SECOND,
            faults,
            ..SyncRequest::default()
        }
    }

    fn deliver(&mut self, now: u64, request: SyncRequest) -> SyncReply {
        self.ledger.sync(request, || BootTime(now * SECOND))
    }

    fn sync(&mut self, now: u64, lease_end: u64, faults: Vec<Fault>) -> Vec<State> {
        let request = self.request(lease_end, faults);
        self.deliver(now, request)
            .faults
            .iter()
            .map(faultline_proto::FaultReport::state)
            .collect()
    }

    fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.ledger.injector.0.lock())
    }
}

fn fault(change: impl FnOnce(&mut Definition)) -> Vec<Fault> {
    let effect = Some(Effect::Network(NetworkFault::default()));
    let mut definition = Definition {
        pod_uid: "pod".into(),
        effect,
        ..Definition::default()
    };
    change(&mut definition);
    vec![Fault {
        id: "f".into(),
        revision: 1,
        definition: Some(definition),
    }]
}

fn by_id() -> Vec<Fault> {
    vec![Fault {
        id: "f".into(),
        revision: 1,
        definition: None,
    }]
}

#[test]
fn applies_renews_and_recovers_the_difference() {
    let mut node = Node::new();
    assert_eq!(node.sync(0, 60, fault(|_| ())), [State::Held]);
    assert_eq!(node.sync(0, 60, by_id()), [State::Held]);
    assert_eq!(node.sync(15, 75, by_id()), [State::Held]);
    assert_eq!(node.sync(16, 75, vec![]), [State::Ended]);
    assert_eq!(node.sync(17, 75, vec![]), []);
    assert_eq!(
        node.calls(),
        ["inject until 60", "converge until 75", "recover"]
    );
}

#[test]
fn recovery_goes_before_injection() {
    let mut node = Node::new();
    node.sync(0, 60, fault(|_| ()));
    let mut other = fault(|definition| definition.pod_uid = "another".into());
    other[0].id = "a".into();
    node.sync(1, 61, other);
    assert_eq!(
        node.calls(),
        ["inject until 60", "recover", "inject until 61"]
    );
}

#[test]
fn the_sooner_of_deadline_and_lease_ends_a_fault() {
    for (deadline, end) in [(10, 10), (90, 60)] {
        let mut node = Node::new();
        node.sync(
            0,
            60,
            fault(|definition| definition.deadline = Some(deadline * SECOND)),
        );
        node.ledger.reap(BootTime(end * SECOND - 1));
        assert_eq!(node.calls(), [format!("inject until {end}")]);
        node.ledger.reap(BootTime(end * SECOND));
        assert_eq!(node.calls(), ["recover"]);
        node.sync(end, 99, vec![]);
        let expected = Totals {
            lease_expiries: (end < deadline).into(),
            matched_packets: 2,
            ..Totals::default()
        };
        assert_eq!(node.ledger.totals(), expected);
    }
}

#[test]
fn a_late_replayed_or_deposed_request_cannot_bring_a_fault_back() {
    let mut node = Node::new();
    let old = node.request(60, fault(|_| ()));
    node.sync(1, 60, vec![]);
    for (request, verdict) in [
        (old.clone(), Verdict::Superseded),
        (
            SyncRequest {
                sequence: 2,
                ..old.clone()
            },
            Verdict::Superseded,
        ),
        (
            SyncRequest {
                epoch: 4,
                sequence: 99,
                ..old.clone()
            },
            Verdict::Superseded,
        ),
        (
            SyncRequest {
                incarnation: 0,
                sequence: 99,
                ..old.clone()
            },
            Verdict::OtherIncarnation,
        ),
    ] {
        assert_eq!(node.deliver(2, request).verdict(), verdict);
    }
    let past_its_lease = node.deliver(60, SyncRequest { sequence: 3, ..old });
    assert_eq!(past_its_lease.faults[0].state(), State::Lapsed);
    assert_eq!(node.calls(), [""; 0]);
}

#[test]
fn a_new_leader_starts_its_own_sequence() {
    let mut node = Node::new();
    node.sequence = 40;
    node.sync(0, 60, vec![]);
    let request = SyncRequest {
        epoch: 6,
        sequence: 1,
        ..node.request(60, vec![])
    };
    assert_eq!(node.deliver(1, request).verdict(), Verdict::Applied);
}

#[test]
fn a_kill_strikes_once_however_often_it_is_sent() {
    let kill = || {
        fault(|definition| {
            definition.effect = Some(Effect::ContainerKill(ContainerKill::default()))
        })
    };
    let mut node = Node::new();
    node.sync(0, 60, kill());
    node.ledger.reap(BootTime(70 * SECOND));
    assert_eq!(node.sync(80, 140, kill()), [State::Held]);
    assert_eq!(node.calls(), ["inject until 60"]);
}

#[test]
fn a_failed_fault_is_reported_and_tried_again() {
    let mut node = Node::new();
    assert_eq!(
        node.sync(
            0,
            60,
            fault(|definition| definition.pod_uid = "broken".into())
        ),
        [State::Failed]
    );
    assert_eq!(node.sync(2, 60, by_id()), [State::Failed]);
    assert_eq!(node.calls().len(), 2);
}

#[test]
fn an_unknown_id_is_left_out_of_the_reply() {
    assert_eq!(Node::new().sync(0, 60, by_id()), []);
}

#[test]
fn counts_carry_on_from_the_definition_and_across_a_lapse() {
    let mut node = Node::new();
    let counts = Some(Counts {
        matched_packets: 100,
        ..Counts::default()
    });
    node.sync(0, 60, fault(|definition| definition.counts = counts));
    node.ledger.reap(BootTime(60 * SECOND));
    let request = node.request(130, fault(|definition| definition.counts = counts));
    assert_eq!(
        node.deliver(70, request).faults[0]
            .counts
            .unwrap()
            .matched_packets,
        103
    );
}

#[test]
fn a_renewal_that_comes_too_late_counts_as_another_injection() {
    let mut node = Node::new();
    node.sync(0, 60, fault(|_| ()));
    for (now, injections) in [(59, 1), (119, 2)] {
        let request = node.request(now + 60, by_id());
        assert_eq!(
            node.deliver(now, request).faults[0]
                .counts
                .unwrap()
                .injections,
            injections
        );
    }
}

#[test]
fn the_released_names_still_name_the_same_items() {
    fn inject(round: &impl Round, order: &Order) -> Option<Box<dyn Holding>> {
        round.inject(order).unwrap()
    }
    let desired = DesiredFault {
        id: "f",
        pod_uid: "pod",
        effect: &Effect::Network(NetworkFault::default()),
        sets: &AddressSets::new(),
        until: BootTime(SECOND),
    };
    let active: Option<Box<dyn ActiveFault>> = inject(&FakeKernel::default().round(), &desired);
    assert!(active.is_some());
}
