//! What the greedy tenant does. Each abuse calls `meanwhile` while it is at its worst, and asserts
//! that the tenant itself is refused or warned.

use std::io::{self, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Map, Value, json};

use crate::harness::web::{self, PORT};
use crate::harness::{
    Namespace, Object, Pod, check, eventually, leader_pod, merged, named, pod_spec,
};
use crate::http::{connect, exchange};
use crate::network::delay;
use crate::stress::spec_with_limits;

type Abuse = fn(&Greedy, &dyn Fn());

pub const ABUSES: [(&str, Abuse); 8] = [
    ("64 proxies that drain", draining_proxies),
    ("a 1.3 MB fault on 27 pods", large_definitions),
    ("1,280 names that DNS never answers", unanswered_names),
    ("Workflows of many small maps", large_workflows),
    ("delayed HTTP/2 uploads", delayed_uploads),
    ("slow readers of a patched body", slow_readers),
    ("five long delays", long_delays),
    ("disk workers", disk_workers),
];

/// A proxy may hold 64 MiB. The rest is for the daemon, and for the allocator's slack.
const MAX_DAEMON_GROWTH_MB: f64 = 100.0;

pub struct Greedy<'a> {
    namespace: &'a Namespace,
    /// A server with small limits.
    small: Pod,
    client: Pod,
    many: Vec<Pod>,
    _server: web::ServerGuard,
}

impl<'a> Greedy<'a> {
    pub fn new(namespace: &'a Namespace) -> Self {
        let limits = spec_with_limits(&json!({"memory": "32Mi", "ephemeral-storage": "10Mi"}));
        let [small, client] =
            namespace.custom_pods([("small", 1, limits), ("client", 2, json!({}))]);
        let create = |number| {
            let spec = merged(pod_spec(), json!({"nodeName": "node1"}));
            let labels = json!({"name": "many", "flood": (number < 5).to_string()});
            namespace
                .object("Pod", &format!("many-{number}"))
                .create(json!({"metadata": {"labels": labels}, "spec": spec}))
        };
        let many: Vec<Object> = (0..27).map(create).collect();
        Self {
            namespace,
            _server: web::serve(&small),
            small,
            client,
            many: many.into_iter().map(Pod::when_ready).collect(),
        }
    }

    /// Stacks 64 HTTPChaos on one pod, and returns a connection that is busy in all of them.
    pub fn stack_proxies(&self) -> TcpStream {
        let create = |number| {
            let spec = merged(named(&["small"]), http_delay("/other", "1s"));
            self.namespace
                .create("HTTPChaos", &format!("stacked-{number}"), spec)
        };
        for chaos in (0..64).map(create).collect::<Vec<_>>() {
            chaos.wait_for_phase("Running");
        }
        let mut connection = connect(&self.client, &self.small, PORT);
        exchange(
            &mut connection,
            "GET /stream HTTP/1.1\r\nhost: x\r\n\r\n",
            "first",
        );
        connection.into_inner()
    }

    pub fn delete_all(&self, resource: &str) {
        let path = format!(
            "/apis/chaos-mesh.org/v1alpha1/namespaces/{}/{resource}",
            self.namespace.name
        );
        self.namespace
            .kubectl(&["delete", "--raw", &path], "")
            .unwrap();
    }

    /// Opens connections to the small pod, and sends on each until the proxy resets it.
    /// Asserts that the daemon's memory stays bounded meanwhile.
    fn fill_proxy(
        &self,
        chaos: &Object,
        port: u16,
        connections: usize,
        send: impl Fn(&mut TcpStream) -> io::Result<()>,
        meanwhile: &dyn Fn(),
    ) {
        let daemon = Pod::daemon(1);
        let before = daemon.megabytes();
        let mut growth: f64 = 0.0;
        let open = |_| {
            let mut connection = connect(&self.client, &self.small, port).into_inner();
            connection
                .set_write_timeout(Some(Duration::from_secs(5)))
                .unwrap();
            _ = send(&mut connection);
            growth = growth.max(daemon.megabytes() - before);
            connection
        };
        let _open: Vec<TcpStream> = (0..connections).map(open).collect();
        println!("  the daemon grew by {growth:.0} MB");
        assert!(growth < MAX_DAEMON_GROWTH_MB);
        meanwhile();
        wait_for_text(chaos, "its share of memory");
        chaos.remove();
    }
}

fn http_delay(path: &str, delay: &str) -> Value {
    json!({"target": "Request", "port": PORT, "path": path, "delay": delay})
}

#[track_caller]
fn wait_for_text(object: &Object, text: &str) {
    object.wait(&format!("to say {text:?}"), |status| {
        status.to_string().contains(text)
    });
}

fn draining_proxies(greedy: &Greedy, meanwhile: &dyn Fn()) {
    let _connection = greedy.stack_proxies();
    greedy.delete_all("httpchaos");
    meanwhile();
    eventually("the experiments to go", || {
        check(greedy.namespace.list("HTTPChaos").len(), |left| *left == 0)
    });
}

fn large_definitions(greedy: &Greedy, meanwhile: &dyn Fn()) {
    let pairs: Vec<_> = (0..64)
        .map(|number| (format!("x-{number}"), "v".repeat(4096)))
        .collect();
    let map: Map<String, Value> = pairs
        .iter()
        .cloned()
        .map(|(name, value)| (name, value.into()))
        .collect();
    let spec = json!({
        "target": "Request",
        "port": PORT,
        "request_headers": map,
        "replace": {"headers": map, "queries": map},
        "patch": {"headers": pairs, "queries": pairs},
    });
    let chaos = greedy
        .namespace
        .create("HTTPChaos", "large", merged(named(&["many"]), spec));
    wait_for_text(&chaos, "over its namespace's share of the node");
    meanwhile();
    chaos.wait("to hit the pods that fit", |status| {
        status["injected"] == "25/27"
    });
    chaos.remove();
}

fn unanswered_names(greedy: &Greedy, meanwhile: &dyn Fn()) {
    let experiments = [0, 1].map(|half| {
        let names: Vec<_> = (0..640)
            .map(|number| format!("h{half}-{number}.silent.test"))
            .collect();
        let spec = json!({"action": "partition", "externalTargets": names});
        greedy.namespace.create(
            "NetworkChaos",
            &format!("names-{half}"),
            merged(named(&["client"]), spec),
        )
    });
    wait_for_text(&experiments[1], "is not covered");
    // Threads that nothing bounded would pile up for as long as a lookup lasts.
    thread::sleep(Duration::from_secs(12));
    let tasks = fs::read_dir(format!("/proc/{}/task", leader_pod().main_process()));
    let threads = tasks.unwrap().count();
    assert!(threads < 32, "the controller has {threads} threads");
    meanwhile();
    experiments.iter().for_each(Object::remove);
}

fn large_workflows(greedy: &Greedy, meanwhile: &dyn Fn()) {
    let create = |name: &str, maps: usize| {
        let task = json!({"container": {"env": vec![json!({"a": 1}); maps]}});
        let templates = json!([
            {"name": "main", "templateType": "Serial", "children": ["wait", "task"]},
            {"name": "wait", "templateType": "Suspend", "deadline": "1h"},
            {"name": "task", "templateType": "Task", "task": task},
        ]);
        greedy.namespace.create(
            "Workflow",
            name,
            json!({"entry": "main", "templates": templates}),
        )
    };
    wait_for_text(&create("too-large", 150_000), "the limit is 16 MiB");
    let largest = create("largest", 21_000);
    largest.wait_for_phase("Running");
    for number in 0..5 {
        wait_for_text(
            &create(&format!("more-{number}"), 21_000),
            "the large specs in this namespace",
        );
    }
    meanwhile();
    largest.remove();
}

/// Speaks HTTP/2, and sends 512 KiB on each of 120 streams with no regard for flow control.
fn upload_over_http2(connection: &mut TcpStream) -> io::Result<()> {
    const SETTINGS: u8 = 4;
    const HEADERS: u8 = 1;
    const DATA: u8 = 0;
    const END_HEADERS: u8 = 4;
    /// `:method: POST`, `:scheme: http` and `:path: /`, from the static table.
    const POST: [u8; 3] = [0x83, 0x86, 0x84];
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
        [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    };
    connection.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")?;
    connection.write_all(&frame(SETTINGS, 0, 0, &[]))?;
    for stream in (1..240).step_by(2) {
        connection.write_all(&frame(HEADERS, END_HEADERS, stream, &POST))?;
        connection.write_all(&frame(DATA, 0, stream, &[0; 1 << 14]).repeat(32))?;
    }
    Ok(())
}

fn delayed_uploads(greedy: &Greedy, meanwhile: &dyn Fn()) {
    // The web server would close a connection that speaks HTTP/2.
    let port = PORT + 1;
    let _silent_server = greedy.small.listen(port);
    let spec = merged(http_delay("*", "5m"), json!({"port": port}));
    let chaos = greedy
        .namespace
        .inject_kind("HTTPChaos", "uploads", &["small"], spec);
    greedy.fill_proxy(&chaos, port, 8, upload_over_http2, meanwhile);
}

fn slow_readers(greedy: &Greedy, meanwhile: &dyn Fn()) {
    let patch = json!({"body": {"type": "JSON", "value": "{\"a\": 1}"}});
    let spec = json!({"target": "Response", "port": PORT, "patch": patch});
    let chaos = greedy
        .namespace
        .inject_kind("HTTPChaos", "readers", &["small"], spec);
    // The server's answer contains the request's body.
    let body = "x".repeat(1_000_000);
    let request = format!(
        "POST / HTTP/1.1\r\nhost: x\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    greedy.fill_proxy(
        &chaos,
        PORT,
        300,
        |connection| connection.write_all(request.as_bytes()),
        meanwhile,
    );
}

fn long_delays(greedy: &Greedy, meanwhile: &dyn Fn()) {
    let selector = json!({"mode": "all", "selector": {"labelSelectors": {"flood": "true"}}});
    let chaos = greedy.namespace.create(
        "NetworkChaos",
        "long",
        merged(selector, delay(300_000, json!({}))),
    );
    chaos.wait_for_phase("Running");
    for pod in &greedy.many[..5] {
        let socket = pod.in_netns(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        // This is 70 MB, in bursts that fit the device's queue.
        for _ in 0..250 {
            for _ in 0..200 {
                _ = socket.send_to(&[0; 1400], (greedy.client.ips[0], 9));
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
    wait_for_text(&chaos, "the relay was full");
    meanwhile();
    chaos.remove();
}

fn disk_workers(greedy: &Greedy, meanwhile: &dyn Fn()) {
    let spec = json!({"stressngStressors": "--hdd 8"});
    let chaos = greedy
        .namespace
        .inject_kind("StressChaos", "disk", &["small"], spec);
    thread::sleep(Duration::from_secs(3));
    let files = fs::read_dir(format!("/proc/{}/fd", greedy.small.processes()[2])).unwrap();
    let used: u64 = files
        .map(|file| fs::metadata(file.unwrap().path()).unwrap().len())
        .sum();
    assert!((1..=10 << 20).contains(&used), "{used} bytes");
    wait_for_text(&chaos, "ephemeral-storage limit");
    meanwhile();
    chaos.remove();
}
