//! Faults on clients that keep their connections open.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::web::{self, PORT, curl, url};
use crate::harness::{Namespace, Pod, check, eventually, merged, pod_spec};
use crate::http::{connect, exchange, inject_http};

const HEAD: &str = "HEAD / HTTP/1.1\r\nhost: x\r\n\r\n";

#[test]
fn a_pool_is_counted_while_it_escapes_and_a_reset_brings_it_through_the_fault() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let _server_guard = web::serve(&server);
    let mut pool: Vec<_> = (0..4).map(|_| connect(&client, &server, PORT)).collect();
    let respond = json!({"code": 503, "headers": {"Retry-After": "5"}, "body": "ZG93bg=="});
    let chaos = inject_http(
        &namespace,
        "down",
        "server",
        "Request",
        json!({"respond": respond}),
    );
    let reply = curl(&client, &url(&server, 0, "/"), &["-d", "write"]).unwrap();
    assert!(
        reply.code == 503 && reply.head.contains("retry-after: 5") && reply.body == "down",
        "{reply:?}"
    );
    let warns = |status: &Value, text| status["warnings"].to_string().contains(text);
    chaos.wait("to count the pool", |status| {
        status["matchedPackets"] == 1 && warns(status, "escape it: 4;")
    });
    pool.pop();
    chaos.wait("to count one fewer", |status| {
        warns(status, "escape it: 3;")
    });
    assert_eq!(exchange(&mut pool[0], HEAD, "HTTP/"), "HTTP/1.1 200 OK");

    chaos.patch(&json!({"spec": {"existingConnections": "reset"}}));
    for mut connection in pool {
        let error = connection.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        assert!(exchange(&mut connect(&client, &server, PORT), HEAD, "HTTP/").contains("503"));
    }
    chaos.wait("to stop warning", |status| status["warnings"].is_null());
}

#[test]
fn an_http_fault_fails_the_kubelets_probes_unless_they_are_exempt() {
    let namespace = Namespace::new();
    let container = json!({
        "command": ["httpd", "-f", "-p", PORT.to_string(), "-h", "/etc"],
        "readinessProbe": {"httpGet": {"port": PORT, "path": "/hosts"}, "periodSeconds": 1},
    });
    let probed = json!({"containers": [merged(pod_spec()["containers"][0].take(), container)]});
    let [exempt, plain, client] = namespace.custom_pods([
        ("exempt", 1, probed.clone()),
        ("plain", 1, probed),
        ("client", 2, json!({})),
    ]);
    let chaos = [("exempt", true), ("plain", false)].map(|(name, is_exempt)| {
        let spec = json!({"respond": {"code": 500}, "exemptKubeletProbes": is_exempt});
        inject_http(&namespace, name, name, "Request", spec)
    });
    let is_ready = |pod: &Pod| pod.object.status()["containerStatuses"][0]["ready"] == true;
    eventually("the probes to fail", || {
        check(is_ready(&plain), |is_ready| !is_ready)
    });
    assert!(is_ready(&exempt));
    assert_eq!(
        curl(&client, &url(&exempt, 0, "/hosts"), &[]).unwrap().code,
        500
    );
    chaos[0].pause(true);
    assert_eq!(chaos[0].wait_for_phase("Paused")["matchedPackets"], 1);
}

#[test]
fn a_partition_that_rejects_resets_open_connections_and_refuses_new_ones() {
    let namespace = Namespace::new();
    let [client, server, bystander] =
        namespace.pods([("client", 1), ("server", 2), ("bystander", 1)]);
    let _server_guard = web::serve(&server);
    let mut pooled = connect(&client, &server, PORT);
    let target = json!({"mode": "all", "selector": {"labelSelectors": {"name": "server"}}});
    let spec = json!({"action": "partition", "partitionBehavior": "reject", "target": target});
    let chaos = namespace.inject("cut", &["client"], spec);
    pooled.get_mut().write_all(HEAD.as_bytes()).unwrap();
    assert_eq!(
        pooled.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    for address in &server.ips {
        let error = client
            .in_netns(|| TcpStream::connect((*address, PORT)))
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    }
    assert_eq!(
        curl(&bystander, &url(&server, 0, "/"), &[]).unwrap().code,
        200
    );
    chaos.remove();
    assert_eq!(curl(&client, &url(&server, 0, "/"), &[]).unwrap().code, 200);
}
