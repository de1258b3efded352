//! Which clients the daemon accepts, and what it refuses to touch.

use faultline_proto::definition::Effect;
use faultline_proto::fault_report::State;
use faultline_proto::{ContainerKill, SyncRequest};

use crate::rig::*;

#[test]
fn only_the_controller_is_obeyed() {
    let rig = Rig::new();
    let request = rig.daemon.request(
        60,
        vec![rig.fault("cut", on_all(Direction::Out, loss(1.0)))],
    );
    for client in [
        Client::PlainText,
        Client::NoCertificate,
        Client::OtherAuthority,
        Client::OtherDaemon,
        Client::OtherName,
    ] {
        assert!(
            rig.daemon.call(client, request.clone()).is_err(),
            "{client:?}"
        );
    }
    let misdirected = rig.daemon.call(
        Client::Controller,
        SyncRequest {
            node: "other".into(),
            ..request.clone()
        },
    );
    assert!(
        misdirected
            .unwrap_err()
            .contains("this daemon is on node test")
    );
    rig.assert_delays(PEER[0], 0, 0);

    rig.daemon.apply(request);
    assert!(rig.ping(PEER[0]).replies.is_empty());
}

#[test]
fn new_certificates_are_taken_up_with_no_restart_and_no_gap() {
    let mut rig = Rig::new();
    let cut = rig.fault("cut", on_all(Direction::Out, loss(1.0)));
    rig.daemon.sync(vec![cut.clone()]);
    rig.daemon.change_authority();
    assert!(rig.ping(PEER[0]).replies.is_empty());
    assert_eq!(rig.daemon.sync(vec![cut])[0].counts.unwrap().injections, 1);
}

#[test]
fn a_container_of_another_pod_is_not_killed() {
    let rig = Rig::new();
    let other = Pod::start();
    let kill = |id, pod: &Pod| {
        let mut fault = rig.fault(id, on_all(Direction::Out, loss(1.0)));
        let definition = fault.definition.as_mut().unwrap();
        definition.pod_uid.clone_from(&pod.uid);
        definition.effect = Some(Effect::ContainerKill(ContainerKill {
            container_id: other.uid.repeat(2),
        }));
        rig.daemon.sync(vec![fault]).remove(0).state()
    };
    assert_eq!(kill("misnamed", &rig.pod), State::TargetGone);
    assert_eq!(kill("named", &other), State::Held, "it was still running");
}

#[test]
fn the_nodes_own_network_and_unknown_pods_are_refused() {
    let rig = Rig::new();
    let on_host = Pod::start_here();
    for (pod_uid, cause) in [
        (on_host.uid.as_str(), "shares the node's network"),
        ("../../1", "no process on this node"),
        ("", "no process on this node"),
    ] {
        let mut fault = rig.fault("cut", on_all(Direction::Out, loss(1.0)));
        fault.definition.as_mut().unwrap().pod_uid = pod_uid.into();
        let report = rig.daemon.sync(vec![fault]).remove(0);
        assert!(
            report.state() == State::Failed && report.message.contains(cause),
            "{report:?}"
        );
    }
}

#[test]
fn a_kernel_that_can_shape_in_no_way_is_named_for_what_it_lacks() {
    let rig = Rig::with_flags(&["--network-backend=auto", "--without=tap,netem"]);
    let before = rig.pod.state();
    let report = rig
        .try_inject(&[Some(on_all(Direction::Out, delay(10)))])
        .remove(0);
    assert!(
        report.message.contains("CONFIG_NET_SCH_NETEM") && report.message.contains("CONFIG_TUN"),
        "{report:?}"
    );
    assert_eq!(rig.pod.state(), before);
}
