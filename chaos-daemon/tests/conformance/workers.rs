//! Checks that the faults that run in a worker start and end, on cgroup v2 and on each kernel. The
//! end-to-end tests cover what those faults do.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;
use std::{fs, thread};

use faultline_proto::definition::Effect;
use faultline_proto::dns_fault::Answer;
use faultline_proto::fault_report::State;
use faultline_proto::{CpuStress, DnsFault, HttpEdit, HttpFault, HttpMatch, Stress};

use crate::rig::*;

#[track_caller]
fn inject(rig: &Rig, effect: Effect) {
    let mut fault = rig.fault("worker", on_all(Direction::Out, loss(1.0)));
    fault.definition.as_mut().unwrap().effect = Some(effect);
    let report = rig.daemon.sync(vec![fault]).remove(0);
    assert_eq!(report.state(), State::Held, "{report:?}");
}

#[test]
fn stress_is_charged_to_the_containers_cgroup_and_leaves_when_the_container_stops() {
    let mut rig = Rig::new();
    let cgroup = rig.pod.cgroup.clone();
    let read = |file| fs::read_to_string(cgroup.join(file)).unwrap();
    let used = || {
        read("cpu.stat")
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1e6
    };
    let cpu = Some(CpuStress {
        workers: 1,
        percent: 30,
    });
    inject(
        &rig,
        Effect::Stress(Stress {
            container_id: rig.pod.uid.repeat(2),
            cpu,
            ..Stress::default()
        }),
    );
    thread::sleep(Duration::from_secs(1));
    let before = used();
    thread::sleep(Duration::from_secs(2));
    let percent = (used() - before) / 2.0 * 100.0;
    assert!((20.0..40.0).contains(&percent), "{percent}%");
    rig.pod.restart(|| {
        let is_empty = || {
            thread::sleep(Duration::from_millis(50));
            read("cgroup.procs").is_empty()
        };
        assert!((0..100).any(|_| is_empty()));
    });
}

#[test]
fn dns_and_http_are_redirected_on_both_families_and_leave_nothing() {
    let rig = Rig::new();
    let before = rig.pod.state();
    inject(
        &rig,
        Effect::Dns(DnsFault {
            patterns: Vec::new(),
            answer: Some(Answer::ResponseCode(5)),
        }),
    );
    for peer in PEER {
        let socket = rig.pod.inside(|| UdpSocket::bind("[::]:0").unwrap());
        socket
            .set_read_timeout(Some(Duration::from_secs(5)))
            .unwrap();
        let mut reply = [0; 512];
        socket
            .send_to(
                b"id\x01\0\0\x01\0\0\0\0\0\0\x01a\0\0\x01\0\x01",
                peer.replace("7000", "53"),
            )
            .unwrap();
        assert_eq!(socket.recv_from(&mut reply).unwrap().1.port(), 53);
        assert_eq!((&reply[..2], reply[3] & 0xf), (&b"id"[..], 5));
    }
    rig.daemon.sync(Vec::new());

    let when = HttpMatch {
        probability: 1.0,
        ..HttpMatch::default()
    };
    let edit = HttpEdit {
        code: 418,
        ..HttpEdit::default()
    };
    inject(
        &rig,
        Effect::Http(HttpFault {
            port: 80,
            on_response: true,
            when: Some(when),
            edit: Some(edit),
            ..HttpFault::default()
        }),
    );
    let server = rig
        .peer
        .inside(|| std::net::TcpListener::bind("[::]:80").unwrap());
    for peer in PEER {
        let mut client = rig
            .pod
            .inside(|| TcpStream::connect(peer.replace("7000", "80")).unwrap());
        let mut bytes = [0; 12];
        client.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let mut accepted = server.accept().unwrap().0;
        accepted.read_exact(&mut bytes).unwrap();
        accepted
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        client.read_exact(&mut bytes).unwrap();
        assert_eq!(&bytes, b"HTTP/1.1 418");
    }
    rig.daemon.sync(Vec::new());
    assert_eq!(rig.pod.state(), before);
}
