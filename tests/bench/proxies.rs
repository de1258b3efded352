//! What the DNS and HTTP proxies cost traffic that no rule matches, beside dnsmasq and HAProxy.

use std::net::SocketAddr;
use std::time::Instant;

use faultline_probe::quantile;
use serde_json::{Value, json};

use crate::harness::{Namespace, Pod, dns, web};
use crate::http_load;
use crate::peers::Peer;
use crate::table::print_comparison;

/// The three paths take turns, since the machine's speed drifts.
const TURNS: usize = 15;
/// All turns of new connections leave 9,000 ports in TIME_WAIT. Past about 14,000, the kernel's
/// search for a free one takes milliseconds and hides what a proxy costs.
const EXCHANGES: usize = 150;

fn median_milliseconds(mut exchange: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        exchange();
        start.elapsed().as_secs_f64() * 1e3
    };
    quantile((0..EXCHANGES).map(time), 0.5)
}

/// The ways from the client to one server: direct, through a fault's proxy, and through a peer.
struct Paths<'a> {
    namespace: &'a Namespace,
    client: &'a Pod,
    server: SocketAddr,
    /// The kind and the spec of a fault that matches nothing.
    fault: (&'a str, Value),
    peer_name: &'a str,
    peer: Peer,
}

impl Paths<'_> {
    /// Returns the median result of each path.
    fn measure(&self, measure: impl Fn(SocketAddr) -> f64 + Sync) -> [f64; 3] {
        let at = |address| self.client.in_netns(|| measure(address));
        let turn = |_| {
            let direct = at(self.server);
            let peer = at(self.peer.address);
            let (kind, spec) = self.fault.clone();
            let chaos = (self.namespace).inject_kind(kind, "unmatched", &["client"], spec);
            let ours = at(self.server);
            chaos.remove();
            [direct, ours, peer]
        };
        let turns: Vec<_> = (0..TURNS).map(turn).collect();
        [0, 1, 2].map(|path| quantile(turns.iter().map(|turn| turn[path]), 0.5))
    }

    fn print_latency(&self, name: &str, target: &str, time: impl Fn(SocketAddr) -> f64 + Sync) {
        let [direct, ours, peer] = self.measure(time);
        let (ours, peer) = (ours - direct, peer - direct);
        print_comparison(
            name,
            &format!("{ours:.3} ms added: {:.2} times", ours / peer),
            &format!("{} adds {peer:.3} ms to {direct:.3}", self.peer_name),
            target,
        );
    }

    fn print_rate(&self, name: &str, rate: impl Fn(SocketAddr) -> f64 + Sync) {
        let [direct, ours, peer] = self.measure(rate);
        print_comparison(
            name,
            &format!("{ours:.1}: {:.0}%", ours / peer * 100.0),
            &format!("{} {peer:.1}; direct {direct:.1}", self.peer_name),
            "80%",
        );
    }
}

pub fn unmatched(namespace: &Namespace) {
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    http(namespace, &client, &server);
    queries(namespace, &client);
}

fn http(namespace: &Namespace, client: &Pod, server: &Pod) {
    let _server_guard = http_load::serve(server);
    let server = SocketAddr::new(server.ips[0], web::PORT);
    let abort = json!({"target": "Request", "port": web::PORT, "path": "/other", "abort": true});
    let paths = Paths {
        namespace,
        client,
        server,
        fault: ("HTTPChaos", abort),
        peer_name: "HAProxy",
        peer: Peer::haproxy(client, server),
    };
    paths.print_latency(
        "HTTP that no rule matches, on an open connection",
        "1.2 times",
        |address| {
            let mut stream = http_load::connect(address);
            median_milliseconds(|| http_load::exchange(&mut stream))
        },
    );
    paths.print_latency("The same, on a new connection", "1.2 times", |address| {
        median_milliseconds(|| http_load::exchange(&mut http_load::connect(address)))
    });
    paths.print_rate(
        "The same: thousands of requests a second over 64 connections",
        |address| http_load::requests_per_second(address) / 1000.0,
    );
    paths.print_rate(
        "The same: Gbit/s of one download",
        http_load::gigabits_per_second,
    );
}

fn queries(namespace: &Namespace, client: &Pod) {
    let paths = Paths {
        namespace,
        client,
        server: dns::SERVER.parse().unwrap(),
        fault: (
            "DNSChaos",
            json!({"action": "error", "patterns": ["other"]}),
        ),
        peer_name: "dnsmasq",
        peer: Peer::dnsmasq(client),
    };
    paths.print_latency("DNS that no pattern matches", "1 time", |address| {
        median_milliseconds(|| {
            let socket = dns::socket();
            socket.connect(address).unwrap();
            assert_eq!(dns::ask(&socket, dns::KNOWN.0), dns::KNOWN.1);
        })
    });
}
