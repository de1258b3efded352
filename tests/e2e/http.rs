//! HTTPChaos on HTTP/1.1, measured by curl against a real server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::web::{self, PORT, curl, url};
use crate::harness::{Namespace, Object, Pod, check, eventually, merged};
use crate::network::delay;

pub fn inject_http(
    namespace: &Namespace,
    name: &str,
    pod: &str,
    target: &str,
    spec: Value,
) -> Object {
    namespace.inject_kind(
        "HTTPChaos",
        name,
        &[pod],
        merged(json!({"target": target, "port": PORT}), spec),
    )
}

pub fn connect(client: &Pod, server: &Pod, port: u16) -> BufReader<TcpStream> {
    let stream = client.in_netns(|| TcpStream::connect((server.ips[0], port)).unwrap());
    stream
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    BufReader::new(stream)
}

/// Sends `text`, and returns the first line of the reply that starts with `last`.
pub fn exchange(stream: &mut BufReader<TcpStream>, text: &str, last: &str) -> String {
    stream.get_mut().write_all(text.as_bytes()).unwrap();
    stream
        .lines()
        .map(Result::unwrap)
        .find(|line| line.starts_with(last))
        .unwrap()
}

#[test]
fn a_request_is_edited_at_the_server_or_the_client_on_both_families_and_only_if_it_matches() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let _server_guard = web::serve(&server);
    let edit = json!({
        "path": "/api/*",
        "method": "POST",
        "request_headers": {"X-Team": "cart"},
        "replace": {
            "path": "/other",
            "method": "PUT",
            "queries": {"a": "2"},
            "headers": {"x-set": "new"},
        },
        "patch": {
            "queries": [["b", "& more"]],
            "headers": [["x-team", "chaos"]],
            "body": {"type": "JSON", "value": r#"{"n":null,"m":2}"#},
        },
    });
    for (name, pod) in [("server", &server), ("client", &client)] {
        let before = pod.network_state();
        let chaos = inject_http(&namespace, name, name, "Request", edit.clone());
        let post = |family, path, team| {
            curl(
                &client,
                &url(&server, family, path),
                &["-H", team, "-H", "x-set: old", "-d", r#"{"n":1,"k":0}"#],
            )
            .unwrap()
            .json()
        };
        for family in [0, 1] {
            let seen = post(family, "/api/v1/cart?a=1&b=1", "x-team: cart");
            assert_eq!(
                [&seen["method"], &seen["uri"], &seen["body"]],
                ["PUT", "/other?b=1&a=2&b=%26+more", r#"{"k":0,"m":2}"#]
            );
            assert_eq!(
                [&seen["headers"]["x-set"], &seen["headers"]["x-team"]],
                [&json!(["new"]), &json!(["cart", "chaos"])]
            );
        }
        assert_eq!(post(0, "/web", "x-team: cart")["uri"], "/web");
        assert_eq!(post(0, "/api/", "x-team: other")["uri"], "/api/");
        assert_eq!(
            curl(&client, &url(&server, 0, "/api/"), &["-H", "x-team: cart"])
                .unwrap()
                .json()["method"],
            "GET"
        );
        assert_eq!(
            curl(
                &client,
                &url(&server, 0, "/api/"),
                &["-H", "x-team: cart", "-d", "no json"]
            )
            .unwrap()
            .code,
            502
        );
        chaos.pause(true);
        assert_eq!(chaos.wait_for_phase("Paused")["matchedPackets"], 3);
        assert_eq!(post(0, "/api/", "x-team: cart")["method"], "POST");
        assert_eq!(pod.network_state(), before);
    }
}

#[test]
fn response_faults_apply_in_order_stack_with_a_network_delay_and_follow_edits() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 1)]);
    let _server_guard = web::serve(&server);
    let get = || curl(&client, &url(&server, 0, "/"), &[]);
    // The fault that is injected first is nearest the client, so it sees the response last.
    let outer = json!({
        "code": 503,
        "response_headers": {"retry-after": "5"},
        "patch": {"body": {"type": "JSON", "value": r#"{"b":2}"#}},
    });
    let outer = inject_http(&namespace, "outer", "server", "Response", outer);
    assert_eq!(get().unwrap().json()["method"], "GET");
    let inner = json!({
        "delay": "300ms",
        "replace": {"code": 503, "headers": {"Retry-After": "5"}, "body": "eyJhIjoxfQ=="},
    });
    let inner = inject_http(&namespace, "inner", "server", "Response", inner);
    namespace.inject("far", &["server"], delay(100, json!({})));
    let reply = get().unwrap();
    assert!(
        reply.code == 503
            && reply.head.contains("retry-after: 5")
            && reply.body == r#"{"a":1,"b":2}"#,
        "{reply:?}"
    );
    assert!(
        (0.5..0.8).contains(&reply.seconds),
        "the handshake and the reply are each delayed: {reply:?}"
    );

    outer.remove();
    assert_eq!(get().unwrap().body, r#"{"a":1}"#);
    inner.patch(&json!({"spec": {"abort": true}}));
    let error = eventually("the edit", || {
        get().map_or_else(Ok, |reply| {
            assert_eq!(reply.code, 503, "there was a gap");
            Err(reply.body)
        })
    });
    assert!(
        error.contains("reset") || error.contains("Empty reply"),
        "{error}"
    );
}

#[test]
fn a_share_of_requests_is_hit_and_a_closed_port_still_refuses() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 2), ("server", 1)]);
    inject_http(
        &namespace,
        "some",
        "client",
        "Response",
        json!({"percent": 25, "replace": {"code": 500}}),
    );
    let error = client
        .in_netns(|| TcpStream::connect((server.ips[0], PORT)))
        .unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionRefused);
    let _server_guard = web::serve(&server);
    let mut stream = connect(&client, &server, PORT);
    let failed = (0..2000)
        .filter(|_| {
            exchange(&mut stream, "HEAD / HTTP/1.1\r\nhost: x\r\n\r\n", "HTTP/").contains("500")
        })
        .count();
    assert!((400..600).contains(&failed), "{failed} of 2000");
}

#[test]
fn bodies_stream_and_earlier_connections_are_left_alone_and_a_recovery_lets_a_delayed_request_finish()
 {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let _server_guard = web::serve(&server);
    let mut earlier = connect(&client, &server, PORT);
    let chaos = inject_http(
        &namespace,
        "slow",
        "server",
        "Request",
        json!({"path": "/slow", "delay": "1h"}),
    );
    assert_eq!(
        exchange(
            &mut earlier,
            "HEAD /slow HTTP/1.1\r\nhost: x\r\n\r\n",
            "HTTP/"
        ),
        "HTTP/1.1 200 OK"
    );
    exchange(
        &mut connect(&client, &server, PORT),
        "GET /stream HTTP/1.1\r\nhost: x\r\n\r\n",
        "first",
    );
    thread::scope(|scope| {
        let delayed = scope.spawn(|| curl(&client, &url(&server, 0, "/slow"), &[]));
        chaos.wait("to count the request", |status| {
            status["matchedPackets"] == 1
        });
        chaos.remove();
        assert_eq!(delayed.join().unwrap().unwrap().code, 200);
    });
    assert_eq!(
        server.sh_in_netns(&format!("conntrack -L -p tcp --dport {PORT} --dst-nat")),
        ""
    );
}

#[test]
fn other_bytes_and_upgraded_connections_pass_through() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let listener = server.in_netns(|| TcpListener::bind(("0.0.0.0", PORT)).unwrap());
    let chaos = inject_http(
        &namespace,
        "abort",
        "server",
        "Request",
        json!({"path": "/other", "abort": true}),
    );
    let upgrade = "connection: upgrade\r\nupgrade: echo\r\n\r\n";
    for (server_first, request, response) in [
        ("220 ready\n", String::new(), String::new()),
        ("", "GET key\r\n\r\n".into(), "\r\n".into()),
        (
            "",
            format!("GET / HTTP/1.1\r\nhost: x\r\n{upgrade}"),
            format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}"),
        ),
    ] {
        let mut near = connect(&client, &server, PORT);
        let mut far = BufReader::new(listener.accept().unwrap().0);
        if request.is_empty() {
            far.get_mut().write_all(server_first.as_bytes()).unwrap();
            exchange(&mut near, "", "220");
        }
        for (text, writes_near) in [(request, true), (response, false)]
            .into_iter()
            .filter(|(text, _)| !text.is_empty())
        {
            let (from, to) = if writes_near {
                (&mut near, &mut far)
            } else {
                (&mut far, &mut near)
            };
            from.get_mut().write_all(text.as_bytes()).unwrap();
            assert!(to.lines().any(|line| line.unwrap().is_empty()));
        }
        near.get_mut().write_all(b"\0\xff raw").unwrap();
        drop(near);
        let mut rest = Vec::new();
        far.read_to_end(&mut rest).unwrap();
        assert_eq!(rest, b"\0\xff raw");
    }
    eventually("no match", || {
        check(chaos.status()["warnings"].to_string(), |warnings| {
            warnings.contains("no packet has matched")
        })
    });
}

#[test]
fn beside_a_sidecar_it_acts_behind_the_sidecar_and_does_not_loop_through_it() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let _server_guard = web::serve(&server);
    // As in a service mesh, this rule redirects all traffic to a sidecar, except the sidecar's own.
    // Here the sidecar's traffic is recognised by its source port.
    let sidecar = client.in_netns(|| TcpListener::bind("127.0.0.1:15001").unwrap());
    client.sh_in_netns(&format!(
        "nft 'add table ip mesh; add chain ip mesh out {{ type nat hook output priority -100; }}; \
         add rule ip mesh out tcp dport {PORT} tcp sport != 15002 redirect to :15001'"
    ));
    inject_http(
        &namespace,
        "teapot",
        "client",
        "Response",
        json!({"replace": {"code": 418}}),
    );
    let _application = connect(&client, &server, PORT);
    sidecar.accept().unwrap();
    assert_eq!(
        curl(&client, &url(&server, 0, "/"), &["--local-port", "15002"])
            .unwrap()
            .code,
        418
    );
}

#[test]
fn thousands_of_open_connections_that_no_rule_matches_are_all_served() {
    let namespace = Namespace::exclusive();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let _server_guard = web::serve(&server);
    let spec = json!({"path": "/never", "delay": "10ms"});
    let chaos = inject_http(&namespace, "unmatched", "server", "Request", spec);
    let post = |connection: &mut BufReader<TcpStream>, bytes: usize| {
        let head = format!("POST / HTTP/1.1\r\nhost: x\r\ncontent-length: {bytes}\r\n\r\n");
        let header = exchange(connection, &(head + &"x".repeat(bytes)), "content-length: ");
        let length: usize = header.rsplit(' ').next().unwrap().parse().unwrap();
        connection
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        connection.read_exact(&mut vec![0; length]).unwrap();
        assert!(length > bytes);
    };
    // A connection that has carried a large body must not keep large buffers.
    let open = |number| {
        let mut connection = connect(&client, &server, PORT);
        post(&mut connection, if number < 400 { 1_000_000 } else { 1 });
        connection
    };
    let mut connections: Vec<_> = (0..3500).map(open).collect();
    for connection in &mut connections {
        post(connection, 1);
    }
    drop(connections);
    chaos.remove();
}
