use faultline_api::testing::at;
use faultline_plan::faults::{NodeEffect, SharedEffect};
use faultline_proto::ContainerKill;
use faultline_proto::definition::Effect;

use faultline_proto::{Counts, NetworkFault};

use super::*;

const SECOND: u64 = 1_000_000_000;
/// The daemon's clock reading, in seconds, when the controller was elected. The tests give times in
/// seconds since that election.
const BOOT: u64 = 1000;

struct Fixture {
    session: NodeSession,
    start: Instant,
    incarnation: u64,
    /// The faults whose definitions the fake daemon has had.
    defined: BTreeSet<String>,
    protocol_version: u32,
    network: NetworkFault,
}

impl Fixture {
    fn new() -> Self {
        let start = Instant::now();
        Self {
            session: NodeSession::new(
                7,
                Duration::from_mins(1),
                Now {
                    monotonic: start,
                    wall: at(0),
                },
            ),
            start,
            incarnation: 1,
            defined: BTreeSet::new(),
            protocol_version: faultline_proto::PROTOCOL_VERSION,
            network: NetworkFault::default(),
        }
    }

    fn now(&self, second: u64) -> Now {
        Now {
            monotonic: self.start + Duration::from_secs(second),
            wall: at(second.cast_signed()),
        }
    }

    fn set_desired(&mut self, expires_at: Option<i64>) -> bool {
        let effect = NodeEffect {
            pod_uid: "pod".into(),
            effect: SharedEffect::new(Effect::Network(self.network.clone())),
            sets: BTreeMap::new(),
            expected: Vec::new(),
        };
        self.session.set_desired(
            "e",
            "shop",
            [(
                "pod".into(),
                NodeFault {
                    effect,
                    expires_at: expires_at.map(at),
                    counts: Counts::default(),
                },
            )]
            .into(),
        )
    }

    fn withdraw(&mut self) {
        assert!(self.session.set_desired("e", "shop", BTreeMap::new()));
    }

    /// Sends one request to a fake daemon, which holds every fault that the request lists.
    fn exchange(&mut self, second: u64) -> (SyncRequest, Result<Changed, String>) {
        let request = self.session.request(self.now(second), RequestSize::Large);
        let verdict = if request.incarnation == self.incarnation {
            Verdict::Applied
        } else {
            Verdict::OtherIncarnation
        };
        let held = |fault: &Fault| FaultReport {
            id: fault.id.clone(),
            revision: fault.revision,
            state: State::Held.into(),
            ..FaultReport::default()
        };
        self.defined.extend(
            request
                .faults
                .iter()
                .filter(|fault| fault.definition.is_some())
                .map(|fault| fault.id.clone()),
        );
        let faults = request
            .faults
            .iter()
            .filter(|fault| self.defined.contains(&fault.id))
            .map(held)
            .collect();
        let reply = SyncReply {
            verdict: verdict.into(),
            incarnation: self.incarnation,
            clock: (BOOT + second) * SECOND,
            faults,
            protocol_version: self.protocol_version,
        };
        (request, self.session.replied(reply, self.now(second)))
    }

    /// Syncs, with a handshake first if one is needed. Returns the request that was applied.
    fn sync(&mut self, second: u64) -> SyncRequest {
        let (request, _) = self.exchange(second);
        if self.session.next_request_in() == Some(Duration::ZERO) {
            self.exchange(second).0
        } else {
            request
        }
    }

    fn send_unanswered(&mut self, second: u64) -> SyncRequest {
        let request = self.session.request(self.now(second), RequestSize::Large);
        self.session.failed("silent".into());
        request
    }

    fn state(&self, second: u64) -> ObservedState {
        self.session.observe("e", "pod", self.now(second)).state
    }
}

#[test]
fn a_fault_is_defined_once_with_deadlines_on_the_daemons_clock() {
    let mut fixture = Fixture::new();
    assert!(fixture.set_desired(Some(100)) && !fixture.set_desired(Some(100)));
    assert_eq!(fixture.state(0), ObservedState::Pending);
    let first = fixture.sync(0);
    assert_eq!(
        first.faults[0].definition.as_ref().unwrap().deadline,
        Some((BOOT + 100) * SECOND)
    );
    assert_eq!((first.epoch, first.lease_end), (7, (BOOT + 60) * SECOND));
    assert_eq!(fixture.state(0), ObservedState::InForce(String::new()));

    let soon = fixture.sync(2);
    let later = fixture.sync(16);
    assert!(
        soon.faults[0].definition.is_none()
            && later.faults[0].definition.is_none()
            && later.sequence > soon.sequence
    );
    assert_eq!(
        (soon.lease_end, later.lease_end),
        (first.lease_end, (BOOT + 76) * SECOND)
    );

    assert!(fixture.set_desired(Some(200)));
    assert_eq!(
        fixture.sync(17).faults[0]
            .definition
            .as_ref()
            .unwrap()
            .deadline,
        Some((BOOT + 200) * SECOND)
    );
}

#[test]
fn a_withdrawn_fault_is_absent_only_once_the_node_says_so() {
    let mut fixture = Fixture::new();
    fixture.set_desired(None);
    fixture.sync(0);
    fixture.withdraw();
    assert_eq!(fixture.state(1), ObservedState::Pending);
    assert_eq!(fixture.exchange(1).1, Ok(Changed::For(["e".into()].into())));
    assert_eq!(
        (fixture.state(1), fixture.session.next_request_in()),
        (ObservedState::Absent, None)
    );
}

#[test]
fn a_silent_node_is_waited_for_until_a_lease_after_the_last_send() {
    let mut fixture = Fixture::new();
    fixture.set_desired(None);
    fixture.sync(100);
    assert_eq!(fixture.send_unanswered(102).faults.len(), 1);
    assert_eq!(
        fixture.send_unanswered(120),
        SyncRequest::default(),
        "only handshakes follow a failure"
    );
    assert_eq!(
        fixture.state(120),
        ObservedState::Unreachable("silent".into(), None)
    );
    fixture.withdraw();
    assert_eq!(
        fixture.state(166),
        ObservedState::Unreachable("silent".into(), Some(at(167)))
    );
    assert_eq!(fixture.state(167), ObservedState::Absent);
}

#[test]
fn a_fault_for_a_daemon_that_died_while_idle_was_never_sent() {
    let mut fixture = Fixture::new();
    fixture.sync(0);
    fixture.set_desired(None);
    fixture.send_unanswered(30);
    fixture.withdraw();
    assert_eq!(fixture.state(30), ObservedState::Absent);
}

#[test]
fn a_new_controller_assumes_that_its_predecessor_sent_everything() {
    let mut fixture = Fixture::new();
    fixture.send_unanswered(0);
    assert_eq!(
        fixture.state(64),
        ObservedState::Unreachable("silent".into(), Some(at(65)))
    );
    assert_eq!(fixture.state(65), ObservedState::Absent);
}

#[test]
fn a_restarted_daemon_is_a_gap_and_gets_the_definitions_again() {
    let mut fixture = Fixture::new();
    fixture.set_desired(None);
    fixture.sync(0);
    fixture.incarnation = 2;
    let error = fixture.exchange(2).1.unwrap_err();
    assert_eq!(fixture.session.failed(error), Changed::ForAll);
    assert_eq!(
        fixture.state(2),
        ObservedState::Unreachable("the daemon restarted".into(), None)
    );
    assert!(fixture.sync(2).faults[0].definition.is_some());
    assert_eq!(fixture.state(2), ObservedState::InForce(String::new()));
}

#[test]
fn large_definitions_go_a_few_at_a_time_after_small_ones_and_only_within_their_share() {
    let mut fixture = Fixture::new();
    let container_id = "x".repeat(1_300_000);
    let effect = SharedEffect::new(Effect::ContainerKill(ContainerKill { container_id }));
    let effect = NodeEffect {
        pod_uid: String::new(),
        effect,
        sets: BTreeMap::new(),
        expected: Vec::new(),
    };
    let fault = NodeFault {
        effect,
        expires_at: None,
        counts: Counts::default(),
    };
    let faults = (10..37).map(|pod| (pod.to_string(), fault.clone()));
    fixture.session.set_desired("a", "other", faults.collect());
    fixture.set_desired(None);
    let mut requests = 0;
    while requests == 0 || fixture.session.has_unsent_definitions() {
        let request = fixture.session.request(fixture.now(0), RequestSize::Small);
        assert!(prost::Message::encoded_len(&request) < 128 << 10);
        assert!(prost::Message::encoded_len(&fixture.sync(0)) < 3 << 20);
        assert_eq!(fixture.state(0), ObservedState::InForce(String::new()));
        requests += 1;
        assert!(requests <= 25);
    }
    let state = |pod| fixture.session.observe("a", pod, fixture.now(0)).state;
    assert_eq!(state("34"), ObservedState::InForce(String::new()));
    assert_eq!(state("35"), ObservedState::Failed(OVER_SHARE.into()));
}

#[test]
fn a_fault_that_is_still_ending_is_not_recovered() {
    let mut fixture = Fixture::new();
    fixture.set_desired(None);
    fixture.sync(0);
    fixture.withdraw();
    fixture.session.request(fixture.now(1), RequestSize::Small);
    let ending = FaultReport {
        id: "e/pod".into(),
        state: State::Ending.into(),
        ..FaultReport::default()
    };
    let reply = SyncReply {
        verdict: Verdict::Applied.into(),
        incarnation: 1,
        clock: BOOT * SECOND,
        faults: vec![ending],
        ..SyncReply::default()
    };
    fixture.session.replied(reply, fixture.now(1)).unwrap();
    assert_eq!(fixture.state(1), ObservedState::Pending);
    assert_eq!(fixture.session.next_request_in(), Some(BACKLOG_INTERVAL));
    assert_eq!(fixture.exchange(2).1, Ok(Changed::For(["e".into()].into())));
    assert_eq!(fixture.state(2), ObservedState::Absent);
}

#[test]
fn a_fault_that_an_older_daemon_would_misread_waits_for_a_newer_one() {
    let mut fixture = Fixture::new();
    fixture.protocol_version = 0;
    fixture.sync(0);
    fixture.network.reject = true;
    fixture.set_desired(None);
    let (request, changed) = fixture.exchange(1);
    assert_eq!(
        (request.faults, changed),
        (vec![], Ok(Changed::For(["e".into()].into())))
    );
    assert!(
        matches!(fixture.state(1), ObservedState::Failed(why) if why.contains("partitionBehavior"))
    );

    fixture.protocol_version = 1;
    fixture.session.reconnected();
    fixture.sync(2);
    assert_eq!(fixture.state(2), ObservedState::InForce(String::new()));
}

#[test]
fn an_older_daemon_gets_no_rule_that_is_only_for_some_pods() {
    for (protocol_version, count) in [(0, 1), (1, 2)] {
        let mut fixture = Fixture::new();
        fixture.protocol_version = protocol_version;
        let rule = |is_behind_service| faultline_proto::Rule {
            is_behind_service,
            ..Default::default()
        };
        fixture.network.egress = vec![rule(false), rule(true)];
        fixture.set_desired(None);
        let effect = fixture.sync(0).faults.remove(0).definition.unwrap().effect;
        assert!(matches!(effect, Some(Effect::Network(fault)) if fault.egress.len() == count));
    }
}
