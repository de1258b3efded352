//! Faults under stand-ins for Istio and for eBPF data planes. Each stand-in does to a pod's packets
//! what the real thing does, with rules and sockets of the test's own.

use std::net::{SocketAddr, UdpSocket};

use faultline_proto::definition::Effect;
use nix::sys::signal::Signal;
use socket2::{Domain, SockRef, Socket, Type};

use crate::rig::proxy::*;
use crate::rig::*;

const MESH_MARK: u32 = 1337;

fn add_rules(pod: &Pod, chains: &[(&str, &str)]) {
    pod.run("nft add table ip mesh");
    for (number, (hook, rule)) in chains.iter().enumerate() {
        pod.run(&format!(
            "nft add chain ip mesh c{number} {{ type {hook} ; {rule} ; }}"
        ));
    }
}

fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut buffer = [0; 512];
    let (length, source) = socket.recv_from(&mut buffer).unwrap();
    (buffer[..length].into(), source)
}

#[test]
fn under_dns_capture_only_the_named_fails_and_nothing_outlives_a_killed_daemon() {
    let mut rig = Rig::new();
    add_rules(
        &rig.pod,
        &[
            (
                "filter hook output priority raw",
                "meta mark 1337 udp dport 53 ct zone set 1",
            ),
            (
                "filter hook prerouting priority raw",
                "meta mark != 1337 udp sport 53 ct zone set 1",
            ),
            (
                "nat hook output priority -100",
                "meta mark != 1337 udp dport 53 redirect to :15053",
            ),
        ],
    );
    let address = peer(0, 53);
    let server = rig.peer.bind_udp(&address.to_string());
    let forwarder = rig.pod.bind_udp("127.0.0.1:15053");
    let [application, upstream] = [(); 2].map(|()| rig.pod.bind_udp("0.0.0.0:0"));
    SockRef::from(&upstream).set_mark(MESH_MARK).unwrap();
    // Returns the response code. The server sends each query back, which reads as 0.
    let resolve = |name: &str, reaches_server: bool| {
        application.send_to(&query(name), address).unwrap();
        let (captured, client) = receive(&forwarder);
        upstream.send_to(&captured, address).unwrap();
        if reaches_server {
            let (arrived, source) = receive(&server);
            server.send_to(&arrived, source).unwrap();
        }
        let (reply, source) = receive(&upstream);
        assert_eq!(source, address);
        forwarder.send_to(&reply, client).unwrap();
        receive(&application).0[3] & 0xf
    };

    rig.inject_effects(&rig.pod, &[bad_name()]);
    for _ in 0..2 {
        assert_eq!([resolve("bad", false), resolve("good", true)], [REFUSED, 0]);
    }
    let message = rig
        .inject_effects(&rig.pod, &[bad_name()])
        .remove(0)
        .message;
    assert!(message.contains("DNS capture"), "{message}");
    rig.daemon.end(Signal::SIGKILL);
    let has_ended = |_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        !rig.pod.state().contains("faultline")
    };
    assert!((0..100).any(has_ended));
    assert_eq!([resolve("bad", true), resolve("good", true)], [0, 0]);
}

#[test]
fn behind_ztunnel_a_server_is_faulted_and_still_sees_its_client() {
    let rig = Rig::new();
    add_rules(
        &rig.peer,
        &[
            (
                "filter hook prerouting priority mangle",
                "meta mark & 0xfff == 1337 ct mark set 0x111",
            ),
            (
                "route hook output priority mangle",
                "ct mark & 0xfff == 0x111 meta mark set ct mark",
            ),
            (
                "nat hook output priority -100",
                "ip daddr != 127.0.0.1 oif != lo meta mark & 0xfff != 1337 meta mark & 0xfff != 0x111 meta l4proto tcp redirect to :15001",
            ),
        ],
    );
    rig.peer.run("ip rule add fwmark 0x111/0xfff lookup 100");
    rig.peer
        .run("ip route add local 0.0.0.0/0 dev lo table 100");
    let listener = rig.peer.listen(80);
    for stacked in [1, 2] {
        rig.inject_effects(&rig.peer, &vec![Effect::Http(teapot("/hit")); stacked]);
        // ztunnel dials the application from inside its pod, under the address of the real client.
        let client: SocketAddr = "10.9.0.1:0".parse().unwrap();
        let ztunnel = rig
            .peer
            .inside(|| Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
        ztunnel.set_mark(MESH_MARK).unwrap();
        ztunnel.set_ip_transparent_v4(true).unwrap();
        ztunnel.bind(&client.into()).unwrap();
        ztunnel
            .connect_timeout(&peer(0, 80).into(), PATIENCE)
            .unwrap();
        let (server, seen) = listener.accept().unwrap();
        assert_eq!(seen.ip().to_canonical(), client.ip());
        assert_only_hit_is_faulted(&patient(ztunnel.into()), &patient(server));
    }
}

#[test]
fn incoming_packets_are_shaped_whatever_their_destination_mac() {
    let rig = Rig::new();
    // Calico's eBPF mode hands a packet to the pod as its own, under the MAC of the node's uplink.
    rig.pod.run(
        "nft add table netdev calico { chain in { type filter hook ingress device ens5 priority -500 ; \
         meta pkttype host ether daddr set 02:00:00:00:00:99 ; } ; }",
    );
    for direction in DIRECTIONS {
        let fault = |milliseconds| Some(on_all(direction, delay(milliseconds)));
        rig.inject_all(&[fault(20), fault(20)]);
        for address in PEER {
            rig.assert_delay(address, direction, 40);
        }
        rig.inject_all(&[]);
    }
}
