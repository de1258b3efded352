//! What the DNS and HTTP proxies add to traffic that no rule matches.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use faultline_probe::quantile;
use serde_json::{Value, json};

use crate::harness::{Namespace, Pod, dns, web};
use crate::table::print_row;

/// Five pairs of this many connections leave 7,500 ports in TIME_WAIT. Past about 14,000, the
/// kernel's search for a free one takes milliseconds and hides what the proxy costs.
const EXCHANGES: usize = 500;

fn median_microseconds(mut exchange: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        exchange();
        start.elapsed().as_secs_f64() * 1e6
    };
    quantile((0..EXCHANGES).map(time), 0.5)
}

fn connect(server: &Pod) -> BufReader<TcpStream> {
    BufReader::new(TcpStream::connect((server.ips[0], web::PORT)).unwrap())
}

fn request(stream: &mut BufReader<TcpStream>) {
    stream
        .get_mut()
        .write_all(b"HEAD / HTTP/1.1\r\nhost: x\r\n\r\n")
        .unwrap();
    assert!(stream.lines().any(|line| line.unwrap().is_empty()));
}

pub fn unmatched(namespace: &Namespace) {
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let _server_guard = web::serve(&server);
    let compare = |measure: &str, kind: &str, spec: &Value, time: &(dyn Fn() -> f64 + Sync)| {
        let pair = |_| {
            let direct = client.in_netns(time);
            let chaos = namespace.inject_kind(kind, "unmatched", &["client"], spec.clone());
            let proxied = client.in_netns(time);
            chaos.remove();
            (direct, proxied)
        };
        let (direct, proxied): (Vec<f64>, Vec<f64>) = (0..5).map(pair).unzip();
        let direct = quantile(direct, 0.5);
        let proxied = quantile(proxied, 0.5);
        print_row(
            measure,
            &format!(
                "{:.1} times: {proxied:.0} µs against {direct:.0} µs",
                proxied / direct
            ),
            "2 times",
        );
    };
    let query =
        || median_microseconds(|| assert_eq!(dns::ask(&dns::socket(), dns::KNOWN.0), dns::KNOWN.1));
    compare(
        "A DNS query that no pattern matches",
        "DNSChaos",
        &json!({"action": "error", "patterns": ["other"]}),
        &query,
    );
    let abort = json!({"target": "Request", "port": web::PORT, "path": "/other", "abort": true});
    compare(
        "An HTTP request that no rule matches, on an open connection",
        "HTTPChaos",
        &abort,
        &|| {
            let mut stream = connect(&server);
            median_microseconds(|| request(&mut stream))
        },
    );
    compare(
        "The same, on a new connection",
        "HTTPChaos",
        &abort,
        &|| median_microseconds(|| request(&mut connect(&server))),
    );
}
