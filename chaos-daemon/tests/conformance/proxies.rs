//! How an HTTP fault treats connections: those from before it, too many, and those open at its end.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use faultline_proto::definition::Effect;
use faultline_proto::{FaultReport, HttpFault};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use crate::rig::proxy::*;
use crate::rig::*;

fn open(rig: &Rig, listener: &TcpListener, family: usize) -> (TcpStream, TcpStream) {
    let client = rig.pod.connect(peer(family, 80)).unwrap();
    (client, patient(listener.accept().unwrap().0))
}

fn escaping(reports: &[FaultReport]) -> u32 {
    reports[0].counts.unwrap().escaping_connections
}

#[test]
fn earlier_connections_are_counted_until_they_close_or_are_reset() {
    let rig = Rig::new();
    let listener = rig.peer.listen(80);
    let keep = [Effect::Http(teapot("/hit"))];
    let reset = [Effect::Http(HttpFault {
        reset_existing: true,
        ..teapot("/hit")
    })];
    for pod in [&rig.pod, &rig.peer] {
        let mut earlier = Vec::from([0, 1, 1].map(|family| open(&rig, &listener, family)));
        assert_eq!(escaping(&rig.inject_effects(pod, &keep)), 3);
        let (client, server) = open(&rig, &listener, 0);
        assert_only_hit_is_faulted(&client, &server);
        earlier.pop();
        assert_eq!(escaping(&rig.inject_effects(pod, &keep)), 2);

        let reports = rig.inject_effects(pod, &reset);
        assert_eq!((escaping(&reports), &*reports[0].message), (0, ""));
        for mut end in earlier.into_iter().flat_map(<[TcpStream; 2]>::from) {
            let error = end.read(&mut [0]).unwrap_err().kind();
            assert!(
                [ErrorKind::ConnectionReset, ErrorKind::ConnectionAborted].contains(&error),
                "{error}"
            );
        }
        assert_only_hit_is_faulted(&client, &server);
        rig.inject_effects(pod, &[]);
    }
}

#[test]
fn a_server_sees_the_clients_address_and_port_even_if_the_client_reuses_them() {
    let rig = Rig::new();
    let listener = rig.peer.listen(80);
    let before = rig.peer.state();
    for stacked in [1, 2, 0] {
        rig.inject_effects(&rig.peer, &vec![Effect::Http(teapot("/hit")); stacked]);
        let source: SocketAddr = "10.9.0.1:5555".parse().unwrap();
        for _ in 0..5 {
            let client = rig
                .pod
                .inside(|| Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
            client.set_reuse_address(true).unwrap();
            client.bind(&source.into()).unwrap();
            client
                .connect_timeout(&peer(0, 80).into(), PATIENCE)
                .unwrap();
            let (server, seen) = listener.accept().unwrap();
            assert_eq!(
                SocketAddr::new(seen.ip().to_canonical(), seen.port()),
                source
            );
            drop(server);
            assert_eq!(patient(client.into()).read(&mut [0]).unwrap(), 0);
            thread::sleep(Duration::from_millis(50));
        }
    }
    assert_eq!(rig.peer.state(), before);
}

#[test]
fn a_request_in_flight_at_the_deadline_finishes_and_then_nothing_is_left() {
    let rig = Rig::new();
    let listener = rig.peer.listen(80);
    let before = rig.peer.state();
    let fault = fault_on(&rig.peer, 0, Effect::Http(teapot("/hit")));
    rig.daemon.apply(rig.daemon.request(3, vec![fault]));
    let (client, server) = open(&rig, &listener, 0);
    assert_only_hit_is_faulted(&client, &server);
    send_get(&client, "/slow").unwrap();
    read_head(&server).unwrap();
    thread::sleep(Duration::from_secs(5));

    let (later, direct) = open(&rig, &listener, 0);
    send_get(&later, "/hit").unwrap();
    assert_eq!(read_head(&direct).unwrap(), "GET /hit HTTP/1.1");
    send_ok(&server);
    assert_eq!(read_head(&client).unwrap(), "HTTP/1.1 204 No Content");
    let is_clean = |_| {
        thread::sleep(Duration::from_millis(100));
        rig.peer.state() == before
    };
    assert!((0..30).any(is_clean), "{}", rig.peer.state());
}

#[test]
fn a_full_proxy_lets_new_connections_go_direct_and_says_so() {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit).unwrap();
    let rig = Rig::new();
    let listener = rig.peer.listen(80);
    let fault = [Effect::Http(teapot("/hit"))];
    rig.inject_effects(&rig.peer, &fault);
    let connect = |_| {
        let client = TcpStream::connect_timeout(&peer(0, 80), PATIENCE).unwrap();
        (client, listener.accept().unwrap().0)
    };
    let held: Vec<_> = rig.pod.inside(|| (0..4100).map(connect).collect());
    let message = rig.inject_effects(&rig.peer, &fault).remove(0).message;
    assert!(message.contains("went straight to the server"), "{message}");

    // The clients give up, and each server hears of it.
    for (client, server) in held {
        drop(client);
        assert_eq!(patient(server).read(&mut [0]).unwrap(), 0);
    }
    rig.inject_effects(&rig.peer, &fault);
    let (client, server) = open(&rig, &listener, 0);
    assert_only_hit_is_faulted(&client, &server);
}
